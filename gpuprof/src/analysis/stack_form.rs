//! Which of a stack's frames are shown.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    frameworks::{Ownership, model},
    recording::{Frame, FrameKind, Stack},
};

/// The terms in which stacks are shown. It changes no verdict, finding or figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackForm {
    /// Python's frames, and a trace's operators.
    #[default]
    Python,
    /// All that was recorded.
    Native,
    /// Ranges, modules and operators under the user's lines, without PyTorch's plumbing.
    Model,
}

impl StackForm {
    /// From `--native` and `--model`, which exclude each other.
    pub fn of_flags(native: bool, model: bool) -> Self {
        match (native, model) {
            (true, _) => Self::Native,
            (_, true) => Self::Model,
            _ => Self::Python,
        }
    }

    /// For a frame that a profile has kept, which has native ones only where they are wanted.
    pub fn shows(self, frame: &Frame, ownership: &Ownership) -> bool {
        match self {
            Self::Python => !frame.kind.is_of_model(),
            Self::Native => true,
            Self::Model => !model::is_plumbing(frame, ownership),
        }
    }

    /// [`Self::shows`] for millions of frames. Telling whose a Python frame is takes long.
    pub fn filter<'a>(self, ownership: &'a Ownership) -> impl FnMut(&'a Frame) -> bool {
        let mut known = FxHashMap::default();
        move |frame| match (self, frame.kind) {
            (Self::Model, FrameKind::Python) => {
                let texts = (Arc::as_ptr(&frame.name), Arc::as_ptr(&frame.file));
                *known.entry(texts).or_insert_with(|| self.shows(frame, ownership))
            }
            _ => self.shows(frame, ownership),
        }
    }

    /// `stack` with only the frames that it [shows](Self::shows).
    pub fn apply(self, stack: &Stack, ownership: &Ownership) -> Stack {
        stack.keeping(|frame| self.shows(frame, ownership))
    }
}
