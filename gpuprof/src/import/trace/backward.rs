//! Finds the stack that asked for a backward pass, among a trace's threads.
//!
//! The caller is the thread that is then in `backward()` or `grad()`, or in an annotation with
//! `backward` in its name; failing that, the only other thread that runs Python or operators. With
//! `Call stack` no event spans `backward()`, so the line is that of the operator that makes the first
//! gradient, and is missing if the caller passes its own.

use super::{stacks::Stacks, timeline::Timeline};
use crate::{frameworks::backward, recording::Stack};

/// The outer frames for an autograd thread's next span. `others` are the threads that may have asked.
pub fn caller_stack(others: &mut [&mut Timeline], stacks: &mut Stacks<'_>) -> Stack {
    let mut callers = Vec::new();
    for thread in &mut *others {
        if thread.stack().frames().any(backward::requests_pass) {
            callers.push(thread.stack().clone());
        } else if let Some(stack) = last_seen_requesting(thread, stacks) {
            callers.push(thread.assumed_stack.insert(stack).clone());
        }
    }
    let caller = match others {
        [only] if callers.is_empty() => Some(only.stack()),
        _ => backward::sole_caller(&callers),
    };
    stacks.push(&caller.cloned().unwrap_or_default(), backward::link_frame())
}

/// In old traces no event spans `backward()`, but that runs an operator to make the first gradient.
fn last_seen_requesting(thread: &Timeline, stacks: &mut Stacks<'_>) -> Option<Stack> {
    let names = stacks.names;
    let frames = names.frames_of(thread.last_call_stack);
    let call = frames.iter().rposition(|&name| backward::makes_first_gradient(&names[name]))?;
    Some(stacks.interleave(&Stack::default(), &frames[..=call], thread.operators()))
}
