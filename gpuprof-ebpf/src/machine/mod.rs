//! What differs between processors. Registers are known by their word in the kernel's `pt_regs`.

#[cfg_attr(feature = "arm64", path = "arm64.rs")]
#[cfg_attr(not(feature = "arm64"), path = "x86_64.rs")]
mod processor;
mod saved;

use core::ffi::c_void;

pub use processor::*;
pub use saved::saved;

/// The registers that a uprobe is given.
#[derive(Clone, Copy)]
pub struct ProbeRegisters(*const u64);

impl ProbeRegisters {
    /// # Safety
    ///
    /// `context` must be that of the running uprobe.
    #[inline(always)]
    pub unsafe fn new(context: *mut c_void) -> Self {
        Self(context.cast())
    }

    #[inline(always)]
    pub fn get(self, register: usize) -> u64 {
        // SAFETY: as `new` was promised. Volatile, since the verifier refuses a computed offset.
        unsafe { self.0.add(register).read_volatile() }
    }

    /// One of the first six arguments, or else zero.
    #[inline(always)]
    pub fn argument(self, position: u32) -> u64 {
        let mut chosen = 0;
        for (index, register) in (0..6).zip(ARGUMENTS) {
            let value = self.get(register);
            if index == position {
                chosen = value;
            }
        }
        chosen
    }
}

/// A system call's argument. Only the later ones are still there when it has ended.
#[inline(always)]
pub fn system_argument(registers: u64, position: usize) -> Option<u64> {
    saved(registers, SYSTEM_ARGUMENTS[position])
}
