//! Walks a CPython thread's frames through any [`Memory`], driven by a table of offsets.

pub mod collector;
mod layout;
mod memory;
mod walker;

pub use collector::{Collector, GcState};
pub use layout::{ABSENT, FrameLayout, Interpreter};
pub use memory::Memory;
pub use walker::{CodeFields, RawFrame, Step, Walker};
