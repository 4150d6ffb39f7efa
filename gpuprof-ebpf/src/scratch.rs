//! Working space for an event, its stack walk or a copy, which are too large for an eBPF stack.
//!
//! A walk can be interrupted or preempted by another on its CPU, so each CPU has a pool.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use gpuprof_common::{
    events::{Call, Contents, NewStack},
    python::{Interpreter, Walker},
};

use crate::{
    mirror::{Copies, MemorySnapshot},
    skim::StackFingerprint,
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
    /// The largest of those that start with a point.
    pub event: Call,
    pub python: Interpreter,
    pub walker: Walker,
    pub skim: StackFingerprint,
    pub mirror: MemorySnapshot,
    pub space: Space,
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

/// The slot's contents. Only the holder of its [`Claim`] may use them.
#[inline(always)]
pub fn scratch(slot: u32) -> Option<&'static mut Scratch> {
    // SAFETY: the map outlives the program, and the claim keeps other walks out.
    SCRATCH.get_ptr_mut(slot).map(|scratch| unsafe { &mut *scratch })
}

/// The sole use of one slot, until dropped.
pub struct Claim {
    pub slot: u32,
    claims: *mut u64,
}

impl Claim {
    #[inline(always)]
    pub fn any() -> Option<Self> {
        for slot in 0..SLOTS {
            let scratch = SCRATCH.get_ptr_mut(slot)?;
            // Linux 5.10 has no atomic that returns a value. Adding and then looking is enough:
            // two rivals may both step back, but cannot both see 1.
            // SAFETY: the pointer is to a map value.
            unsafe {
                let claim = Self { slot, claims: &raw mut (*scratch).claims };
                atomic_add(claim.claims, 1);
                if claim.claims.read_volatile() == 1 {
                    return Some(claim);
                }
            }
        }
        None
    }
}

impl Drop for Claim {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the pointer is to a map value.
        unsafe { atomic_add(self.claims, -1) };
    }
}

/// Adds to a counter, in the one atomic form that Linux 5.10 knows.
///
/// # Safety
///
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn atomic_add(counter: *mut u64, amount: i64) {
    // SAFETY: as the caller promised.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter, in(reg) amount) };
}
