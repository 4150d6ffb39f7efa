//! Time off the CPU.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gpuprof_common::events::kind;

use super::send_point;
use crate::{
    kernel::Task,
    ring,
    targets::{Watched, header},
};

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> i32 {
    let preempted = context.arg::<u64>(0) != 0;
    let (leaving, arriving) = (Task(context.arg(1)), Task(context.arg(2)));

    // The leaving task is still the current one, so its memory can be read.
    if let Some(thread) = Watched::current()
        && !leaving.is_exiting()
    {
        let kind = if preempted || leaving.is_runnable() { kind::PREEMPTED } else { kind::BLOCKED };
        send_point(kind, thread, 0, 0);
    }
    if let Some(thread) = arriving.ids().and_then(Watched::with_ids)
        && !arriving.is_exiting()
    {
        ring::send(&header(kind::RESUMED, thread.ids));
    }
    0
}
