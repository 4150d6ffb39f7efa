//! Reads the GPUs through NVML, whose calls can be slow, wrong, or hang. See `docs/devices.md`.

mod caller;
mod failure;
mod library;
mod monitor;
mod pids;
mod platform;
mod poller;
mod questions;
mod ration;
mod survey;
mod task;
mod watched;

pub use monitor::Monitor;
pub use survey::survey;
