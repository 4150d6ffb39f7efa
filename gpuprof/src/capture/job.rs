//! The job's processes and threads.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    bpf::Bpf,
    bpf::Drivers,
    budget::Budget,
    command_line::{self, CommandLine, CommandMasker},
    kernel_times::KernelTimes,
    process::{Process, Thread},
    sink::RecordBuffer,
    sources::Sources,
    stack_copies::StackCopies,
    stacks::Stacks,
    timeline::Timeline,
};
use crate::{
    clock::Clock,
    native::{KernelSymbols, Modules, Task},
    python::Finder,
    recording::{self, Record, SECOND},
};

/// With more threads than this, processes take turns to have their names read again.
const NAMES_A_SECOND: usize = 128;

pub struct Job {
    /// `None` where the job is only looked at from outside.
    pub bpf: Option<Bpf>,
    pub budget: Budget,
    pub clock: Clock,
    pub sink: RecordBuffer,
    pub(super) kernel_times: Option<KernelTimes>,
    pub(super) commands: CommandMasker,
    /// `None` unless source is captured.
    pub(super) sources: Option<Sources>,
    /// By PID.
    pub(super) processes: FxHashMap<u32, Process>,
    /// A launched command whose `exec` has not been reported yet.
    pub(super) awaited: Option<u32>,
    /// Processes whose mapped files need a look.
    pub(super) changed: FxHashSet<u32>,
    /// Those that need another look at the next checkpoint, since something gave no answer.
    pub(super) postponed: FxHashSet<u32>,
    /// Processes whose interpreter has yet to be calibrated and handed to the kernel.
    pub(super) starting: FxHashSet<u32>,
    /// Processes with a thread that may be about to get its name, and when that thread began.
    pub(super) christening: FxHashMap<u32, u64>,
    /// Processes that were missing from `/proc` at the last look, and since when.
    pub(super) vanished: FxHashMap<u32, u64>,
    /// A time by which all drops so far had happened, until all of them are placed.
    pub(super) last_drop: Option<u64>,
    pub(super) stacks: Stacks,
    pub(super) copies: StackCopies,
    pub(super) modules: Modules,
    pub(super) kernel: KernelSymbols,
    pub(super) drivers: Drivers,
    pub(super) finder: Finder,
    /// The first part of the kernel driver's version, once NVML has told it.
    pub(super) driver_branch: Option<u32>,
}

