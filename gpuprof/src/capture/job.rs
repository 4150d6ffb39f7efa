//! The job's processes, and what each event means for them.

use gpuprof_common::{
    events::{Header, Mapped, Point, Task},
    maps::Dropped,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    bpf::{Bpf, Event},
    drivers::Drivers,
    ledger::Ledger,
    process::{self, Process, Thread},
    stacks::Stacks,
    timeline::{Moment, Timeline},
};
use crate::{
    clock::Clock,
    cuda,
    native::Mapping,
    python::{Finder, RawStack},
    recording::{self, Activity, Frame, LossCause, Record},
    text,
};

pub struct Job {
    pub bpf: Bpf,
    pub clock: Clock,
    pub ledger: Ledger,
    sample_period: u64,
    /// By PID.
    pub(super) processes: FxHashMap<u32, Process>,
    /// A launched command whose `exec` has not been reported yet.
    pub(super) awaited: Option<u32>,
    /// Processes whose mapped files need a look.
    pub(super) changed: FxHashSet<u32>,
    /// Processes whose interpreter has yet to be calibrated and handed to the kernel.
    pub(super) starting: FxHashSet<u32>,
    /// Processes that were missing from `/proc` at the last look.
    pub(super) vanished: Vec<u32>,
    pub(super) stacks: Stacks,
    pub(super) drivers: Drivers,
    pub(super) finder: Finder,
    last_key: u32,
    dropped: [u64; Dropped::ALL.len()],
}

impl Job {
    pub fn new(bpf: Bpf, sample_period: u64) -> Self {
        Self {
            bpf,
            clock: Clock::starting_now(),
            ledger: Ledger::default(),
            sample_period,
            processes: FxHashMap::default(),
            awaited: None,
            changed: FxHashSet::default(),
            starting: FxHashSet::default(),
            vanished: Vec::new(),
            stacks: Stacks::default(),
            drivers: Drivers::default(),
            finder: Finder::default(),
            last_key: 0,
            dropped: [0; _],
        }
    }

    pub fn has_ended(&self) -> bool {
        self.processes.is_empty() && self.awaited.is_none()
    }

    pub fn handle(&mut self, header: &Header, event: Event<'_>) {
        let (pid, tid, time) = (header.pid, header.tid, self.clock.at_monotonic(header.time));
        match event {
            Event::Fork(task) => self.forked(task, time),
            Event::Exec(task) => self.replaced(task, time),
            Event::ThreadExit(task) => self.thread_ended(task, time),
            Event::ProcessExit(task) => {
                self.thread_ended(task, time);
                self.end_process(pid, time);
            }
            Event::Mapped(mapped) => self.mapped(mapped, time),
            Event::NewCode(code) => {
                if let Some(process) = self.processes.get(&pid) {
                    self.stacks.learn_code(process, code);
                }
            }
            Event::NewStack(head, frames) => {
                if let Some(process) = self.processes.get(&pid) {
                    self.stacks.learn_stack(process, head.id, RawStack { frames, end: head.end });
                }
            }
            Event::Sample(point) => self.sampled(point, time),
            Event::Blocked(point) => self.left_cpu(point, time, Activity::Blocked),
            Event::Preempted(point) => self.left_cpu(point, time, Activity::WaitingForCpu),
            Event::Resumed => {
                let (timeline, ledger) = self.timeline(pid, tid, time);
                timeline.resumed(time, ledger);
            }
            Event::Call(point) => self.called(point, time),
            Event::Return(point) => {
                let (timeline, ledger) = self.timeline(pid, tid, time);
                timeline.returned(time, point.sp, ledger);
            }
            Event::Ioctl(ioctl) => {
                let file = text::from_c_buffer(&ioctl.file);
                if let Some(name) = cuda::ioctl_name(&file, ioctl.request as u32) {
                    let moment = self.moment(ioctl.stack, time);
                    let (timeline, ledger) = self.timeline(pid, tid, time);
                    timeline.ioctl_started(moment, name, ledger);
                }
            }
            Event::IoctlDone => {
                let (timeline, ledger) = self.timeline(pid, tid, time);
                timeline.ioctl_done(time, ledger);
            }
        }
    }

