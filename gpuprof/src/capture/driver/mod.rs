//! The stage that follows calls into the CUDA driver, and the contexts, memory, kernels and queued
//! work that they leave behind.

mod call;
mod captures;
mod contexts;
mod gpu_queue;
mod ioctls;
mod kernels;
mod memory;
mod queueing;
mod record_context;
mod state;
#[cfg(test)]
mod tests;
mod tracker;

pub use call::{CallEntry, with_status};
pub use ioctls::is_bookkeeping_ioctl;
pub use tracker::{CallEvent, Driver, EntryOutcome, HostCallbacks};
