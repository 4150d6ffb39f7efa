//! Follows the job's processes and threads as they come and go, and hands their events to the pipeline.

mod overload;

use std::io;

use anyhow::Result;
use gpuprof_common::{
    events::{self, Header, Mapped},
    maps::Target,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{
    pipeline::{EventContext, Pipeline},
    probes::Probes,
};
use crate::{
    access::{self, Owner},
    capture::{
        bpf::Event,
        processes::{Inspector, Processes, ThreadRef},
        source::Sources,
        symbolize::{ResolvedSample, ThreadState},
        targets::{Descendants, ExtraVariables},
        threads::Drops,
    },
    clock::{self, Clock},
    native::{Mapping, Task, TurnCounter},
    probes::Hook,
    recording::{Activity, Record},
    secrets::Masking,
    text,
};

pub struct Job {
    pub clock: Clock,
    /// `None` where the job is only looked at from outside.
    pub probes: Option<Probes>,
    pub processes: Processes,
    inspector: Inspector,
    pub pipeline: Pipeline,
    /// `None` unless source is captured.
    pub sources: Option<Sources>,
}

impl Job {
    pub fn new(probes: Option<Probes>, masking: Masking, budget: Option<f64>) -> Self {
        // Every library of the job is held open.
        let file_limit = getrlimit(Resource::RLIMIT_NOFILE).ok();
        let _ = file_limit.map(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        let clock = Clock::starting_now();
        Self {
            clock,
            probes,
            processes: Processes::new(masking),
            inspector: Inspector::default(),
            pipeline: Pipeline::new(clock, budget),
            sources: None,
        }
    }

    /// Call before anything is probed.
    pub fn leave_out_tensors(&mut self) {
        self.pipeline.pytorch.tensors.are_left_out = true;
        self.probes.iter_mut().for_each(|probes| probes.files.unwanted = Some(Hook::Tensor));
    }

    /// Takes an event from the eBPF program.
    pub fn handle(&mut self, header: &Header, event: Event<'_>) {
        let task = Task { pid: header.pid, tid: header.tid };
        let time = self.clock.at_monotonic(header.time);
        match event {
            Event::Step(step) => {
                let thread = self.thread(task, time);
                self.check_drops(task, header.drops, time);
                if let Some(process) = self.processes.get_mut(task.pid)
                    && let Some(probes) = &mut self.probes
                {
                    self.pipeline.handle(step, &mut EventContext { process, thread, time, probes });
                }
            }
            Event::Fork(fork) => self.forked(task, fork, time),
            Event::Exec(exec) => self.executed(task, exec, time),
            Event::ThreadExit(exit) => self.exited(task, exit, time),
            Event::ProcessExit(exit) => {
                self.exited(task, exit, time);
                if let Some(process) = self.processes.get_mut(task.pid) {
                    process.record.exit_status = Some(exit.exit_status);
                }
                self.end_process(task.pid, time);
            }
            Event::Mapped(mapped) => self.mapped(mapped, time),
            Event::NewCode(code) => {
                if let Some(process) = self.processes.get(task.pid)
                    && let Some(learnt) = self.pipeline.symbolizer.add_code(process, code)
                    && let Some(sources) = &mut self.sources
                {
                    let owner = Owner { uid: code.uid, gid: code.gid };
                    sources.origins.add_file(process, &learnt.file, Some(owner));
                }
            }
            Event::NewStack(head, frames) => {
                if let Some(process) = self.processes.get(task.pid) {
                    self.pipeline.symbolizer.add_python_stack(process, head, frames);
                }
            }
            Event::Contents(head, bytes) => {
                self.thread(task, time);
                self.pipeline.driver.add_pointee(task, head, bytes);
            }
            Event::StackPage(page) => self.pipeline.symbolizer.add_stack_page(page),
            Event::KernelStack(stack) => self.pipeline.symbolizer.add_kernel_stack(stack),
        }
    }

    /// Takes a record from NVML.
    pub fn add_reading(&mut self, record: Record) {
        let Pipeline { driver, cupti, sink, .. } = &mut self.pipeline;
        match &record {
            Record::Device(device) => driver.add_device(device),
            Record::DeviceReading(reading) => {
                let users = self.processes.iter().filter(|process| process.record.has_driver);
                users.for_each(|user| driver.add_load(user.record.pid, reading));
            }
            Record::ProcessReading(reading) => {
                if let Some(pid) = reading.cuda_user().filter(|&pid| self.processes.contains(pid)) {
                    driver.seen_on_gpu(pid, reading.device);
                    self.processes.seen_on_gpu(pid, sink);
                }
            }
            _ => {}
        }
        cupti.iter_mut().for_each(|cupti| cupti.add_reading(&record, &self.processes));
        sink.push(record);
    }

    /// Follows the child that `start` has the process `launcher` make, and returns its PID.
    pub fn launch(
        &mut self,
        launcher: u32,
        start: impl FnOnce(ExtraVariables) -> io::Result<u32>,
    ) -> io::Result<u32> {
        let cupti = self.pipeline.cupti.as_ref();
        let extra_variables = cupti.map(|cupti| cupti.extra_variables()).unwrap_or_default();
        let Some(probes) = &mut self.probes else {
            let pid = start(extra_variables)?;
            return self.adopt(pid).map(|()| pid).map_err(io::Error::other);
        };
        probes.probe_installed()?;
        probes.bpf.follow(launcher, Target::LAUNCHER).map_err(io::Error::other)?;
        let pid = start(extra_variables);
        probes.bpf.forget(launcher);
        self.processes.awaited = pid.as_ref().ok().copied();
        pid
    }

    /// Follows running processes, and their descendants.
    pub fn attach(&mut self, pids: Vec<u32>) -> Result<()> {
        Descendants::of(pids).try_for_each(|pid| self.adopt_if_new(pid))
    }

    pub fn adopt_if_new(&mut self, pid: u32) -> Result<()> {
        let is_followed = self.probes.as_ref().is_some_and(|probes| probes.bpf.follows(pid));
        let is_ours = || pid == std::process::id() || access::is_helper(pid);
        if is_followed || self.processes.contains(pid) || is_ours() {
            return Ok(());
        }
        self.adopt(pid)
    }

    /// Follows a running process, in place of any that had its PID.
    pub fn adopt(&mut self, pid: u32) -> Result<()> {
        let Some(first) = Task::living_in(pid).next() else { return Ok(()) };
        let time = self.clock.now();
        let replaced = self.end_process(pid, time);
        self.processes.adopt(first, replaced, time, &mut self.pipeline.sink);

        // First, so that its very first events have stacks. The second look finds what it has
        // loaded in between.
        self.inspect(pid);
        self.processes.changed.insert(pid);
        if let Some((probes, process)) = self.probes.as_mut().zip(self.processes.get(pid)) {
            // Its kernels may all have been looked up, and later this would hold up its events.
            let modules = process.mappings.iter().filter_map(|mapping| mapping.module.as_ref());
            modules.for_each(|module| self.pipeline.driver.stubs.prepare(module));
            probes.bpf.follow(pid, Target { generation: clock::monotonic() })?;
        }

        let time = self.clock.now();
        let tasks = Vec::from_iter(Task::living_in(pid));
        if tasks.is_empty() {
            self.give_up(pid, time);
        }
        for task in tasks {
            let drops = self.probes.as_ref().map(|probes| probes.bpf.drops_of(task.tid));
            self.thread(task, time);
            self.pipeline.threads.of(task).drops = Drops::starting_at(drops.transpose()?);
            self.start_wait_if_asleep(task, time);
        }
        if let Some(process) = self.processes.get_mut(pid) {
            process.name_threads(|_| true, &mut self.pipeline.sink);
        }
        Ok(())
    }

    fn forked(&mut self, task: Task, fork: &events::Task, time: u64) {
        let parent = fork.creator;
        if task.pid == task.tid && self.processes.contains(parent) {
            self.end_process(task.pid, time);
            let keys = self.processes.fork(parent, task.pid, time, &mut self.pipeline.sink);
            // Nothing of CUDA's is of use after a fork.
            self.pipeline.driver.starts_empty(task.pid);
            if let Some(((parent, child), sources)) = keys.zip(self.sources.as_mut()) {
                sources.origins.forked(parent, child);
            }
        }
        self.start_thread(task, time, Some(text::from_c_buffer(&fork.name)));
        self.check_drops(task, fork.header.drops, time);
    }

    fn executed(&mut self, task: Task, exec: &events::Task, time: u64) {
        let name = text::from_c_buffer(&exec.name);
        let replaced = self.end_process(task.pid, time);
        self.processes.exec(task, &name, replaced, time, &mut self.pipeline.sink);
        self.start_thread(task, time, Some(name));
        self.check_drops(task, exec.header.drops, time);
        // At once, as no event tells of the program itself, and its first samples need that.
        self.inspect(task.pid);
    }

    fn exited(&mut self, task: Task, exit: &events::Task, time: u64) {
        if self.processes.thread(task).is_some() {
            self.check_drops(task, exit.header.drops, time);
            self.processes.rename_thread(task, text::from_c_buffer(&exit.name));
        }
        self.end_thread(task, time);
    }

    fn mapped(&mut self, event: &Mapped, time: u64) {
        let Mapped { header: Header { pid, .. }, start, offset, inode, .. } = *event;
        let Some(process) = self.processes.get(pid) else { return };
        let end = start.saturating_add(event.length).next_multiple_of(events::PAGE as u64);
        let path = text::from_c_buffer(&event.file).into();
        let mut file = Mapping { start, end, offset, inode, path, is_deleted: false, module: None };
        // A failure is met again, and noted, when the process is inspected.
        let _ = self.inspector.modules.open(process.handle, &mut file);
        if self.processes.mapped(pid, file, time, &mut self.pipeline.sink) {
            self.pipeline.driver.starts_empty(pid);
        }
    }

    /// A thread or a process whose birth was missed is started here.
    pub fn thread(&mut self, task: Task, time: u64) -> ThreadRef {
        self.processes.thread(task).unwrap_or_else(|| self.start_thread(task, time, None))
    }

    /// `born_as` is its name if its birth was seen.
    pub fn start_thread(&mut self, task: Task, time: u64, born_as: Option<String>) -> ThreadRef {
        if self.processes.thread(task).is_some() {
            self.end_thread(task, time);
        }
        let is_new = born_as.is_some();
        let name = born_as.or_else(|| task.name()).unwrap_or_default();
        let is_inherited = is_new && self.probes.is_some();
        let sink = &mut self.pipeline.sink;
        let thread = self.processes.start_thread(task, name, is_inherited, time, sink);
        self.pipeline.start_thread(thread, time, !is_new);
        thread
    }

    pub fn end_thread(&mut self, task: Task, time: u64) {
        if self.processes.thread(task).is_some() {
            self.pipeline.end_thread(task, time);
        }
        self.processes.end_thread(task, time, &mut self.pipeline.sink);
    }

    /// Returns the key that the process had.
    fn end_process(&mut self, pid: u32, time: u64) -> Option<u32> {
        for task in Vec::from_iter(self.processes.get(pid)?.tasks()) {
            self.end_thread(task, time);
        }
        self.pipeline.end_process(pid, time);
        let sink = &mut self.pipeline.sink;
        let process = self.processes.end_process(pid, time, sink)?;
        self.probes.iter_mut().for_each(|probes| probes.end_process(&process, sink));
        Some(process.record.key)
    }

    /// Ends a process whose exit the kernel has not reported, and will not.
    pub fn give_up(&mut self, pid: u32, time: u64) {
        self.processes.awaited.take_if(|awaited| *awaited == pid);
        self.probes.iter_mut().for_each(|probes| probes.bpf.forget(pid));
        self.end_process(pid, time);
    }

    /// Acts on what the events since the last call have changed.
    pub fn inspect_changes(&mut self) {
        for pid in std::mem::take(&mut self.processes.changed) {
            self.inspect(pid);
        }
        for pid in std::mem::take(&mut self.processes.starting) {
            self.install_interpreter(pid);
        }
        self.inspector.note_failures(&mut self.pipeline.sink);
        self.processes.name_new_threads(self.clock.now(), &mut self.pipeline.sink);
    }

    fn inspect(&mut self, pid: u32) {
        if access::if_answered(|| self.read_mapped_files(pid)).is_none() {
            self.processes.postponed.insert(pid);
        }
        self.inspector.note_failures(&mut self.pipeline.sink);
    }

    fn read_mapped_files(&mut self, pid: u32) -> Option<()> {
        let sink = &mut self.pipeline.sink;
        let unopened = self.inspector.read_mappings(self.processes.get_mut(pid)?, sink)?;
        self.processes.inspected(pid, sink);
        let process = self.processes.get_mut(pid)?;
        if self.inspector.find_interpreter(process, &unopened, sink) {
            if let Some(sources) = &mut self.sources {
                sources.origins.found_interpreter(process, self.clock);
            }
            self.install_interpreter(pid);
        }
        let probes = self.probes.as_mut()?;
        let is_unsafe = !probes.files.cover(&self.processes.get(pid)?.mappings)
            && !self.processes.allow_moving_probes();
        let process = self.processes.get_mut(pid)?;
        let Pipeline { pytorch, sink, .. } = &mut self.pipeline;
        probes.probe_mapped(process, is_unsafe, self.clock, pytorch, sink);
        Some(())
    }

    fn install_interpreter(&mut self, pid: u32) {
        if let Some((interpreter, probes)) = self.processes.calibrate(pid).zip(self.probes.as_mut())
        {
            probes.bpf.set_interpreter(pid, Some(interpreter));
        }
    }

    /// As [`Pipeline::observe`].
    pub fn observe(
        &mut self,
        task: Task,
        turns: Option<&TurnCounter>,
        time: u64,
    ) -> Option<(ResolvedSample, Option<Activity>)> {
        let process = self.processes.get_mut(task.pid)?;
        let (sample, why) = self.pipeline.observe(process, task, turns, time)?;
        if let Some(sources) = &mut self.sources {
            let frames = sample.python.stack.frames();
            frames.for_each(|frame| sources.origins.add_file(process, &frame.file, None));
        }
        Some((sample, why))
    }

    /// Starts the wait of a thread that may send no event for the whole recording.
    ///
    /// Should it wake while we read, its own events end this wait where it began.
    fn start_wait_if_asleep(&mut self, task: Task, time: u64) {
        if self.probes.is_some()
            && task.state() != Some(b'R')
            && let Some((mut sample, Some(why))) = self.observe(task, task.turns().as_ref(), time)
            && let Some(process) = self.processes.get(task.pid)
        {
            let pipeline = &mut self.pipeline;
            pipeline.link_backward(process, task, &mut sample, ThreadState::Asleep(why));
            pipeline.threads.of(task).timeline.left_cpu(&sample, why, &mut pipeline.sink);
            pipeline.record_completed(task);
        }
    }

    /// Writes what CUPTI has measured of calls up to `reached`, or with `is_last` all of it.
    pub fn read_operations(&mut self, reached: u64, is_last: bool) -> Result<()> {
        let Some(cupti) = &mut self.pipeline.cupti else { return Ok(()) };
        let handshakes = cupti.take_handshakes(reached, is_last);
        // Polling misses a process whose parent has left, and is late for any.
        if self.probes.is_none() && !is_last {
            let mut senders = handshakes.iter().filter(|handshake| handshake.is_from_its_pid());
            senders.try_for_each(|handshake| self.adopt_if_new(handshake.pid))?;
        }
        let Pipeline { cupti: Some(cupti), driver, sink, .. } = &mut self.pipeline else {
            return Ok(());
        };
        handshakes
            .into_iter()
            .for_each(|handshake| cupti.welcome(handshake, &self.processes, sink));
        let uuid_of = |pid, ordinal| driver.uuid_of(pid, ordinal);
        for (pid, time) in cupti.write_operations(reached, is_last, &self.processes, &uuid_of, sink)
        {
            driver.work_done(pid, time);
        }
        Ok(())
    }

    /// Brings the sink up to `reached`, for a checkpoint.
    pub fn checkpoint(&mut self, reached: u64) -> Result<()> {
        for pid in self.processes.find_vanished(self.clock.now(), reached) {
            self.give_up(pid, reached);
        }
        let Pipeline { threads, sink, .. } = &mut self.pipeline;
        let has_slept_since = |task, since| {
            threads.get(task).is_some_and(|thread| thread.timeline.has_slept_since(since))
        };
        self.processes.refresh(reached, has_slept_since, sink);
        self.pipeline.checkpoint(reached);
        if self.pipeline.symbolizer.is_full() {
            self.probes.as_mut().map(|probes| probes.bpf.start_epoch()).transpose()?;
            self.pipeline.symbolizer.start_epoch();
            self.pipeline.driver.stubs.start_epoch();
            self.pipeline.pytorch.start_epoch();
        }
        Ok(())
    }

    /// Ends every open wait, as the recording ends, and takes the threads' latest names.
    pub fn close(&mut self, now: u64) {
        // Finds the stuck processes, for the notes and for taking the probes off.
        self.processes.allow_moving_probes();
        self.inspector.note_failures(&mut self.pipeline.sink);
        for task in self.processes.tasks() {
            // Nothing more will tell where the gaps are.
            if let Some(count) = self.pipeline.threads.of(task).drops.unplaced() {
                self.check_drops(task, count, now);
            }
            self.pipeline.close_thread(task, now);
        }
        self.pipeline.pytorch.close(now, &mut self.pipeline.sink);
        self.processes.name_all_threads(&mut self.pipeline.sink);
    }

    /// The records since the last call, followed by their source if that is captured.
    pub fn take_records(&mut self, now: u64, is_last: bool) -> Vec<Record> {
        let sink = &mut self.pipeline.sink;
        let mut records = sink.take(now);
        if let Some(sources) = &mut self.sources {
            sources.add(&records, now, is_last, sink);
            records.extend(sink.take(now));
        }
        records
    }
}
