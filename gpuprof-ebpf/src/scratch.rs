//! Working space for an event, its stack walk or a copy, which are too large for an eBPF stack.
//!
//! A walk can be interrupted or preempted by another on its CPU, so each CPU has a pool.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use gpuprof_common::{
    events::{Call, Contents, NewStack},
    python::{Interpreter, Memory, Walker},
};

use crate::{
    memory::UserMemory,
    snapshot::{Copies, MemorySnapshot},
    verifier::atomic_add,
};

const SLOTS: u32 = 8;

#[repr(C)]
pub struct Scratch {
    claims: u64,
    /// Makes ids differ between processes, and between the agent's cache epochs.
    pub salt: u64,
    /// How many of the stack's frames are real ones.
    pub real_frames: u64,
    /// When work on the event began.
    pub started: u64,
    /// The largest event that starts with a `StackEvent`, so it has room for any.
    pub event: Call,
    pub python: Interpreter,
    pub walker: Walker,
    pub fingerprint: StackFingerprint,
    pub snapshot: MemorySnapshot,
    pub space: Space,
}

/// The progress of hashing a chain of frames.
#[repr(C)]
pub struct StackFingerprint {
    /// The next frame to hash.
    pub frame: u64,
    /// Zero if the chain could not be followed.
    pub hash: u64,
    /// The lowest address of any frame so far.
    pub lowest: u64,
}

/// A map's value may have 32 KiB, which is too little for all three.
#[repr(C)]
pub union Space {
    stack: NewStack,
    contents: Contents,
    copies: Copies,
}

impl Space {
    #[inline(always)]
    pub fn stack(&mut self) -> &mut NewStack {
        // SAFETY: each member is valid with any bytes.
        unsafe { &mut self.stack }
    }

    #[inline(always)]
    pub fn contents(&mut self) -> &mut Contents {
        // SAFETY: as above.
        unsafe { &mut self.contents }
    }

    #[inline(always)]
    pub fn copies(&mut self) -> &mut Copies {
        // SAFETY: as above.
        unsafe { &mut self.copies }
    }
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(SLOTS, 0);

/// The slot's contents. Only the holder of its [`SlotGuard`] may use them.
#[inline(always)]
pub fn scratch(slot: u32) -> Option<&'static mut Scratch> {
    // SAFETY: the map outlives the program, and the guard keeps other walks out.
    SCRATCH.get_ptr_mut(slot).map(|scratch| unsafe { &mut *scratch })
}

/// The sole use of one slot, until dropped.
pub struct SlotGuard {
    pub slot: u32,
    claims: *mut u64,
}

impl SlotGuard {
    #[inline(always)]
    pub fn any() -> Option<Self> {
        for slot in 0..SLOTS {
            let scratch = SCRATCH.get_ptr_mut(slot)?;
            // Linux 5.10 has no atomic that returns a value. Adding and then looking is enough:
            // two that race may both give up, but cannot both see 1.
            // SAFETY: the pointer is to a map value.
            unsafe {
                let guard = Self { slot, claims: &raw mut (*scratch).claims };
                atomic_add(guard.claims, 1);
                if guard.claims.read_volatile() == 1 {
                    return Some(guard);
                }
            }
        }
        None
    }
}

impl Drop for SlotGuard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the pointer is to a map value.
        unsafe { atomic_add(self.claims, -1) };
    }
}

/// Tries to bring these bytes into the slot's snapshot. Returns zero if it cannot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn fill_snapshot(slot: u32, address: u64, length: u64) -> u32 {
    let Some(scratch) = scratch(slot) else { return 0 };
    scratch.snapshot.fill(scratch.space.copies(), address, length).into()
}

/// The word at `address`, by way of the slot's snapshot. Zero if it cannot be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn snapshot_word(slot: u32, address: u64) -> u64 {
    let Some(scratch) = scratch(slot) else { return 0 };
    if scratch.snapshot.find(address, 8).is_none() {
        fill_snapshot(slot, address, 8);
    }
    match scratch.snapshot.find(address, 8) {
        Some(position) => scratch.space.copies().word(position, 0),
        None => UserMemory.word(address).unwrap_or(0),
    }
}
