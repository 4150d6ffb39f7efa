//! Tells which thread runs Python's garbage collector.
//!
//! The interpreter only says that some thread does. That is usually the holder of the GIL, but a
//! finalizer may hand the GIL on in the middle of a collection. So the holder is believed only once
//! it has been seen, in the same turn, at a moment when no other thread could be in the collector.
//!
//! So there is no mark on a young collection just after a switch, or after a finalizer has let another
//! thread run. Nor is there one on 3.6, whose flag is private, on free-threaded builds, which have no
//! GIL, or in subinterpreters from 3.9.

use gpuprof_common::python::GcState;

/// What one thread has seen of the collector.
#[derive(Default)]
pub struct GcTracker {
    /// A turn with the GIL in which any collection is this thread's own.
    own_turn: Option<u64>,
}

impl GcTracker {
    /// Call with each of the thread's sightings, in order.
    pub fn runs_collector(&mut self, state: GcState) -> bool {
        let Some(turn) = state.turn() else { return false };
        if !state.is_collecting() || state.is_marking() {
            self.own_turn = Some(turn);
        }
        state.is_collecting() && self.own_turn == Some(turn)
    }
}
