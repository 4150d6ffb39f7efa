//! A profiler for running Python programs on NVIDIA GPUs. `docs/architecture.md` is the map.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("gpuprof runs only on Linux, on x86-64 and arm64");

mod access;
mod analysis;
mod capture;
mod check;
mod cli;
mod clock;
mod cuda;
mod demangle;
mod frameworks;
#[doc(hidden)]
pub mod fuzzing;
mod import;
mod native;
mod nvml;
mod output;
mod probes;
mod problem;
mod python;
mod recording;
mod secrets;
mod text;
#[cfg(test)]
#[path = "../../tests/e2e/support/tools.rs"]
mod tools;
mod units;

pub use cli::run;
