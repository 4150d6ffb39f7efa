//! What a recording is made of, and how to write one.
//!
//! Times are nanoseconds since the recording began. Records name processes and threads by keys,
//! which an earlier [`Process`] or [`Thread`] defines.
//!
//! ```
//! use gpuprof::{Recording, View, records::*};
//!
//! let frame = Frame { file: "train.py".into(), line: 7, ..Frame::named(FrameKind::Python, "load") };
//! let stack = Stack::default().push(frame);
//! let site = Site { thread: 1, stack, activity: Activity::WaitingForDisk };
//! let written = [
//!     Record::Segment(Segment::default()),
//!     Record::Process(Process { key: 1, pid: 41, ..Process::default() }),
//!     Record::Thread(Thread { key: 1, process: 1, tid: 41, ..Thread::default() }),
//!     Record::Wait(Wait { site, start: 0, end: Some(SECOND) }),
//!     Record::Checkpoint(Checkpoint { time: SECOND, is_last: true, ..Checkpoint::default() }),
//! ];
//! let file = tempfile::NamedTempFile::new()?;
//! let mut writer = Writer::new(file.as_file())?;
//! written.iter().try_for_each(|record| writer.write(record))?;
//!
//! let recording = Recording::open(file.path())?;
//! assert_eq!(recording.records().collect::<Result<Vec<_>, _>>()?, written);
//! assert_eq!(recording.profile()?.stacks(View::Wall)[0].weight, SECOND);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::recording::{
    Activity, Allocation, Checkpoint, Context, Cost, Curve, Detail, Device, DeviceAccess,
    DeviceReading, Dimensions, Direction, Frame, FrameKind, Free, Gap, Hole, HostMemory, Instance,
    Launcher, Loss, LossCause, MILLISECOND, MarkKind, MemoryKind, Metric, Note, Operation, Pause,
    PowerLimit, Process, ProcessReading, Rank, Record, Role, SECOND, SUM_PERIOD, Segment, Site,
    Source, Stack, StepMark, StepMarks, Sum, TensorFailure, TensorGroup, TensorTotals, Thread,
    Topic, Visibility, Wait, WithSite, Writer,
};