impl Job {
    pub fn new(bpf: Option<Bpf>, kernel: KernelSymbols) -> Self {
        // Every library of the job is held open.
        let file_limit = getrlimit(Resource::RLIMIT_NOFILE).ok();
        let _ = file_limit.map(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        Self {
            bpf,
            budget: Budget::default(),
            clock: Clock::starting_now(),
            sink: RecordBuffer::default(),
            kernel_times: None,
            commands: CommandMasker::default(),
            sources: None,
            processes: FxHashMap::default(),
            awaited: None,
            changed: FxHashSet::default(),
            postponed: FxHashSet::default(),
            starting: FxHashSet::default(),
            christening: FxHashMap::default(),
            vanished: FxHashMap::default(),
            last_drop: None,
            stacks: Stacks::default(),
            copies: StackCopies::default(),
            modules: Modules::default(),
            kernel,
            drivers: Drivers::default(),
            finder: Finder::default(),
            driver_branch: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.processes.is_empty() && self.awaited.is_none()
    }

    /// Brings the sink up to date, for a checkpoint at `now`.
    pub fn settle(&mut self, now: u64) -> anyhow::Result<()> {
        self.changed.extend(self.postponed.drain());
        self.review_ranks(now);
        let threads: usize = self.processes.values().map(|process| process.threads.len()).sum();
        let turns = threads.div_ceil(NAMES_A_SECOND).max(1) as u64;
        for process in self.processes.values_mut() {
            // A thread that renames another is rare, and is caught up with at the end.
            let since = now.saturating_sub(turns * SECOND);
            if (now / SECOND + u64::from(process.record.key)).is_multiple_of(turns) {
                process.name_threads(|it| !it.timeline.has_slept_since(since), &mut self.sink);
            }
            for thread in process.threads.values_mut() {
                match thread.drops.has_unplaced() {
                    true => thread.timeline.settle_samples(&mut self.sink),
                    false => thread.timeline.settle(now, &mut self.sink),
                }
            }
        }
        if self.stacks.is_full() {
            self.bpf.as_mut().map(Bpf::start_epoch).transpose()?;
            self.stacks.start_epoch();
        }
        Ok(())
    }

    /// Ends every open wait, as the recording ends, and takes the threads' latest names.
    pub fn close(&mut self, now: u64) {
        self.place_last_drops(now);
        self.note_refusals();
        for (&pid, process) in &mut self.processes {
            process.name_threads(|_| true, &mut self.sink);
            for (&tid, thread) in &mut process.threads {
                thread.timeline.close(now, &mut self.sink);
                let mask =
                    |name| self.commands.mask_thread_name(name, tid == pid, &process.command);
                let name = Task { pid, tid }.name().map(mask);
                if let Some(name) = name.filter(|name| *name != thread.record.name) {
                    thread.record.name = name;
                    self.sink.push(Record::Thread(thread.record.clone()));
                }
            }
        }
    }

    pub(super) fn has(&self, task: Task) -> bool {
        self.processes.get(&task.pid).is_some_and(|process| process.threads.contains_key(&task.tid))
    }

    /// A thread or process whose birth was missed is taken up here.
    pub(super) fn thread(&mut self, task: Task, time: u64) -> (&mut Thread, &mut RecordBuffer) {
        if !self.has(task) {
            self.add_thread(task, time, None);
        }
        let process = self.processes.get_mut(&task.pid);
        let thread = process.and_then(|process| process.threads.get_mut(&task.tid));
        (thread.expect("the thread was just added"), &mut self.sink)
    }

    pub(super) fn timeline(&mut self, task: Task, time: u64) -> (&mut Timeline, &mut RecordBuffer) {
        let (thread, sink) = self.thread(task, time);
        (&mut thread.timeline, sink)
    }

    /// Starts a process, in place of any that had its PID.
    pub(super) fn add_process(
        &mut self,
        pid: u32,
        command: CommandLine,
        time: u64,
    ) -> &mut Process {
        let parent = self.end_process(pid, time).unwrap_or(0);
        let key = self.sink.new_key();
        let record = recording::Process {
            key,
            pid,
            parent,
            command: command.masked.clone(),
            start: time,
            ..Default::default()
        };
        let process = self.processes.entry(pid).or_insert(Process::new(record, command));
        process.was_seen_to_start = parent != 0;
        process.publish(&mut self.sink);
        process
    }

    /// Starts a thread. `born_as` is its name if its birth was seen.
    pub(super) fn add_thread(&mut self, task: Task, time: u64, born_as: Option<String>) {
        let Task { pid, tid } = task;
        let key = self.sink.new_key();
        let was_running_before = born_as.is_none();
        let name = born_as.or_else(|| task.name()).unwrap_or_default();
        if !self.processes.contains_key(&pid) {
            self.changed.insert(pid);
            let command = command_line::read_unmasked(tid).unwrap_or(vec![name.clone()]);
            let command = self.commands.mask(tid, command);
            self.add_process(pid, command, time);
        }
        let process = self.processes.get_mut(&pid).expect("the process was just added");
        let is_inherited = self.bpf.is_some() && !was_running_before;
        let is_like_main = || Task { pid, tid: pid }.name().as_ref() == Some(&name);
        let may_be_title =
            tid == pid || is_inherited || name.contains(char::is_whitespace) && is_like_main();
        let name = self.commands.mask_thread_name(name, may_be_title, &process.command);
        let record = recording::Thread {
            key,
            process: process.record.key,
            tid,
            name,
            start: time,
            ..Default::default()
        };
        if process.threads.is_empty() {
            process.handle = tid;
        }
        if let Some(replaced) =
            process.threads.insert(tid, Thread::new(record.clone(), was_running_before))
        {
            replaced.end(time, &mut self.sink);
        }
        if tid != pid {
            self.christening.insert(pid, time);
        }
        self.sink.push(Record::Thread(record));
    }

    /// Returns the key that the process had.
    pub(super) fn end_process(&mut self, pid: u32, time: u64) -> Option<u32> {
        let process = self.processes.remove(&pid)?;
        if let Some(bpf) = &mut self.bpf {
            if process.driver_mapped_at.is_some() && !self.drivers.cover(&process.mappings) {
                self.sink.note(format!("pid {pid} ended before its libcuda could be probed"));
            }
            // Ours may have landed after the kernel's own clean-up.
            bpf.set_interpreter(pid, None);
            bpf.set_key_shift(pid, None);
        }
        let key = process.record.key;
        process.end(time, &mut self.sink);
        Some(key)
    }

    /// Ends a process whose exit the kernel has not reported, and will not.
    pub(super) fn give_up(&mut self, pid: u32, time: u64) {
        self.awaited.take_if(|awaited| *awaited == pid);
        if let Some(bpf) = &mut self.bpf {
            bpf.forget(pid);
        }
        self.end_process(pid, time);
    }
}
