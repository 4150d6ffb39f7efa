//! Which processes are followed, and what is known of their interpreters.

use aya_ebpf::{macros::map, maps::HashMap};
use gpuprof_common::{events::Header, maps::Target, python::Interpreter};

use crate::{
    kernel::{Ids, now},
    ring,
};

const MAX_PROCESSES: u32 = 16_384;

/// Seeded by the agent, then kept up to date by the fork, exec and exit hooks.
#[map]
pub static TARGETS: HashMap<u32, Target> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// Written by the agent, inherited at fork and dropped at exec.
#[map]
pub static INTERPRETERS: HashMap<u32, Interpreter> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// Turns an address in a process's libcuda into a recipe's key. Kept like `INTERPRETERS`, and also
/// set here when the library is mapped, so that it is there for the first call.
#[map]
pub static KEY_SHIFTS: HashMap<u32, u64> = HashMap::with_max_entries(MAX_PROCESSES, 0);

#[inline(always)]
pub fn forget_program(pid: u32) {
    let _ = INTERPRETERS.remove(pid);
    let _ = KEY_SHIFTS.remove(pid);
}

#[inline(always)]
pub fn target(pid: u32) -> Option<Target> {
    // SAFETY: the map is preallocated, so a racing removal leaves stale numbers, not freed memory.
    unsafe { TARGETS.get(pid) }.copied()
}

/// A thread of the job.
#[derive(Clone, Copy)]
pub struct Watched {
    pub ids: Ids,
    pub generation: u64,
}

impl Watched {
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
