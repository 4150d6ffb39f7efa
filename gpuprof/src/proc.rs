//! Reads `/proc`, where names and paths may hold any bytes.
//!
//! The kernel cuts a thread's name at 15 bytes, even inside a character. procfs refuses a file that
//! is not UTF-8, so it is given the decoded text.

use std::{fmt::Display, fs};

use procfs::{
    FromBufRead, MountEntry,
    process::{Process, Stat, Status},
};

use crate::text;

/// A file such as `cgroup`. `id` is that of a process or thread, or `self`.
pub fn read_file(id: impl Display, name: &str) -> Option<String> {
    Some(text::from_bytes(&fs::read(format!("/proc/{id}/{name}")).ok()?))
}

pub fn read_stat(id: u32) -> Option<Stat> {
    Process::new(id as i32).and_then(|process| process.stat()).ok()
}

pub fn read_status(id: impl Display) -> Option<Status> {
    Status::from_buf_read(read_file(id, "status")?.as_bytes()).ok()
}

/// gpuprof's own mounts.
pub fn read_mounts() -> Option<Vec<MountEntry>> {
    Vec::from_buf_read(read_file("self", "mounts")?.as_bytes()).ok()
}
