//! arm64.

use gpuprof_common::{events::Registers, maps::ARM64_ROBUST_LIST};

use super::saved::saved;

pub const SYS_MMAP: u32 = 222;
pub const SYS_IOCTL: u32 = 29;
pub const SYS_FUTEX: u32 = 98;

pub const RESULT: usize = 0;
pub const BP: usize = 29;
pub const LINK: Option<usize> = Some(30);
pub const SP: usize = 31;
pub const IP: usize = 32;
/// Only its lower half.
pub const SYSCALL: usize = 35;
pub const ARGUMENTS: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
/// The result replaces `x0`, so the kernel keeps a copy.
pub const SYSTEM_ARGUMENTS: [usize; 6] = [34, 1, 2, 3, 4, 5];

/// What a call puts on the stack.
pub const CALL_BYTES: u64 = 0;
/// How far past a thread's pointer the kernel's `task_thread_pointer` points.
pub const POINTER_BIAS: u64 = ARM64_ROBUST_LIST;

/// Reads a `pt_regs`, in pieces that are small enough for an eBPF stack.
#[inline(always)]
pub fn registers_at(address: u64) -> Option<Registers> {
    let [bp, link, sp, ip, _, first, syscall]: [u64; 7] = saved(address, BP)?;
    let syscall = (syscall as i32).into();
    let arguments = [first, saved(address, 1)?];
    Some(Registers { ip, sp, bp, link, syscall, arguments })
}

/// The first two arguments of a system call that is starting, in one read.
#[inline(always)]
pub fn first_arguments(registers: u64) -> Option<[u64; 2]> {
    saved(registers, 0)
}
