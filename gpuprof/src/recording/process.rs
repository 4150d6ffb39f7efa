//! The job's processes, threads and source. A tag here is part of the format.

use prost::Message;

use super::{Rank, Visibility};

/// One program run under one PID: `exec` ends one and starts another.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    /// Unique in the recording, as PIDs are not. Never zero.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// In the recorder's PID namespace.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The key of the process that forked or became this one, or zero.
    #[prost(uint32, tag = "3")]
    pub parent: u32,
    /// With its values masked, or under `--source full` only likely secrets.
    #[prost(string, repeated, tag = "4")]
    pub command: Vec<String>,
    /// Such as `3.12`, or empty if no interpreter was found.
    #[prost(string, tag = "5")]
    pub python: String,
    /// Whether it has libcuda mapped.
    #[prost(bool, tag = "6")]
    pub has_driver: bool,
    /// When it started, or was first seen.
    #[prost(uint64, tag = "7")]
    pub start: u64,
    /// `None` while it runs.
    #[prost(uint64, optional, tag = "8")]
    pub end: Option<u64>,
    /// Read once NVML has shown it on a GPU.
    #[prost(message, optional, tag = "9")]
    pub visibility: Option<Visibility>,
    /// As its variables have it, so a rank's workers and its launcher have one too.
    #[prost(message, optional, tag = "10")]
    pub rank: Option<Rank>,
    /// Empty in a file, whose segments have it. A reader fills it in where labels need it.
    #[prost(string, tag = "11")]
    pub host: String,
    /// As `wait` gives it, so zero for success. Only eBPF sees it.
    #[prost(uint32, optional, tag = "12")]
    pub exit_status: Option<u32>,
}

/// One thread of a [`Process`].
#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    /// Unique in the recording. Never zero.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// A [`Process::key`].
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// The kernel's id for it, in the recorder's PID namespace.
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    /// The kernel's name for it.
    #[prost(string, tag = "4")]
    pub name: String,
    /// When it started, or was first seen.
    #[prost(uint64, tag = "5")]
    pub start: u64,
    /// `None` while it runs.
    #[prost(uint64, optional, tag = "6")]
    pub end: Option<u64>,
    /// What `threading` calls it, or empty.
    #[prost(string, tag = "7")]
    pub python_name: String,
    /// Where a segment repeats it: the time of its last launch before that.
    #[prost(uint64, optional, tag = "8")]
    pub last_launch: Option<u64>,
    /// When it last took a signal that is sent to end a process, such as SIGINT or SIGKILL.
    #[prost(uint64, optional, tag = "9")]
    pub signalled: Option<u64>,
}

impl Thread {
    /// Its Python name if it has one, and otherwise the kernel's.
    pub fn shown_name(&self, process: &Process) -> &str {
        match self.python_name.as_str() {
            "" if self.tid == process.pid && !process.python.is_empty() => "MainThread",
            "" => &self.name,
            name => name,
        }
    }
}

/// Lines in a row from one of the job's files.
#[derive(Clone, PartialEq, Message)]
pub struct Source {
    /// As frames have it.
    #[prost(string, tag = "1")]
    pub file: String,
    /// The number of the first of `lines`, counting from 1.
    #[prost(uint32, tag = "2")]
    pub first_line: u32,
    /// Their text. String literals and comments are masked, unless `--source full` was given.
    #[prost(string, repeated, tag = "3")]
    pub lines: Vec<String>,
}
