//! A profiler for running Python programs on NVIDIA GPUs.
//!
//! As a library, it reads what `gpuprof record` and `torch.profiler` write. That needs no GPU and no
//! root, and prints nothing. Open a [`Recording`], and ask for its [`Profile`]:
//!
//! ```
//! use gpuprof::{Recording, View};
//!
//! let profile = Recording::open("../tests/fixtures/format-1.gpuprof")?.profile()?;
//!
//! let report = profile.report();
//! assert_eq!(report.verdict.kind, "starved");
//! let line = report.findings[0].line.as_ref().unwrap();
//! assert_eq!((&*line.name, line.line), ("load_batch", 33));
//! println!("{}", report.text);
//!
//! let launches = profile.stacks(View::Launches);
//! assert_eq!(launches[0].weight, 4000);
//! assert!(launches[0].frames.contains(&"backward (train.py:43)".into()));
//! # Ok::<(), gpuprof::Error>(())
//! ```
//!
//! [`Recording::records`] gives the events themselves, and [`records::Writer`] writes them.
//! `docs/architecture.md` describes the rest of the crate, which is private.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("gpuprof runs only on Linux, on x86-64 and arm64");

mod access;
mod analysis;
mod api;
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
mod proc;
mod python;
mod recording;
mod secrets;
mod text;
mod units;

pub use analysis::{Unit, View};
pub use api::{
    Error, ErrorKind, Finding, Profile, Recording, Records, Report, Verdict, WeightedStack, records,
};
pub use cli::run;
#[cfg(test)]
use gpuprof_test_tools as tools;
pub use recording::Origin;
