//! Tells which thread runs Python's garbage collector.
//!
//! The interpreter only says that some thread does. That is usually the holder of the GIL, but a
//! finalizer may hand the GIL on in the middle of a collection. So the holder is believed only once
//! it has been seen, in the same turn, at a moment when no other thread could be in the collector.

use gpuprof_common::python::Sighting;

use super::{job::Job, timeline::ResolvedSample};
use crate::{
    native::Task,
    recording::{Frame, FrameKind},
};

/// What one thread has seen of the collector.
#[derive(Default)]
pub struct GcTracker {
    /// A turn with the GIL in which any collection is this thread's own.
    own_turn: Option<u64>,
}

impl GcTracker {
    fn runs_collector(&mut self, sighting: Sighting) -> bool {
        let Some(turn) = sighting.turn() else { return false };
        if !sighting.is_collecting() || sighting.is_marking() {
            self.own_turn = Some(turn);
        }
        sighting.is_collecting() && self.own_turn == Some(turn)
    }
}

impl Job {
    /// Call with each of a thread's sightings, in order. Returns whether it runs the collector.
    pub(super) fn runs_collector(&mut self, task: Task, sighting: Sighting) -> bool {
        let thread = self.processes.get_mut(&task.pid).and_then(|it| it.threads.get_mut(&task.tid));
        thread.is_some_and(|thread| thread.witness.runs_collector(sighting))
    }
}

impl ResolvedSample {
    pub(super) fn mark_as_collection(&mut self) {
        let mark = Frame::named(FrameKind::Collector, "garbage collection");
        self.full.stack = self.full.stack.push(mark);
    }
}
