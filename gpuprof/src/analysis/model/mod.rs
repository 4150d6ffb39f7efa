//! Stacks in a model's terms, for `--model`.
//!
//! The report is told by PyTorch's Python frames. So a profile keeps them all, and has the model's
//! frames among them as hidden ones. Only what is shown loses either the one sort or the other.

mod lines;
#[cfg(test)]
mod tests;

pub(super) use lines::ModelLines;

use crate::{
    frameworks::model,
    recording::{Frame, FrameKind, Stack},
};

/// What [`Stack::hiding_native`] gives, with the model's frames in their places.
pub fn with_model_frames(recorded: &Stack) -> &Stack {
    recorded.rewritten(|outer, frame, whole| {
        let has_line = whole.to_python_line().depth() > 0;
        let is_first_line = has_line && outer.to_python_line().depth() == 0;
        let mut stack = match is_first_line {
            true => outer.keeping(|frame| !frame.kind.is_native()),
            false => outer.clone(),
        };
        if let Some(term) = model::frame_for(frame).filter(|term| !continues(&stack, term)) {
            stack = stack.push(term);
        }
        if has_line && frame.kind.is_native() { stack } else { whole.moved_under(&stack) }
    })
}

/// Whether `term` is the operator that `stack` is in, dispatched once more or to another overload.
fn continues(stack: &Stack, term: &Frame) -> bool {
    let is_between = |frame: &&Frame| frame.kind.is_native() || frame.kind == FrameKind::Operator;
    term.kind == FrameKind::ModelOperator
        && stack.frames().find(|frame| !is_between(frame)) == Some(term)
}
