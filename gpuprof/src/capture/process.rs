//! What the agent keeps about one process of the job.

use rustc_hash::FxHashMap;

use super::{
    calls::{DriverState, ThreadCalls},
    collection::GcTracker,
    command_line::CommandLine,
    drops::Drops,
    project::Project,
    sink::RecordBuffer,
    timeline::Timeline,
};
use crate::{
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
    /// When it mapped a libcuda that has not been looked at yet.
    pub driver_mapped_at: Option<u64>,
    /// The age at which its variables are next read for a rank. `None` before the first time.
    pub next_rank_look: Option<u64>,
    pub driver: DriverState,
    /// By thread id.
    pub threads: FxHashMap<u32, Thread>,
}

pub struct Thread {
    pub record: recording::Thread,
    pub timeline: Timeline,
    pub calls: ThreadCalls,
    pub witness: GcTracker,
    pub drops: Drops,
    pointer: Option<u64>,
}

impl Process {
    pub fn new(record: recording::Process, command: CommandLine) -> Self {
        let handle = record.pid;
        let (mappings, driver, threads) = Default::default();
        Self {
            record,
            command,
            handle,
            was_seen_to_start: false,
            mappings,
            runtime: None,
            project: Project::default(),
            driver_mapped_at: None,
            next_rank_look: None,
            driver,
            threads,
        }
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

    pub fn end_thread(&mut self, tid: u32, time: u64, sink: &mut RecordBuffer) {
        if let Some(thread) = self.threads.remove(&tid) {
            thread.end(time, sink);
        }
        if tid == self.handle {
            let oldest = self.threads.values().min_by_key(|thread| thread.record.key);
            self.handle = oldest.map_or(self.record.pid, |thread| thread.record.tid);
        }
    }

    pub fn end(mut self, time: u64, sink: &mut RecordBuffer) {
        self.threads.drain().for_each(|(_, thread)| thread.end(time, sink));
        self.record.end = Some(time);
        self.publish(sink);
    }
}

impl Thread {
    pub fn new(record: recording::Thread, was_running_before: bool) -> Self {
        let timeline = Timeline::new(record.key, record.start, was_running_before);
        let (calls, witness, drops) = Default::default();
        Self { record, timeline, calls, witness, drops, pointer: None }
    }

    /// How far its timeline may be moved with no event, once all events up to `now` are handled.
    pub fn known_until(&self, now: u64) -> u64 {
        if self.drops.has_unplaced() { self.timeline.known_until().min(now) } else { now }
    }

    /// Its thread pointer.
    pub fn pointer(&mut self, pid: u32, memory: &RemoteMemory) -> Option<u64> {
        self.pointer = self.pointer.or_else(|| Task { pid, tid: self.record.tid }.pointer(memory));
        self.pointer
    }

    pub fn end(mut self, time: u64, sink: &mut RecordBuffer) {
        self.timeline.close(time, sink);
        self.record.end = Some(time);
        sink.push(Record::Thread(self.record));
    }
}

pub fn read_stat(id: u32) -> Option<procfs::process::Stat> {
    procfs::process::Process::new(id as i32).and_then(|process| process.stat()).ok()
}
