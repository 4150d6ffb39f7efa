//! Calls into libcuda. The agent tells the functions apart by instruction pointer.

use aya_ebpf::{
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use bytemuck::Zeroable;
use gpuprof_common::events::{Point, Registers, Return, kind};

use super::send_with_stacks;
use crate::{
    ring,
    targets::{Watched, header},
};

#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    if let Some(thread) = Watched::current() {
        // SAFETY: the kernel passes valid registers.
        let saved = unsafe { &*context.regs };
        let (ip, sp, bp, arguments) = (saved.rip, saved.rsp, saved.rbp, [saved.rdi, saved.rsi]);
        let registers = Registers { ip, sp, bp, syscall: -1, arguments };
        let mut point = Point { registers, ..Zeroable::zeroed() };
        send_with_stacks(kind::CALL, thread, None, &mut point, |point| point);
    }
    0
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    if let Some(thread) = Watched::current() {
        // SAFETY: the kernel passes valid registers.
        let sp = unsafe { (*context.regs).rsp };
        ring::send(&Return { header: header(kind::RETURN, thread.ids), sp });
    }
    0
}
