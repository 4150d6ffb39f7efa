//! Time off the CPU.

use aya_ebpf::{EbpfContext, macros::raw_tracepoint, programs::RawTracePointContext};
use bytemuck::Zeroable;
use gpuprof_common::events::{Point, flag, kind};

use super::send_with_stacks;
use crate::{
    kernel::Task,
    native, ring,
    targets::{Watched, header},
};

const TASK_UNINTERRUPTIBLE: u32 = 2;

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> i32 {
    let preempted = context.arg::<u64>(0) != 0;
    let (leaving, arriving) = (Task(context.arg(1)), Task(context.arg(2)));

    // The leaving task is still the current one, so its memory can be read.
    if let Some(thread) = Watched::current()
        && !leaving.is_exiting()
        && let Some(registers) = native::registers()
    {
        let state = if preempted { 0 } else { leaving.state() };
        let kind = if state == 0 { kind::PREEMPTED } else { kind::BLOCKED };
        let flags = if state & TASK_UNINTERRUPTIBLE == 0 { 0 } else { flag::UNINTERRUPTIBLE };
        let mut point =
            Point { registers, flags, cpu_clock: leaving.cpu_clock(), ..Zeroable::zeroed() };
        send_with_stacks(kind, thread, Some(context.as_ptr()), &mut point, |point| point);
    }
    send_about(kind::RESUMED, arriving);
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn on_wakeup(context: RawTracePointContext) -> i32 {
    send_about(kind::WOKEN, Task(context.arg(0)));
    0
}

#[inline(always)]
fn send_about(kind: u32, task: Task) {
    if let Some(thread) = task.ids().and_then(Watched::with_ids)
        && !task.is_exiting()
    {
        ring::send(&header(kind, thread.ids));
    }
}
