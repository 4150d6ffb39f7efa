//! Calls into libcuda. The agent tells the functions apart by instruction pointer.

use aya_ebpf::{
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use gpuprof_common::events::{NO_STACK, Point, kind};

use super::send_point;
use crate::{
    ring,
    targets::{Watched, header},
};

#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    if let Some(thread) = Watched::current() {
        // SAFETY: the kernel passes valid registers.
        let (ip, sp) = unsafe { ((*context.regs).rip, (*context.regs).rsp) };
        send_point(kind::CALL, thread, ip, sp);
    }
    0
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    if let Some(thread) = Watched::current() {
        // SAFETY: the kernel passes valid registers.
        let (ip, sp) = unsafe { ((*context.regs).rip, (*context.regs).rsp) };
        ring::send(&Point { header: header(kind::RETURN, thread.ids), stack: NO_STACK, ip, sp });
    }
    0
}
