//! The stage that follows PyTorch's hooks: its tensors, its ranges, and the marks of its steps.

mod marks;
mod range_names;
mod ranges;
mod tensors;
mod tracker;

pub use tracker::{HookEvent, PyTorch, note_missing};
