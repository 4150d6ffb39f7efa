//! x86-64.

use gpuprof_common::events::Registers;

use super::saved::saved;

pub const SYS_MMAP: u32 = 9;
pub const SYS_IOCTL: u32 = 16;
pub const SYS_FUTEX: u32 = 202;

const RSI: usize = 13;
pub const BP: usize = 4;
pub const RESULT: usize = 10;
pub const SYSCALL: usize = 15;
pub const IP: usize = 16;
pub const SP: usize = 19;
pub const LINK: Option<usize> = None;
/// `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`.
pub const ARGUMENTS: [usize; 6] = [14, RSI, 12, 11, 9, 8];
/// `r10` replaces `rcx`.
pub const SYSTEM_ARGUMENTS: [usize; 6] = [14, RSI, 12, 7, 9, 8];

/// What a call puts on the stack.
pub const CALL_BYTES: u64 = 8;
/// How far past a thread's pointer the kernel's `task_thread_pointer` points.
pub const POINTER_BIAS: u64 = 0;

/// Reads a `pt_regs`, in pieces that are small enough for an eBPF stack.
#[inline(always)]
pub fn registers_at(address: u64) -> Option<Registers> {
    let [second, first, syscall, ip, _, _, sp]: [u64; 7] = saved(address, RSI)?;
    let bp = saved(address, BP)?;
    Some(Registers { ip, sp, bp, link: 0, syscall: syscall as i64, arguments: [first, second] })
}

/// The first two arguments of a system call that is starting, in one read.
#[inline(always)]
pub fn first_arguments(registers: u64) -> Option<[u64; 2]> {
    saved(registers, RSI).map(|[second, first]: [u64; 2]| [first, second])
}
