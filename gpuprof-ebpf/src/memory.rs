//! Reads the memory of the running thread, and of the kernel.

use aya_ebpf::helpers::{bpf_probe_read_kernel, bpf_probe_read_user_buf};
use gpuprof_common::python::Memory;

pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: the helper survives bad addresses.
        unsafe { bpf_probe_read_user_buf(address as *const u8, into) }.ok()
    }
}

#[inline(always)]
pub fn read_kernel<T>(base: u64, offset: u32) -> Option<T> {
    // SAFETY: the helper survives bad addresses, and callers ask only for integers and arrays.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const T) }.ok()
}
