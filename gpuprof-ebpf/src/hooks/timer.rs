//! CPU samples.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use gpuprof_common::{
    events::{StackEvent, kind},
    thinning::BlockPosition,
};

use crate::{
    kernel::{Task, now},
    native_stack,
    pending::PendingEvent,
    ring::Priority,
    targets::TracedThread,
};

#[perf_event]
fn on_timer(context: PerfEventContext) -> u32 {
    if let Some(thread) = TracedThread::current()
        && !Task::current().is_exiting()
        && let Some(registers) = native_stack::registers()
        && let Some(mut event) =
            PendingEvent::new(kind::SAMPLE, thread, now(), BlockPosition::default())
    {
        event.stack_event().registers = registers;
        event.add_stacks(Some(context.as_ptr()));
        event.send::<StackEvent>(Priority::Routine);
    }
    0
}
