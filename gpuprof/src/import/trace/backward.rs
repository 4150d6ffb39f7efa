//! Puts the work of the autograd threads under what called `backward()`.
//!
//! Nothing in a trace ties the two together, so the stack says that it is inferred.

use super::{stacks::Stacks, timeline::Timeline};
use crate::recording::{Frame, FrameKind, Stack};

/// Whether this operator is a step of the backward pass. Old versions name only the node.
pub fn is_step(operator: &str) -> bool {
    operator.starts_with("autograd::engine::")
        || operator.trim_end_matches(|last: char| last.is_ascii_digit()).ends_with("Backward")
        || operator.ends_with("AccumulateGrad")
}

/// The stack for a step to stand on. `others` are the process's threads that may have asked for it.
pub fn base(others: &mut [&mut Timeline], stacks: &mut Stacks<'_>) -> Stack {
    let mut callers = Vec::new();
    for thread in &mut *others {
        if thread.stack().frames().any(starts_pass) {
            callers.push(thread.stack().clone());
        } else if let Some(stack) = last_seen_starting(thread, stacks) {
            callers.push(thread.resting_at.insert(stack).clone());
        }
    }
    callers.dedup();
    let caller = match (callers.as_slice(), others) {
        ([only], _) => only.clone(),
        ([], [only]) => only.stack().clone(),
        // There is no telling whose work this is.
        _ => Stack::default(),
    };
    stacks.push(&caller, Frame::named(FrameKind::Inferred, "backward pass"))
}

/// In old traces no event spans `backward()`, but that runs an operator to make the first gradient.
fn last_seen_starting(thread: &Timeline, stacks: &mut Stacks<'_>) -> Option<Stack> {
    let names = stacks.names;
    let frames = names.frames_of(thread.last_call_stack);
    let call = frames.iter().rposition(|&name| starts_pass(&names[name]))?;
    Some(stacks.weave(&Stack::default(), &frames[..=call], thread.operators()))
}

fn starts_pass(frame: &Frame) -> bool {
    match frame.kind {
        FrameKind::Python => {
            matches!(&*frame.name, "backward" | "grad")
                && frame.file.ends_with("autograd/__init__.py")
        }
        FrameKind::Operator => frame.name.to_ascii_lowercase().contains("backward"),
        _ => false,
    }
}
