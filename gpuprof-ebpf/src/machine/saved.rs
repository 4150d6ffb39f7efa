use crate::memory::read_kernel;

/// Reads from this register on, in the `pt_regs` at an address.
#[inline(always)]
pub fn saved<T>(registers: u64, register: usize) -> Option<T> {
    read_kernel(registers, 8 * register as u32)
}
