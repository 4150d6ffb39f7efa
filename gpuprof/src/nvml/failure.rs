//! Why a metric is missing, and what to do about it.

use std::mem::discriminant;

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH as STRUCT_VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as DRIVER_NOT_LOADED,
    nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND as FUNCTION_NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH as DRIVER_VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_NO_PERMISSION as NO_PERMISSION,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM as BLOCKED_BY_SYSTEM,
    nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED as RESET_REQUIRED,
    nvmlReturn_enum_NVML_ERROR_UNKNOWN as UNKNOWN,
};

use crate::{
    problem::{Problem, through_sudo},
    recording::{Gap, Metric},
};

pub const CHECK_DRIVER: &str = "see whether nvidia-smi works, and what `dmesg | grep NVRM` says";
const LEAVE_CONTAINER: &str = "run gpuprof on the host, or start the container with --pid=host";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    NoLibrary,
    NoFunction,
    /// An `nvmlReturn_t`.
    Status(u32),
    /// The call hangs.
    TimedOut,
    /// The recording ended before the call was made.
    NotQueried,
    /// The value is out of range.
    Impossible,
    HostPids,
    UnknownDriver,
    HiddenByContainer,
    /// The platform never has it, for this reason.
    Platform(&'static str),
}

impl From<NvmlError> for Failure {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::FailedToLoadSymbol(_) => Self::NoFunction,
            NvmlError::Utf8Error(_) => Self::Impossible,
            NvmlError::UnexpectedVariant(status) => Self::Status(status),
            // Messages show the number, and the wrapper converts only from numbers to its names.
            named => {
                let is_named = |status: &u32| {
                    nvml_try(*status)
                        .is_err_and(|other| discriminant(&other) == discriminant(&named))
                };
                Self::Status((1..UNKNOWN).find(is_named).unwrap_or(UNKNOWN))
            }
        }
    }
}

impl Failure {
    pub const NOT_SUPPORTED: Self = Self::Status(NOT_SUPPORTED);

    /// Whether an older function for the same job may work.
    pub fn is_too_new(self) -> bool {
        matches!(
            self,
            Self::NoFunction | Self::Status(FUNCTION_NOT_FOUND | STRUCT_VERSION_MISMATCH)
        )
    }

    /// Whether a retry is pointless.
    pub fn is_permanent(self) -> bool {
        self.is_too_new() || matches!(self, Self::NOT_SUPPORTED | Self::Platform(_))
    }

    pub fn gap(self, metric: Metric, is_partial: bool) -> Gap {
        let (cause, fix) = self.cause_and_fix();
        Gap { metric: metric.into(), cause, fix, is_partial }
    }

    /// For a failure of NVML as a whole.
    pub fn problem(self) -> Problem {
        let (cause, fix) = self.cause_and_fix();
        Problem::new("NVML cannot start", cause, if fix.is_empty() { CHECK_DRIVER } else { &fix })
    }

    fn cause_and_fix(self) -> (String, String) {
        let (cause, fix) = match self {
            Self::NoLibrary => (
                "libnvidia-ml.so.1 cannot be loaded",
                "install NVIDIA's driver, or give the container its GPUs",
            ),
            Self::TimedOut => ("it does not answer", CHECK_DRIVER),
            Self::NotQueried => ("time ran out before it could be asked", "a longer recording"),
            Self::Impossible => ("impossible values were dropped", "another version of the driver"),
            Self::HostPids => {
                ("this driver gives the host's PIDs inside a container", LEAVE_CONTAINER)
            }
            Self::UnknownDriver => {
                ("the driver's version is unknown, so its PIDs may be the host's", LEAVE_CONTAINER)
            }
            Self::HiddenByContainer => ("the driver leaves them out", LEAVE_CONTAINER),
            Self::Platform(cause) => (cause, ""),
            Self::NoFunction
            | Self::Status(NOT_SUPPORTED | FUNCTION_NOT_FOUND | STRUCT_VERSION_MISMATCH) => {
                ("not offered by this GPU or driver", "")
            }
            Self::Status(NO_PERMISSION) if !nix::unistd::geteuid().is_root() => {
                return ("no permission".into(), through_sudo());
            }
            Self::Status(NO_PERMISSION | BLOCKED_BY_SYSTEM) => (
                "the system denies access",
                "give this container or batch job the GPU, or run gpuprof on the host",
            ),
            Self::Status(DRIVER_NOT_LOADED) => {
                ("NVIDIA's kernel module is not loaded", "sudo modprobe nvidia")
            }
            Self::Status(DRIVER_VERSION_MISMATCH) => (
                "the library and the kernel module are of different versions",
                "reboot, to finish the driver's upgrade",
            ),
            Self::Status(GPU_IS_LOST | RESET_REQUIRED) => {
                ("the GPU is lost, or needs a reset", CHECK_DRIVER)
            }
            Self::Status(status) => return (format!("error {status}"), CHECK_DRIVER.into()),
        };
        (cause.into(), fix.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_keeps_its_number_through_the_wrapper() {
        for status in (1..64).chain([UNKNOWN]) {
            assert_eq!(Failure::from(nvml_try(status).unwrap_err()), Failure::Status(status));
        }
    }
}
