//! The stage behind `--kernel-times`, which reads what CUPTI has measured inside the job.
//!
//! A probe cannot see CUPTI's correlation ids. So each operation goes by its id to CUPTI's record of
//! the call, and from there by thread and time to the stack that the probe took. A driver record lies
//! inside the probed call, and a runtime record around it.

mod collector;
mod gpus;
mod inbox;
mod inference;
mod install;
mod join;
mod listener;
mod process;
mod recent_calls;
mod replay;
#[cfg(test)]
mod tests;

pub use collector::Cupti;
pub use replay::replay_ring;
