//! The stage that pairs each thread's events into waits, CPU time and completed calls.

mod call;
mod cpu_time;
mod drops;
mod enclosing;
mod poll;
mod skipped;
mod span;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod waits;

pub use call::{CompletedCall, SampleToken};
pub use drops::Drops;
pub use table::Threads;
pub use waits::why_asleep;
