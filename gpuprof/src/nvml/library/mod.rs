//! Safe calls into NVIDIA's management library. Any of them can be slow, or never return.
//!
//! Calls go through nvml-wrapper. Where they use its raw bindings instead, a comment says why.

mod gpm;
mod gpu;
mod init;
mod process_list;
mod process_utilization;
mod raw;
#[cfg(test)]
mod tests;

pub use gpm::{Gpm, GpmMetricId};
pub use gpu::Gpu;
pub use init::Library;
pub use process_list::{GpuProcess, list_processes};
pub use process_utilization::{UtilizationSample, utilization_samples};
