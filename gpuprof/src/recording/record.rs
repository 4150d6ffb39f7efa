//! One entry of a recording.

use super::{
    Allocation, Checkpoint, Context, Curve, Device, DeviceReading, Free, Hole, Loss, Note,
    Operation, Pause, Process, ProcessReading, Segment, Source, StepMarks, Sum, TensorFailure,
    TensorGroup, TensorTotals, Thread, Topic, Wait, WithSite,
};

/// One entry of a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// Starts a part of the file that can be read alone.
    Segment(Segment),
    /// A process started, changed or ended.
    Process(Process),
    /// A thread started, changed or ended.
    Thread(Thread),
    /// A GPU was found, or more is known of it.
    Device(Device),
    /// Something is missing from the recording.
    Note(Note),
    /// A CUDA context was created or destroyed.
    Context(WithSite<Context>),
    /// An excerpt of one of the job's files.
    Source(Source),
    /// Frequent events of one kind, added up.
    Sum(Sum),
    /// One long wait.
    Wait(Wait),
    /// A long time between two launches of one thread.
    Pause(Pause),
    /// The driver allocated memory.
    Allocation(WithSite<Allocation>),
    /// The driver freed memory.
    Free(Free),
    /// The live tensors of one stack have changed.
    TensorGroup(WithSite<TensorGroup>),
    /// The totals of PyTorch's allocator over a period, which the groups before it belong to.
    TensorTotals(TensorTotals),
    /// PyTorch's allocator ran out of memory.
    TensorFailure(WithSite<TensorFailure>),
    /// Moments that may begin a step.
    StepMarks(StepMarks),
    /// A kernel, a copy or a memset, timed on the GPU.
    Operation(WithSite<Operation>),
    /// A time in which operations may be missing.
    Hole(Hole),
    /// NVML's figures for a GPU.
    DeviceReading(DeviceReading),
    /// NVML's figures for one process on a GPU.
    ProcessReading(ProcessReading),
    /// Events were lost or damaged.
    Loss(Loss),
    /// GPU memory over the whole run.
    Curve(Curve),
    /// The recording is complete up to this time.
    Checkpoint(Checkpoint),
}

impl Record {
    /// A [`Note`] with this topic and text.
    pub fn note(topic: Topic, text: String) -> Self {
        Self::Note(Note { topic: topic.into(), text })
    }
}
