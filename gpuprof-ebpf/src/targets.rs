//! Which processes are followed, and what is known of their interpreters and libraries.

use aya_ebpf::{macros::map, maps::HashMap};
use gpuprof_common::{
    events::Header,
    maps::{MAX_PROCESSES, Target},
    python::Interpreter,
    specs::key_of_library,
};

use crate::{
    kernel::{Ids, libraries, now},
    ring,
};

/// Seeded by the agent, then kept up to date by the fork, exec and exit hooks.
#[map]
pub static TARGETS: HashMap<u32, Target> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// Written by the agent, inherited at fork and dropped at exec.
#[map]
pub static INTERPRETERS: HashMap<u32, Interpreter> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// By [`key_of_library`]: what turns an address in that library into the key of a spec. The agent sets
/// its size.
///
/// Kept like `INTERPRETERS`, and also set when the library is mapped, so that it is there for the first
/// call. Each library has its own entry, or the agent's write for one could undo ours for another.
#[map]
pub static KEY_SHIFTS: HashMap<u32, u64> = HashMap::with_max_entries(0, 0);

/// Gives a forked child what is known of its parent. If that fails, the agent's own write follows.
#[inline(always)]
pub fn inherit_program(parent: u32, child: u32) {
    // SAFETY: as in `target`.
    if let Some(python) = unsafe { INTERPRETERS.get(parent) } {
        let _ = INTERPRETERS.insert(child, python, 0);
    }
    for library in libraries() {
        // SAFETY: as in `target`.
        if let Some(shift) = unsafe { KEY_SHIFTS.get(key_of_library(parent, library)) } {
            let _ = KEY_SHIFTS.insert(key_of_library(child, library), shift, 0);
        }
    }
}

#[inline(always)]
pub fn forget_program(pid: u32) {
    let _ = INTERPRETERS.remove(pid);
    for library in libraries() {
        let _ = KEY_SHIFTS.remove(key_of_library(pid, library));
    }
}

#[inline(always)]
pub fn target(pid: u32) -> Option<Target> {
    // SAFETY: the map is preallocated, so a racing removal leaves stale numbers, not freed memory.
    unsafe { TARGETS.get(pid) }.copied()
}

/// A thread of the job.
#[derive(Clone, Copy)]
pub struct TracedThread {
    pub ids: Ids,
    pub generation: u64,
}

impl TracedThread {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        Self::with_ids(Ids::current()?)
    }

    #[inline(always)]
    pub fn with_ids(ids: Ids) -> Option<Self> {
        let target = target(ids.pid).filter(|target| !target.is_launcher())?;
        Some(Self { ids, generation: target.generation })
    }
}

/// The header of something that happens to a thread now.
#[inline(always)]
pub fn header(kind: u32, ids: Ids) -> Header {
    Header { kind, pid: ids.pid, tid: ids.tid, drops: ring::drops_of(ids.tid), time: now() }
}
