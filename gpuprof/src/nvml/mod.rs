//! Reads the GPUs through NVML, whose calls can be slow, return wrong values, or hang.
//!
//! It only reads: it starts no CUDA, changes no mode and never touches accounting. How drivers
//! behave is taken from `nvml.h`, the open kernel module and public reports.
//!
//! A call that fails loses only its metric. Impossible values, and samples with an old or future
//! time, are dropped. A call that is stuck in the kernel keeps gpuprof from exiting, but only after
//! its output is written.

mod failure;
mod gpu_state;
mod library;
mod monitor;
mod pids;
mod platform;
mod poller;
mod queries;
mod rate_limiter;
mod runner;
mod scheduled_query;
mod survey;

pub use monitor::Monitor;
pub use survey::survey;
