//! The event loop, and the only owner of the stages.
//!
//! `event_loop` decides when things happen, `job` follows processes as they come and go, and
//! `pipeline` takes each of a thread's events through the stages.

mod event_loop;
mod job;
mod pipeline;
mod poller;
mod probes;
mod snapshot;

pub use event_loop::{Options, Session};
pub use snapshot::snapshot;
