use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::recording::{Process, Thread};

/// The job's processes and threads, by key.
#[derive(Default)]
pub struct Names {
    pub processes: BTreeMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    /// The latest process to have each PID.
    by_pid: FxHashMap<u32, u32>,
}

impl Names {
    pub fn add_process(&mut self, process: &Process) {
        let latest = self.by_pid.entry(process.pid).or_default();
        *latest = process.key.max(*latest);
        self.processes.insert(process.key, process.clone());
    }

    pub fn with_pid(&self, pid: u32) -> Option<&Process> {
        self.processes.get(self.by_pid.get(&pid)?)
    }

    /// A thread and its process.
    pub fn owner(&self, thread: u32) -> Option<(&Process, &Thread)> {
        let thread = self.threads.get(&thread)?;
        Some((self.processes.get(&thread.process)?, thread))
    }

    pub fn is_main_thread(&self, thread: u32) -> bool {
        self.owner(thread).is_some_and(|(process, thread)| process.pid == thread.tid)
    }

    /// How many PIDs there have been. An `exec` keeps its PID.
    pub fn pid_count(&self) -> usize {
        self.by_pid.len()
    }
}
