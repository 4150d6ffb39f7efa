//! What the agent keeps about one process of the job.

use rustc_hash::FxHashMap;

use super::{command_line::CommandLine, project::Project};
use crate::{
    capture::sink::RecordBuffer,
    native::{Mappings, RemoteMemory, Task},
    python::Runtime,
    recording::{self, Record},
};

pub struct Process {
    pub record: recording::Process,
    pub command: CommandLine,
    /// A living thread. Once the main one has ended, the PID leads to no memory or files.
    pub handle: u32,
    /// Whether its record starts when its program did.
    pub was_seen_to_start: bool,
    pub mappings: Mappings,
    pub runtime: Option<Runtime>,
    pub project: Project,
    /// The names of the probed libraries that it has mapped since the last look at it, and when.
    pub newly_mapped: Vec<(&'static str, u64)>,
    /// The age at which its variables are next read for a rank. `None` before the first time.
    pub(super) next_rank_check: Option<u64>,
    /// By thread id.
    pub threads: FxHashMap<u32, Thread>,
}

pub struct Thread {
    pub record: recording::Thread,
    pointer: Option<u64>,
}

impl Process {
    pub fn new(record: recording::Process, command: CommandLine) -> Self {
        let handle = record.pid;
        Self {
            record,
            command,
            handle,
            was_seen_to_start: false,
            mappings: Mappings::default(),
            runtime: None,
            project: Project::default(),
            newly_mapped: Vec::new(),
            next_rank_check: None,
            threads: FxHashMap::default(),
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = Task> {
        self.threads.keys().map(|&tid| Task { pid: self.record.pid, tid })
    }

    pub fn memory(&self) -> RemoteMemory {
        RemoteMemory::new(self.handle)
    }

    /// Puts the record, as it now is, into the recording.
    pub fn publish(&self, sink: &mut RecordBuffer) {
        sink.push(Record::Process(self.record.clone()));
    }

    /// Takes the names that `threading` now has for the `wanted` threads.
    pub fn name_threads(&mut self, wanted: impl Fn(&Thread) -> bool, sink: &mut RecordBuffer) {
        let memory = self.memory();
        let Some(runtime) = self.runtime.as_mut().filter(|_| self.threads.values().any(&wanted))
        else {
            return;
        };
        // A new thread may also be the second of a new interpreter.
        runtime.find_gils(&memory);
        let Some(name_of) = runtime.thread_names(&memory) else { return };
        for thread in self.threads.values_mut().filter(|thread| wanted(thread)) {
            if let Some(name) = thread.pointer(self.record.pid, &memory).and_then(&name_of)
                && name != thread.record.python_name
            {
                thread.record.python_name = name;
                sink.push(Record::Thread(thread.record.clone()));
            }
        }
    }

    /// The thread has taken a signal that was sent to end the process.
    pub fn signalled(&mut self, tid: u32, time: u64, sink: &mut RecordBuffer) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.record.signalled = Some(time);
            sink.push(Record::Thread(thread.record.clone()));
        }
    }

    pub(super) fn end_thread(&mut self, tid: u32, time: u64, sink: &mut RecordBuffer) {
        if let Some(thread) = self.threads.remove(&tid) {
            thread.end(time, sink);
        }
        if tid == self.handle {
            let oldest = self.threads.values().min_by_key(|thread| thread.record.key);
            self.handle = oldest.map_or(self.record.pid, |thread| thread.record.tid);
        }
    }
}

impl Thread {
    pub fn new(record: recording::Thread) -> Self {
        Self { record, pointer: None }
    }

    /// Its thread pointer.
    pub fn pointer(&mut self, pid: u32, memory: &RemoteMemory) -> Option<u64> {
        self.pointer = self.pointer.or_else(|| Task { pid, tid: self.record.tid }.pointer(memory));
        self.pointer
    }

    fn end(mut self, time: u64, sink: &mut RecordBuffer) {
        self.record.end = Some(time);
        sink.push(Record::Thread(self.record));
    }
}
