//! Safe calls into NVIDIA's management library. Any of them can be slow, or never return.
//!
//! The usual bindings trust the size of a process record, which drivers have changed.

pub mod abi;
mod gpm;
mod gpu;
mod processes;
#[cfg(test)]
mod tests;

use bytemuck::Zeroable;
pub use gpm::Gpm;
pub use gpu::Gpu;
use libloading::Library;
pub use processes::Holder;

use super::failure::Failure;
use crate::problem::Problem;

/// Under WSL2, the loader does not always know of the second place.
const LIBRARIES: [&str; 2] = ["libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1"];

/// It is never shut down or unloaded: that can be slow, and a call may still be stuck inside it.
#[derive(Clone, Copy)]
pub struct Nvml(&'static Library);

impl Nvml {
    pub fn start() -> Result<Self, Problem> {
        let nvml = Box::leak(Box::new(load()?));
        // SAFETY: it takes no arguments.
        unsafe { abi::nvmlInit_v2(nvml) }.map(|()| Self(nvml)).map_err(Failure::problem)
    }

    pub fn card_count(self) -> Result<u32, Failure> {
        // SAFETY: it writes one value.
        filled(|count| unsafe { abi::nvmlDeviceGetCount_v2(self.0, count) })
    }

    pub fn card(self, index: u32) -> Result<Gpu, Failure> {
        // SAFETY: it writes one value.
        let card =
            filled(|card| unsafe { abi::nvmlDeviceGetHandleByIndex_v2(self.0, index, card) })?;
        Ok(Gpu { nvml: self.0, card, handle: card, gpu_instance: None })
    }
}

fn load() -> Result<Library, Problem> {
    let mut problem = Failure::NoLibrary.problem();
    for name in LIBRARIES {
        // SAFETY: NVML's initialisers ask nothing of the program that loads it.
        let error = match unsafe { Library::new(name) } {
            Ok(library) => return Ok(library),
            Err(error) => anyhow::Error::from(error).root_cause().to_string(),
        };
        let is_absent = error.starts_with(name) && error.ends_with("No such file or directory");
        if !is_absent {
            problem.cause += &format!(": {error}");
        }
    }
    Err(problem)
}

/// The value that `call` writes.
fn filled<T: Zeroable>(call: impl FnOnce(&mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    let mut value = T::zeroed();
    call(&mut value).map(|()| value)
}

/// Falls back on an older function where the driver lacks the newer.
fn or_older<T>(
    newer: Result<T, Failure>,
    older: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    if newer.as_ref().is_err_and(|failure| failure.is_too_new()) { older() } else { newer }
}
