//! The job's living processes and threads, and which of them need another look.

use gpuprof_common::python::{Interpreter, Memory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    command_line::{CommandLine, CommandMasker, read_unmasked},
    process::{Process, Thread},
    ranks,
    visibility::read_visibility,
};
use crate::{
    access,
    capture::sink::RecordBuffer,
    cuda,
    native::{Mapping, Task},
    probes,
    proc::read_stat,
    python::Calibration,
    recording::{self, MILLISECOND, Record, SECOND},
    secrets::Masking,
};

/// With more threads than this, processes take turns to have their names read again.
const NAMES_A_SECOND: usize = 128;
/// A new thread that has no name by then gets one at a checkpoint, if ever.
const NAMING_TIME: u64 = 100 * MILLISECOND;
/// For so long, a new thread or interpreter is looked at often, so that it does not end unread.
const HURRY_FOR_NAME: u64 = 8 * MILLISECOND;
const HURRY_FOR_START: u64 = 200 * MILLISECOND;
/// The last events of a process may be read this long after it has left `/proc`.
const EXIT_GRACE: u64 = 100 * MILLISECOND;

/// A known thread: its ids in the kernel, and its keys in the recording.
#[derive(Clone, Copy)]
pub struct ThreadRef {
    pub task: Task,
    pub key: u32,
    pub process_key: u32,
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    commands: CommandMasker,
    /// A launched command whose `exec` has not been reported yet.
    pub awaited: Option<u32>,
    /// Processes whose mapped files need a look.
    pub changed: FxHashSet<u32>,
    /// Those that need another look at the next checkpoint, since something gave no answer.
    pub postponed: FxHashSet<u32>,
    /// Processes whose interpreter has yet to be calibrated and handed to the kernel.
    pub starting: FxHashSet<u32>,
    /// Processes with a thread that may be about to get its name, and when that thread began.
    unnamed: FxHashMap<u32, u64>,
    /// Processes that were missing from `/proc` at the last look, and since when.
    vanished: FxHashMap<u32, u64>,
}

