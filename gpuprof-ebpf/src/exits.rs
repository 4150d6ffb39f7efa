//! Marks the few system calls whose end is of interest, so that all the others cost next to nothing.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::Array};

const SLOTS: u32 = 1 << 16;

/// By the kernel's own id of a thread: that id, and above it the reason.
#[map]
static AWAITED_EXITS: Array<u64> = Array::with_max_entries(SLOTS, 0);

#[derive(Clone, Copy)]
pub enum Reason {
    Ioctl = 1,
    LongSleep = 2,
}

#[inline(always)]
pub fn current_thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
fn entry(thread: u32) -> Option<&'static mut u64> {
    // SAFETY: the map outlives the program, and a racing write of one word is harmless.
    AWAITED_EXITS.get_ptr_mut(thread % SLOTS).map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
pub fn await_exit(thread: u32, reason: Reason) {
    if let Some(entry) = entry(thread) {
        let others = if *entry as u32 == thread { *entry } else { thread.into() };
        *entry = others | (reason as u64) << 32;
    }
}

/// The running thread's reasons, as bits.
#[inline(always)]
pub fn take() -> u32 {
    let thread = current_thread();
    let entry = entry(thread).filter(|entry| **entry as u32 == thread);
    entry.map_or(0, |entry| (core::mem::take(entry) >> 32) as u32)
}