    /// Brings the ledger up to date, for a checkpoint at `now`.
    pub fn settle(&mut self, now: u64) -> anyhow::Result<()> {
        for thread in self.processes.values_mut().flat_map(|process| process.threads.values_mut()) {
            thread.timeline.announce(now, &mut self.ledger);
        }
        for (cause, reported) in Dropped::ALL.into_iter().zip(&mut self.dropped) {
            let total = self.bpf.dropped(cause)?;
            let cause = match cause {
                Dropped::RingFull => LossCause::RingFull,
                Dropped::TooManyProcesses => LossCause::TooManyProcesses,
            };
            self.ledger.lose(cause, total - std::mem::replace(reported, total));
        }
        if self.stacks.is_full() {
            self.bpf.start_epoch()?;
            self.stacks.start_epoch();
        }
        Ok(())
    }

    /// Ends every open wait, as the recording ends, and takes the threads' latest names.
    pub fn close(&mut self, now: u64) {
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                thread.timeline.close(now, &mut self.ledger);
                if let Some(name) = process::read_thread_name(pid, tid) {
                    thread.record.name = name;
                    self.ledger.push(Record::Thread(thread.record.clone()));
                }
            }
        }
    }

    pub(super) fn moment(&mut self, stack: u64, time: u64) -> Moment {
        self.stacks.get(stack).at(time, &mut self.ledger)
    }

    fn mapping_at(&self, point: &Point) -> Option<&Mapping> {
        self.processes.get(&point.header.pid)?.mappings.find(point.ip)
    }

    fn sampled(&mut self, point: &Point, time: u64) {
        let (moment, period) = (self.moment(point.stack, time), self.sample_period);
        let mapping = self.mapping_at(point);
        let in_driver = mapping.is_some_and(|mapping| cuda::is_driver(mapping.name()));
        let library = match mapping {
            Some(mapping) => mapping.path.clone(),
            None if (point.ip as i64) < 0 => "Linux".into(),
            None => "unknown".into(),
        };
        let (timeline, ledger) = self.timeline(point.header.pid, point.header.tid, time);
        timeline.sample(moment, period, (Frame::in_library(library), in_driver), ledger);
    }

    fn left_cpu(&mut self, point: &Point, time: u64, why: Activity) {
        let moment = self.moment(point.stack, time);
        let (timeline, ledger) = self.timeline(point.header.pid, point.header.tid, time);
        timeline.left_cpu(moment, why, ledger);
    }

    fn called(&mut self, point: &Point, time: u64) {
        let mapping = self.mapping_at(point);
        let Some(function) =
            mapping.and_then(|mapping| self.drivers.function_at(mapping, point.ip))
        else {
            return self.ledger.lose(LossCause::UnknownFunction, 1);
        };
        let (moment, sees_returns) = (self.moment(point.stack, time), self.bpf.sees_returns());
        let (timeline, ledger) = self.timeline(point.header.pid, point.header.tid, time);
        timeline.called(moment, function, point.sp, ledger);
        if !sees_returns {
            timeline.returned(time, u64::MAX, ledger);
        }
    }

    /// The thread's timeline. A thread or process whose birth was missed is taken up here.
    pub(super) fn timeline(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
    ) -> (&mut Timeline, &mut Ledger) {
        if !self.processes.get(&pid).is_some_and(|process| process.threads.contains_key(&tid)) {
            self.add_thread(pid, tid, time, None);
        }
        let thread = self.processes.get_mut(&pid).and_then(|process| process.threads.get_mut(&tid));
        (&mut thread.expect("the thread was just added").timeline, &mut self.ledger)
    }

    fn new_key(&mut self) -> u32 {
        self.last_key += 1;
        self.last_key
    }

    /// Starts a process, in place of any that had its PID.
    pub(super) fn add_process(
        &mut self,
        pid: u32,
        command: Vec<String>,
        time: u64,
    ) -> &mut Process {
        let parent = self.end_process(pid, time).unwrap_or(0);
        let key = self.new_key();
        let record =
            recording::Process { key, pid, parent, command, start: time, ..Default::default() };
        let process = self.processes.entry(pid).or_insert(Process::new(record));
        process.publish(&mut self.ledger);
        process
    }

    /// Starts a thread. `born_as` is its name if its birth was seen.
    fn add_thread(&mut self, pid: u32, tid: u32, time: u64, born_as: Option<String>) {
        let key = self.new_key();
        let timeline = Timeline::new(key, born_as.is_none());
        let name = born_as.or_else(|| process::read_thread_name(pid, tid)).unwrap_or_default();
        let process = match self.processes.get_mut(&pid) {
            Some(process) => process,
            None => {
                self.changed.insert(pid);
                self.add_process(
                    pid,
                    process::read_command(pid).unwrap_or(vec![name.clone()]),
                    time,
                )
            }
        };
        let record = recording::Thread {
            key,
            process: process.record.key,
            tid,
            name,
            start: time,
            end: None,
        };
        let replaced = process.threads.insert(tid, Thread { record: record.clone(), timeline });
        if let Some(thread) = replaced {
            thread.end(time, &mut self.ledger);
        }
        self.ledger.push(Record::Thread(record));
    }

    fn forked(&mut self, task: &Task, time: u64) {
        let Header { pid, tid, .. } = task.header;
        if pid == tid
            && let Some(parent) = self.processes.get(&(task.creator as u32))
        {
            let (inherited, mappings) = (parent.record.clone(), parent.mappings.clone());
            let runtime = parent.runtime.clone();
            if runtime.is_some() { &mut self.starting } else { &mut self.changed }.insert(pid);

            let child = self.add_process(pid, inherited.command, time);
            child.record.parent = inherited.key;
            child.record.python = inherited.python;
            child.record.has_driver = inherited.has_driver;
            (child.mappings, child.runtime) = (mappings, runtime);
            self.processes[&pid].publish(&mut self.ledger);
        }
        self.add_thread(pid, tid, time, Some(text::from_c_buffer(&task.name)));
    }

    fn replaced(&mut self, task: &Task, time: u64) {
        let (pid, name) = (task.header.pid, text::from_c_buffer(&task.name));
        // By now it may have ended, or be running yet another program.
        let is_current = || process::read_thread_name(pid, pid).as_ref() == Some(&name);
        let command = process::read_command(pid).filter(|_| is_current());
        self.add_process(pid, command.unwrap_or(vec![name.clone()]), time);
        self.add_thread(pid, pid, time, Some(name));
        self.changed.insert(pid);
        self.awaited.take_if(|awaited| *awaited == pid);
    }

    fn thread_ended(&mut self, task: &Task, time: u64) {
        let process = self.processes.get_mut(&task.header.pid);
        if let Some(mut thread) =
            process.and_then(|process| process.threads.remove(&task.header.tid))
        {
            thread.record.name = text::from_c_buffer(&task.name);
            thread.end(time, &mut self.ledger);
        }
    }

    /// Returns the key that the process had.
    pub(super) fn end_process(&mut self, pid: u32, time: u64) -> Option<u32> {
        let process = self.processes.remove(&pid)?;
        if process.driver_mapped_at.is_some() && !self.drivers.cover(&process.mappings) {
            self.ledger.note(format!("pid {pid} ended before its libcuda could be probed"));
        }
        // Ours may have landed after the kernel's own clean-up.
        self.bpf.set_interpreter(pid, None);
        let key = process.record.key;
        process.end(time, &mut self.ledger);
        Some(key)
    }

    fn mapped(&mut self, event: &Mapped, time: u64) {
        let Mapped { header: Header { pid, .. }, start, offset, inode, .. } = *event;
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (end, path) = (start.saturating_add(event.length), text::from_c_buffer(&event.file));
        let is_driver = cuda::is_driver(&path);
        process.mappings.insert(Mapping { start, end, offset, inode, path: path.into() });
        if is_driver {
            process.driver_mapped_at.get_or_insert(time);
            process.record.has_driver = true;
            process.publish(&mut self.ledger);
        }
        if is_driver || process.record.python.is_empty() {
            self.changed.insert(pid);
        }
    }
}
