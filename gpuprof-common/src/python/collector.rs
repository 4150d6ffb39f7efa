//! Reads what the garbage collector is doing, and who may be running it.

use bytemuck::{Pod, Zeroable};

use super::memory::Memory;

/// `last_holder` in `_gil_runtime_state`.
pub const GIL_HOLDER: u64 = 8;
/// Its `switch_number`, which counts the changes of holder.
pub const GIL_SWITCHES: u64 = 24;
/// `_gc_prev` in `PyGC_Head`.
pub const OBJECT_FLAGS: u64 = 8;
/// The bit there that an object has while the collector looks for references to it.
pub const BEING_COLLECTED: u64 = 2;

/// The addresses of the main interpreter's collector. All zero where it cannot be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Collector {
    /// Its `collecting` flag.
    pub collecting: u64,
    /// The link to the first object of its oldest generation, or zero.
    pub oldest_objects: u64,
    /// The interpreter's GIL.
    pub gil: u64,
}

/// The collector's state, as read by the last holder of the GIL. Zero for any other thread.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct GcState(pub u64);

impl GcState {
    const COLLECTING: u64 = 1;
    const MARKING: u64 = 2;
    const TURN_SHIFT: u32 = 2;

    /// Identifies this hold of the GIL. It changes whenever another thread takes the GIL.
    pub fn turn(self) -> Option<u64> {
        Some(self.0 >> Self::TURN_SHIFT).filter(|&turn| turn != 0)
    }

    /// Whether some thread is in the collector.
    pub fn is_collecting(self) -> bool {
        self.0 & Self::COLLECTING != 0
    }

    /// Whether a full collection is at the stage that runs no finalizer, and so keeps the GIL.
    pub fn is_marking(self) -> bool {
        self.0 & Self::MARKING != 0
    }
}

impl Collector {
    /// `thread_id` is the offset of that field in a `PyThreadState`.
    #[inline(always)]
    pub(super) fn state(
        &self,
        thread_pointer: u64,
        thread_id: u8,
        memory: &impl Memory,
    ) -> Option<GcState> {
        let Self { collecting, oldest_objects, gil } = *self;
        if gil == 0 {
            return None;
        }
        let turn = memory.word(gil.wrapping_add(GIL_SWITCHES))?.wrapping_add(1);
        let mut bits = turn << GcState::TURN_SHIFT;
        if memory.word(collecting)? as u32 == 1 {
            bits |= GcState::COLLECTING;
            let first = memory.word(oldest_objects);
            let flags = first.and_then(|first| memory.word(first.wrapping_add(OBJECT_FLAGS)));
            if flags.unwrap_or(0) & BEING_COLLECTED != 0 {
                bits |= GcState::MARKING;
            }
        }
        // Last: if the GIL is still this thread's, no other has changed what was read above.
        let holder = memory.word(gil.wrapping_add(GIL_HOLDER))?;
        let owner = memory.word(holder.wrapping_add(thread_id.into()))?;
        (owner == thread_pointer).then_some(GcState(bits))
    }
}
