//! Puts the work of the autograd threads under what called `backward()`.

use super::{stacks::Stacks, timeline::Timeline};
use crate::{frameworks::backward, recording::Stack};

/// The stack for a step to stand on. `others` are the process's threads that may have asked for it.
pub fn base(others: &mut [&mut Timeline], stacks: &mut Stacks<'_>) -> Stack {
    let mut callers = Vec::new();
    for thread in &mut *others {
        if thread.stack().frames().any(backward::requests_pass) {
            callers.push(thread.stack().clone());
        } else if let Some(stack) = last_seen_starting(thread, stacks) {
            callers.push(thread.resting_at.insert(stack).clone());
        }
    }
    let caller = match others {
        [only] if callers.is_empty() => Some(only.stack()),
        _ => backward::sole_caller(&callers),
    };
    stacks.push(&caller.cloned().unwrap_or_default(), backward::link_frame())
}

/// In old traces no event spans `backward()`, but that runs an operator to make the first gradient.
fn last_seen_starting(thread: &Timeline, stacks: &mut Stacks<'_>) -> Option<Stack> {
    let names = stacks.names;
    let frames = names.frames_of(thread.last_call_stack);
    let call = frames.iter().rposition(|&name| backward::makes_first_gradient(&names[name]))?;
    Some(stacks.weave(&Stack::default(), &frames[..=call], thread.operators()))
}
