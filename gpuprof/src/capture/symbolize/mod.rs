//! The stage that turns a raw event, or a look at a thread from outside, into a resolved stack.

mod backward;
mod cache;
mod gc;
mod merge;
mod observe;
mod sample;
mod stack_copies;
mod stacks;
mod symbolizer;
#[cfg(test)]
mod tests;

pub use backward::{BackwardPasses, ThreadState};
pub use cache::Cache;
pub use merge::call_stack;
pub use observe::{RunState, observe};
#[cfg(test)]
pub use sample::{FullStack, PythonStack};
pub use sample::{ResolvedSample, SkippedCall};
pub use symbolizer::Symbolizer;
