//! What a recording holds, and its file. `docs/reference.md#recordings` describes the bytes.
//!
//! A recording is a sequence of [`Record`]s, of four sorts:
//!
//! - Names: processes, threads, devices, contexts and notes. A later record with the same key
//!   replaces an earlier one.
//! - Sums: like events of one 100 ms period. A call's function, kernel and error end its stack.
//! - Timed events: long waits, pauses, allocations, frees, GPU operations, holes and the marks
//!   of steps. A wait that is still going on at a checkpoint is written open, and again when it ends.
//! - Counters: NVML's readings, losses, tensors, memory curves and checkpoints.
//!
//! A [`Segment`] starts at the start of a frame of the file. It numbers its texts and stacks afresh,
//! and repeats the living processes, threads with their last launches, contexts, allocations,
//! tensors, devices, notes, open waits and holes, and the source that its stacks name.

mod cuda;
mod curve;
mod curve_builder;
mod decoder;
mod devices;
mod events;
mod facts;
mod format;
mod metadata;
mod metric;
mod omission;
mod operations;
mod preamble;
mod process;
mod provenance;
mod rank;
mod reader;
mod readings;
mod record;
mod site;
mod stack;
mod step_marks;
mod tensor_builder;
mod tensors;
#[cfg(test)]
mod tests;
mod time;
mod visibility;
mod wire;
mod writer;

pub use cuda::{Allocation, Context, Detail, Dimensions, Direction, Free, HostMemory, MemoryKind};
pub use curve::Curve;
pub use curve_builder::Curves;
pub use devices::{COMPUTE_MODES, Device, Gap, Instance, PowerLimit};
pub use events::{Pause, Sum, Wait};
pub use facts::ProcessFacts;
pub use format::header;
pub use metadata::{Checkpoint, Cost, Loss, LossCause, Note, Segment, Topic};
pub use metric::Metric;
pub use omission::OmittedSpan;
pub use operations::{Hole, Operation};
pub use preamble::SegmentPreamble;
pub use process::{Process, Source, Thread};
pub use provenance::{DataKind, Origin, Provenance};
pub use rank::{Launcher, Rank};
pub use reader::{ReadError, is_recording, read, read_ends, read_one_of_many};
pub use readings::{DeviceReading, ProcessReading, Role, THROTTLE_REASONS};
pub use record::Record;
pub use site::{Activity, Site, WithSite};
pub use stack::{Collectives, Frame, FrameKind, Interner, Stack, prefetch};
pub use step_marks::{MarkKind, StepMark, StepMarks};
pub use tensor_builder::{PoolState, TensorBuilder, TensorEvent};
pub use tensors::{TensorFailure, TensorGroup, TensorTotals};
pub use time::{LONG_PAUSE, LONG_WAIT, MILLISECOND, SECOND, SUM_PERIOD};
pub use visibility::{DeviceAccess, Visibility};
pub use writer::Writer;
