//! Remembers what the agent has been sent lately.

use aya_ebpf::{macros::map, maps::Array};
use gpuprof_common::mix;

const SLOTS: u32 = 1 << 17;

/// The ids of Python stacks, code objects and native stacks. A collision only sends something again, so a plain
/// array will do, and that needs no lock.
#[map]
static SENT: Array<u64> = Array::with_max_entries(SLOTS, 0);

/// Raised by the agent when it empties its caches. That changes every id, so all is sent anew.
#[map]
static EPOCH: Array<u64> = Array::with_max_entries(1, 0);

/// The slot that holds `id` if it has been sent.
#[inline(always)]
pub fn entry(id: u64) -> Option<&'static mut u64> {
    // SAFETY: the map outlives the program, and a racing write of one word is harmless.
    SENT.get_ptr_mut(id as u32 % SLOTS).map(|entry| unsafe { &mut *entry })
}

/// What to start a process's ids from.
#[inline(always)]
pub fn salt(pid: u32, generation: u64) -> u64 {
    mix(mix(generation, pid.into()), EPOCH.get(0).copied().unwrap_or(0))
}
