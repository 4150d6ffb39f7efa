//! CPU samples.

use aya_ebpf::{macros::perf_event, programs::PerfEventContext};
use gpuprof_common::events::kind;

use super::send_point;
use crate::{kernel::Task, targets::Watched};

#[perf_event]
fn on_timer(context: PerfEventContext) -> u32 {
    if let Some(thread) = Watched::current()
        && !Task::current().is_exiting()
    {
        // SAFETY: the kernel passes a valid context.
        let (ip, sp) = unsafe { ((*context.ctx).regs.rip, (*context.ctx).regs.rsp) };
        send_point(kind::SAMPLE, thread, ip, sp);
    }
    0
}
