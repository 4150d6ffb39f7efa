//! NVIDIA ioctls, and libraries being loaded.

use core::mem::offset_of;

use aya_ebpf::{bindings::pt_regs, macros::raw_tracepoint, programs::RawTracePointContext};
use bytemuck::Zeroable;
use gpuprof_common::events::{Ioctl, Mapped, kind};

use super::send_with_stacks;
use crate::{
    kernel::{self, Task},
    native, ring,
    targets::{Watched, header},
};

const SYS_MMAP: u64 = 9;
const SYS_IOCTL: u64 = 16;
const PROT_EXEC: u64 = 0x4;
const MAP_ANONYMOUS: u64 = 0x20;

/// Reads a register of the user's, saved at `$registers`.
macro_rules! register {
    ($registers:expr, $name:ident) => {
        kernel::read::<u64>($registers, offset_of!(pt_regs, $name) as u32)
    };
}

#[raw_tracepoint(tracepoint = "sys_enter")]
fn on_sys_enter(context: RawTracePointContext) -> i32 {
    if context.arg::<u64>(1) == SYS_IOCTL {
        native::learn_where_registers_are(context.arg(0));
        ioctl_started(context.arg(0));
    }
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn on_sys_exit(context: RawTracePointContext) -> i32 {
    let Some(thread) = Watched::current() else { return 0 };
    let (registers, result) = (context.arg(0), context.arg::<i64>(1));
    match register!(registers, orig_rax) {
        Some(SYS_IOCTL) => ioctl_ended(thread, registers),
        Some(SYS_MMAP) if result > 0 => mapped(thread, registers, result as u64),
        _ => None,
    };
    0
}

/// Reads the name of an ioctl's file, and fails unless that may be one of NVIDIA's.
///
/// Going by the name works in containers, where folders and device numbers vary.
#[inline(always)]
fn read_nvidia_file(registers: u64, name: &mut [u8; 24]) -> Option<()> {
    Task::current().file(register!(registers, rdi)? as u32)?.read_name(name)?;
    matches!(name, [b'n', b'v', b'i', b'd', b'i', b'a', ..]).then_some(())
}

#[inline(always)]
fn ioctl_started(registers: u64) -> Option<()> {
    let thread = Watched::current()?;
    let mut event = Ioctl::zeroed();
    read_nvidia_file(registers, &mut event.file)?;
    event.point.registers = native::registers_at(registers)?;
    send_with_stacks(kind::IOCTL, thread, None, &mut event, |event| &mut event.point);
    Some(())
}

#[inline(always)]
fn ioctl_ended(thread: Watched, registers: u64) -> Option<()> {
    read_nvidia_file(registers, &mut [0; _])?;
    ring::send(&header(kind::IOCTL_DONE, thread.ids));
    Some(())
}

#[inline(always)]
fn mapped(thread: Watched, registers: u64, start: u64) -> Option<()> {
    if register!(registers, rdx)? & PROT_EXEC == 0
        || register!(registers, r10)? & MAP_ANONYMOUS != 0
    {
        return None;
    }
    let file = Task::current().file(register!(registers, r8)? as u32)?;
    let mut event = Mapped::zeroed();
    event.header = header(kind::MAPPED, thread.ids);
    event.start = start;
    event.length = register!(registers, rsi)?;
    event.offset = register!(registers, r9)?;
    event.inode = file.inode()?;
    file.read_name(&mut event.file)?;
    ring::send_urgent(&event);
    Some(())
}
