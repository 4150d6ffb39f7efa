//! What the agent keeps about one process of the job.

use std::fs;

use rustc_hash::FxHashMap;

use super::{ledger::Ledger, secrets, timeline::Timeline};
use crate::{
    native::{Mappings, RemoteMemory},
    python::Runtime,
    recording::{self, Record},
    text,
};

const MAX_COMMAND_BYTES: usize = 4096;

pub struct Process {
    pub record: recording::Process,
    pub mappings: Mappings,
    pub runtime: Option<Runtime>,
    /// When it mapped a libcuda that has not been looked at yet.
    pub driver_mapped_at: Option<u64>,
    /// By thread id.
    pub threads: FxHashMap<u32, Thread>,
}

pub struct Thread {
    pub record: recording::Thread,
    pub timeline: Timeline,
}

impl Process {
    pub fn new(record: recording::Process) -> Self {
        let (mappings, threads) = Default::default();
        Self { record, mappings, runtime: None, driver_mapped_at: None, threads }
    }

    pub fn memory(&self) -> RemoteMemory {
        RemoteMemory::new(self.record.pid)
    }

    /// Puts the record, as it now is, into the recording.
    pub fn publish(&self, ledger: &mut Ledger) {
        ledger.push(Record::Process(self.record.clone()));
    }

    pub fn end(mut self, time: u64, ledger: &mut Ledger) {
        self.threads.drain().for_each(|(_, thread)| thread.end(time, ledger));
        self.record.end = Some(time);
        self.publish(ledger);
    }
}

impl Thread {
    pub fn end(mut self, time: u64, ledger: &mut Ledger) {
        self.timeline.close(time, ledger);
        self.record.end = Some(time);
        ledger.push(Record::Thread(self.record));
    }
}

/// The command line, with secrets masked. `None` if the process is gone.
pub fn read_command(pid: u32) -> Option<Vec<String>> {
    let mut line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    line.truncate(MAX_COMMAND_BYTES);
    let end = line.iter().rposition(|&byte| byte != 0)?;
    Some(secrets::mask(line[..=end].split(|&byte| byte == 0).map(text::from_bytes).collect()))
}

/// The kernel's name for a thread.
pub fn read_thread_name(pid: u32, tid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(text::from_bytes(name.strip_suffix(b"\n")?))
}

/// Each living thread's id and state, as the letter that `ps` shows.
pub fn read_threads(pid: u32) -> Vec<(u32, char)> {
    let tasks = procfs::process::Process::new(pid as i32).and_then(|process| process.tasks());
    let stats = tasks.into_iter().flatten().filter_map(|task| task.ok()?.stat().ok());
    stats
        .map(|stat| (stat.pid as u32, stat.state))
        .filter(|(_, state)| !"ZX".contains(*state))
        .collect()
}
