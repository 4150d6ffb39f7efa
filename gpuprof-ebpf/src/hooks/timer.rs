//! CPU samples.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use bytemuck::Zeroable;
use gpuprof_common::events::{Point, kind};

use super::send_with_stacks;
use crate::{kernel::Task, native, targets::Watched};

#[perf_event]
fn on_timer(context: PerfEventContext) -> u32 {
    if let Some(thread) = Watched::current()
        && !Task::current().is_exiting()
        && let Some(registers) = native::registers()
    {
        let mut point = Point { registers, ..Zeroable::zeroed() };
        send_with_stacks(kind::SAMPLE, thread, Some(context.as_ptr()), &mut point, |point| point);
    }
    0
}
