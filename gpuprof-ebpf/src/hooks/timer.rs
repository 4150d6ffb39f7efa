//! CPU samples.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use gpuprof_common::{
    events::{Point, kind},
    thinning::Pick,
};

use super::Draft;
use crate::{
    kernel::{Task, now},
    native,
    ring::Priority,
    targets::Watched,
};

#[perf_event]
fn on_timer(context: PerfEventContext) -> u32 {
    if let Some(thread) = Watched::current()
        && !Task::current().is_exiting()
        && let Some(registers) = native::registers()
        && let Some(mut draft) = Draft::new(kind::SAMPLE, thread, now(), Pick::default())
    {
        draft.point().registers = registers;
        draft.add_stacks(Some(context.as_ptr()));
        draft.send::<Point>(Priority::Routine);
    }
    0
}
