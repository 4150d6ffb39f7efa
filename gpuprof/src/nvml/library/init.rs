//! Loads and initialises NVML.

use nvml_wrapper::{Nvml, error::NvmlError};

use super::gpu::Gpu;
use crate::{nvml::failure::Failure, problem::Problem};

/// Under WSL2, the loader does not always search the second place.
const PATHS: [&str; 2] = ["libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1"];

/// NVML, leaked on purpose. Dropping it would call `nvmlShutdown`, which can be slow, and unload
/// a library in which another thread may still be stuck.
#[derive(Clone, Copy)]
pub struct Library(&'static Nvml);

impl Library {
    pub fn init() -> Result<Self, Problem> {
        let mut not_loaded = Failure::NoLibrary.problem();
        for path in PATHS {
            let error = match Nvml::builder().lib_path(path.as_ref()).init() {
                Ok(nvml) => return Ok(Self(Box::leak(Box::new(nvml)))),
                Err(NvmlError::LibloadingError(error)) => error.to_string(),
                Err(error) => return Err(Failure::from(error).problem()),
            };
            let is_absent = error.starts_with(path) && error.ends_with("No such file or directory");
            if !is_absent {
                not_loaded.cause += &format!(": {error}");
            }
        }
        Err(not_loaded)
    }

    pub fn card_count(self) -> Result<u32, Failure> {
        Ok(self.0.device_count()?)
    }

    pub fn open_card(self, index: u32) -> Result<Gpu, Failure> {
        Ok(Gpu::whole_card(self.0.device_by_index(index)?))
    }
}