impl Processes {
    pub fn new(masking: Masking) -> Self {
        let mut processes = Self::default();
        processes.commands.masking = masking;
        processes
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Process> {
        self.by_pid.get_mut(&pid)
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    pub fn thread(&self, task: Task) -> Option<ThreadRef> {
        let record = &self.get(task.pid)?.threads.get(&task.tid)?.record;
        Some(ThreadRef { task, key: record.key, process_key: record.process })
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.iter().flat_map(Process::tasks).collect()
    }

    pub fn have_all_ended(&self) -> bool {
        self.by_pid.is_empty() && self.awaited.is_none()
    }

    /// Starts a process that was running already. `first` is a living thread of it.
    ///
    /// `replaced` is the key of the process that had its PID, here and below.
    pub fn adopt(
        &mut self,
        first: Task,
        replaced: Option<u32>,
        time: u64,
        sink: &mut RecordBuffer,
    ) {
        let parent = read_stat(first.pid).and_then(|stat| self.by_pid.get(&(stat.ppid as u32)));
        let words = read_unmasked(first.tid).unwrap_or_else(|| Vec::from_iter(first.name()));
        let command = match parent {
            // Readers tell a fork by its having the same command.
            Some(parent) if parent.command.unmasked == words => parent.command.clone(),
            _ => self.commands.mask(first.tid, words),
        };
        let parent = replaced.or(parent.map(|parent| parent.record.key));
        let process = self.insert(first.pid, command, parent, time, sink);
        process.handle = first.tid;
        process.was_seen_to_start = replaced.is_some();
        process.publish(sink);
    }

    /// Starts a copy of the process `parent`. Returns the keys of both, if that is known.
    pub fn fork(
        &mut self,
        parent: u32,
        pid: u32,
        time: u64,
        sink: &mut RecordBuffer,
    ) -> Option<(u32, u32)> {
        let parent = self.by_pid.get(&parent)?;
        let inherited = parent.record.clone();
        let mappings = parent.mappings.clone();
        let runtime = parent.runtime.clone();
        let project = parent.project.clone();
        let command = parent.command.clone();
        if runtime.is_some() { &mut self.starting } else { &mut self.changed }.insert(pid);

        let child = self.insert(pid, command, Some(inherited.key), time, sink);
        child.record.python = inherited.python;
        child.record.has_driver = inherited.has_driver;
        child.record.rank = inherited.rank;
        child.mappings = mappings;
        child.runtime = runtime;
        child.project = project;
        child.publish(sink);
        Some((inherited.key, child.record.key))
    }

    /// Starts the program `name` in the process of `task`.
    pub fn exec(
        &mut self,
        task: Task,
        name: &str,
        replaced: Option<u32>,
        time: u64,
        sink: &mut RecordBuffer,
    ) {
        // By now it may have ended, or be running yet another program.
        let words = read_unmasked(task.pid).filter(|_| task.name().as_deref() == Some(name));
        let command = self.commands.mask(task.pid, words.unwrap_or_else(|| vec![name.into()]));
        let process = self.insert(task.pid, command, replaced, time, sink);
        process.was_seen_to_start = true;
        process.publish(sink);
        self.awaited.take_if(|awaited| *awaited == task.pid);
    }

    fn insert(
        &mut self,
        pid: u32,
        command: CommandLine,
        parent: Option<u32>,
        start: u64,
        sink: &mut RecordBuffer,
    ) -> &mut Process {
        let record = recording::Process {
            key: sink.new_key(),
            pid,
            parent: parent.unwrap_or(0),
            command: command.masked.clone(),
            start,
            ..Default::default()
        };
        self.by_pid.entry(pid).insert_entry(Process::new(record, command)).into_mut()
    }

    /// Starts a thread, and its process if that is unknown. `is_inherited` says that `name` is the one
    /// that its creator had.
    pub fn start_thread(
        &mut self,
        task: Task,
        name: String,
        is_inherited: bool,
        start: u64,
        sink: &mut RecordBuffer,
    ) -> ThreadRef {
        let Task { pid, tid } = task;
        if !self.contains(pid) {
            self.changed.insert(pid);
            let words = read_unmasked(tid).unwrap_or_else(|| vec![name.clone()]);
            let command = self.commands.mask(tid, words);
            self.insert(pid, command, None, start, sink).publish(sink);
        }
        let process = self.by_pid.get_mut(&pid).expect("the process was just added");
        let is_like_main = || Task { pid, tid: pid }.name().as_ref() == Some(&name);
        let may_be_title =
            tid == pid || is_inherited || name.contains(char::is_whitespace) && is_like_main();
        let name = self.commands.mask_thread_name(name, may_be_title, &process.command);
        let thread = ThreadRef { task, key: sink.new_key(), process_key: process.record.key };
        let record = recording::Thread {
            key: thread.key,
            process: thread.process_key,
            tid,
            name,
            start,
            ..Default::default()
        };
        if process.threads.is_empty() {
            process.handle = tid;
        }
        process.threads.insert(tid, Thread::new(record.clone()));
        if tid != pid {
            self.unnamed.insert(pid, start);
        }
        sink.push(Record::Thread(record));
        thread
    }

    /// Returns its record, if the name is new.
    pub fn rename_thread(&mut self, task: Task, name: String) -> Option<&recording::Thread> {
        let process = self.by_pid.get_mut(&task.pid)?;
        let name = self.commands.mask_thread_name(name, task.tid == task.pid, &process.command);
        let record = &mut process.threads.get_mut(&task.tid)?.record;
        (std::mem::replace(&mut record.name, name) != record.name).then_some(record)
    }

    pub fn end_thread(&mut self, task: Task, time: u64, sink: &mut RecordBuffer) {
        if let Some(process) = self.get_mut(task.pid) {
            process.end_thread(task.tid, time, sink);
        }
    }

    /// Call once its threads have been ended.
    pub fn end_process(&mut self, pid: u32, time: u64, sink: &mut RecordBuffer) -> Option<Process> {
        let mut process = self.by_pid.remove(&pid)?;
        process.record.end = Some(time);
        process.publish(sink);
        Some(process)
    }

    /// Returns whether this is the first CUDA driver in the process.
    pub fn mapped(&mut self, pid: u32, file: Mapping, time: u64, sink: &mut RecordBuffer) -> bool {
        let Some(process) = self.by_pid.get_mut(&pid) else { return false };
        let library = probes::library_of(file.name());
        let is_first_driver = cuda::is_driver(file.name()) && !process.record.has_driver;
        if library.is_some() || file.module.is_none() || process.record.python.is_empty() {
            self.changed.insert(pid);
        }
        process.mappings.insert(file);
        if let Some(library) = library.filter(|library| !library.is_framework())
            && process.newly_mapped.iter().all(|&(name, _)| name != library.name)
        {
            process.newly_mapped.push((library.name, time));
        }
        if is_first_driver {
            process.record.has_driver = true;
            process.publish(sink);
        }
        is_first_driver
    }

    /// Updates the record of a process whose mappings have just been read.
    pub fn inspected(&mut self, pid: u32, sink: &mut RecordBuffer) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        ranks::read_at_start(process, self.commands.masking, sink);
        let is_driver = |mapping: &Mapping| cuda::is_driver(mapping.name());
        if !process.record.has_driver && process.mappings.iter().any(is_driver) {
            process.record.has_driver = true;
            process.publish(sink);
        }
    }

    /// NVML has shown the process on a GPU.
    pub fn seen_on_gpu(&mut self, pid: u32, sink: &mut RecordBuffer) {
        let process = self.get_mut(pid).filter(|process| process.record.visibility.is_none());
        if let Some(process) = process
            && let Ok(visibility) = read_visibility(process.handle)
        {
            process.record.visibility = Some(visibility);
            process.publish(sink);
        }
    }

    /// What the eBPF program needs to walk the process's frames, as far as that is known yet.
    pub fn calibrate(&mut self, pid: u32) -> Option<Interpreter> {
        let process = self.by_pid.get_mut(&pid)?;
        let memory = process.memory();
        let runtime = process.runtime.as_mut()?;
        if runtime.calibrate(&memory) == Calibration::TooEarly {
            self.starting.insert(pid);
        }
        Some(runtime.interpreter)
    }

    /// Reads the names of threads that have just started.
    pub fn name_new_threads(&mut self, now: u64, sink: &mut RecordBuffer) {
        self.unnamed.retain(|pid, born| {
            let Some(process) = self.by_pid.get_mut(pid) else { return false };
            let awaits_name = |thread: &Thread| {
                thread.record.python_name.is_empty() && thread.record.start + NAMING_TIME >= *born
            };
            process.name_threads(awaits_name, sink);
            process.runtime.is_some()
                && process.threads.values().any(awaits_name)
                && now < *born + NAMING_TIME
        });
    }

    /// Whether an interpreter or a thread is about to be ready for a look, which no event tells of.
    pub fn awaits_names(&self) -> bool {
        !self.starting.is_empty() || !self.unnamed.is_empty()
    }

    /// Whether one of those is so young that it should be looked at again at once.
    pub fn is_hurried(&self, now: u64) -> bool {
        let mut starts = self.starting.iter().filter_map(|&pid| Some(self.get(pid)?.record.start));
        self.unnamed.values().any(|born| now < born + HURRY_FOR_NAME)
            || starts.any(|start| now < start + HURRY_FOR_START)
    }

    /// Rereads what changes with no event: ranks, and the names of threads that have run. Call once a
    /// second.
    pub fn refresh(
        &mut self,
        now: u64,
        has_slept_since: impl Fn(Task, u64) -> bool,
        sink: &mut RecordBuffer,
    ) {
        self.changed.extend(self.postponed.drain());
        ranks::recheck(self.by_pid.values_mut(), now, self.commands.masking, sink);
        let threads: usize = self.iter().map(|process| process.threads.len()).sum();
        let turns = threads.div_ceil(NAMES_A_SECOND).max(1) as u64;
        // A thread that renames another is rare, and is caught up with at the end.
        let since = now.saturating_sub(turns * SECOND);
        for (&pid, process) in &mut self.by_pid {
            let has_run =
                |thread: &Thread| !has_slept_since(Task { pid, tid: thread.record.tid }, since);
            if (now / SECOND + u64::from(process.record.key)).is_multiple_of(turns) {
                process.name_threads(has_run, sink);
            }
        }
    }

    /// Takes all threads' latest names, as the recording ends.
    pub fn name_all_threads(&mut self, sink: &mut RecordBuffer) {
        self.by_pid.values_mut().for_each(|process| process.name_threads(|_| true, sink));
        for task in self.tasks() {
            if let Some(record) = task.name().and_then(|name| self.rename_thread(task, name)) {
                sink.push(Record::Thread(record.clone()));
            }
        }
    }

    /// The processes whose exit went unreported, which would keep the recording going for ever.
    ///
    /// The events up to `reached` have been handled.
    pub fn find_vanished(&mut self, now: u64, reached: u64) -> Vec<u32> {
        let is_gone = |&pid: &u32| Task::living_in(pid).next().is_none();
        let mut gone = Vec::from_iter(self.pids().chain(self.awaited).filter(is_gone));
        self.vanished.retain(|pid, _| gone.contains(pid));
        gone.retain(|&pid| *self.vanished.entry(pid).or_insert(now) + EXIT_GRACE < reached);
        gone
    }

    /// Whether no process that may have a probed library is stuck.
    ///
    /// To set or remove a probe, the kernel waits for each of them, and holds up every `fork` on the
    /// host meanwhile.
    pub fn allow_moving_probes(&self) -> bool {
        let is_probed = |mapping: &Mapping| probes::library_of(mapping.name()).is_some();
        let is_at_risk = |process: &&Process| {
            let is_unknown = process.mappings.iter().next().is_none();
            (process.record.has_driver || is_unknown || process.mappings.iter().any(is_probed))
                && access::can_hang(process.handle)
        };
        let ask = |process: &Process| _ = process.memory().word(0);
        access::if_answered(|| self.iter().filter(is_at_risk).for_each(ask)).is_some()
    }
}
