//! The moments that may divide a job into steps. A tag here is part of the format.

use prost::{Enumeration, Message};

const MICROSECOND: u64 = 1000;
/// Keeps a record far below what the reader accepts.
const MAX_MARKS: usize = 10_000;

/// What happened at a [`StepMark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum MarkKind {
    /// Some of the thread's marks before this one may be missing.
    Lost = 0,
    /// An optimizer's step began, outside any other.
    Optimizer = 1,
    /// The thread asked for a backward pass.
    Backward = 2,
    /// A data loader gave a batch.
    Batch = 3,
    /// A data loader had no more batches.
    EndOfBatches = 4,
    /// A CUDA graph was replayed.
    Replay = 5,
    /// A trace's `ProfilerStep` began.
    ProfilerStep = 6,
    /// One ended, and no other began.
    EndOfProfilerSteps = 7,
}

/// One moment of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepMark {
    /// When it was. A record keeps this to the microsecond.
    pub time: u64,
    /// What happened.
    pub kind: MarkKind,
    /// Tells apart the places from which marks of one kind come, or for a replay the graphs.
    pub source: u32,
}

/// Some of a thread's marks, in order.
#[derive(Clone, PartialEq, Message)]
pub struct StepMarks {
    /// A [`Thread::key`](super::Thread::key).
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// The microseconds from each mark's predecessor, or from time zero.
    #[prost(uint64, repeated, tag = "2")]
    gaps: Vec<u64>,
    #[prost(int32, repeated, tag = "3")]
    kinds: Vec<i32>,
    #[prost(uint32, repeated, tag = "4")]
    sources: Vec<u32>,
}

impl StepMarks {
    /// The records for these marks, which must be in order.
    pub fn pack(thread: u32, marks: &[StepMark]) -> impl Iterator<Item = Self> {
        marks.chunks(MAX_MARKS).map(move |marks| {
            let mut packed = Self { thread, ..Self::default() };
            let mut latest = 0;
            for mark in marks {
                let gap = (mark.time / MICROSECOND).saturating_sub(latest);
                latest += gap;
                packed.gaps.push(gap);
                packed.kinds.push(mark.kind.into());
                packed.sources.push(mark.source);
            }
            packed
        })
    }

    /// Without those of kinds that a later gpuprof added.
    pub fn marks(&self) -> impl Iterator<Item = StepMark> {
        let mut time = 0u64;
        let columns = self.gaps.iter().zip(&self.kinds).zip(&self.sources);
        columns.filter_map(move |((&gap, &kind), &source)| {
            time = time.saturating_add(gap.saturating_mul(MICROSECOND));
            Some(StepMark { time, kind: kind.try_into().ok()?, source })
        })
    }

    /// The memory that its lists take.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.gaps) + size_of_val(&*self.kinds) + size_of_val(&*self.sources)
    }
}
