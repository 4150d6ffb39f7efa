//! One thread's marks of steps. Which of them are steps is settled when they are read.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tracker::HookEvent;
use crate::{
    capture::sink::RecordBuffer,
    recording::{MarkKind, Record, Stack, StepMark, StepMarks},
};

const MAX_LOADERS: usize = 256;

pub struct ThreadMarks {
    thread: u32,
    pending: Vec<StepMark>,
    /// When a loader last gave it a batch, unless that loader has ended since.
    last_batch: Option<u64>,
    /// By the stack that asks for batches: the id of the one at which that usually ends, and whether
    /// it has ended there twice in a row.
    usual_ends: FxHashMap<Stack, (u64, bool)>,
}

impl ThreadMarks {
    pub fn new(thread: u32) -> Self {
        Self { thread, pending: Vec::new(), last_batch: None, usual_ends: FxHashMap::default() }
    }

    pub fn add(&mut self, kind: MarkKind, source: impl Hash, time: u64) {
        self.pending.push(StepMark { time, kind, source: FxBuildHasher.hash_one(source) as u32 });
    }

    /// A loader has returned a batch, or raised `StopIteration`.
    ///
    /// The hook does not say which. But an exception leaves a `with` block at another instruction.
    pub fn fetch_ended(&mut self, opener: &Stack, event: &HookEvent<'_>) {
        if self.usual_ends.len() > MAX_LOADERS {
            self.usual_ends.clear();
        }
        let (usual, is_settled) = self.usual_ends.entry(opener.clone()).or_default();
        if *usual != event.stack_id && std::mem::take(is_settled) {
            self.last_batch = None;
            return self.add(MarkKind::EndOfBatches, (), event.time);
        }
        *is_settled = std::mem::replace(usual, event.stack_id) == event.stack_id;
        // With no work between them, two batches are for one step, as with `zip`.
        let last_batch = self.last_batch.replace(event.time);
        if last_batch.zip(event.last_driver_call).is_none_or(|(batch, call)| call > batch) {
            self.add(MarkKind::Batch, (), event.time);
        }
    }

    pub fn flush(&mut self, sink: &mut RecordBuffer) {
        StepMarks::pack(self.thread, &self.pending)
            .for_each(|marks| sink.push(Record::StepMarks(marks)));
        self.pending.clear();
    }
}
