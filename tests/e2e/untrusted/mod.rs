//! Jobs and files that are past [the limits](../../../docs/reference.md#limits).

mod files;
mod jobs;

use std::{os::unix::process::CommandExt, process::Command};

use nix::sys::resource::{Resource, setrlimit};

const GIB: u64 = 1 << 30;
/// Far more than any of these needs, and far less than it would without the limit.
const CPU_SECONDS: u64 = 60;

/// Makes a command die if it takes too much CPU time, or more than `bytes` of address space.
fn capped(mut command: Command, bytes: u64) -> Command {
    let cap = move || {
        setrlimit(Resource::RLIMIT_CPU, CPU_SECONDS, CPU_SECONDS)?;
        Ok(setrlimit(Resource::RLIMIT_AS, bytes, bytes)?)
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(cap) };
    command
}
