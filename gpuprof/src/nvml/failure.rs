//! Why a GPU does not tell something, and what to do about it.

use super::library::abi;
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
    NoAnswer,
    NotAsked,
    Impossible,
    HostPids,
    UnknownDriver,
    HiddenByContainer,
    /// The platform never has it, for this reason.
    Platform(&'static str),
}

impl Failure {
    pub const NOT_OFFERED: Self = Self::Status(abi::NOT_SUPPORTED);

    /// Whether an older function for the same job may work.
    pub fn is_too_new(self) -> bool {
        matches!(
            self,
            Self::NoFunction | Self::Status(abi::FUNCTION_NOT_FOUND | abi::UNKNOWN_STRUCT)
        )
    }

    /// Whether asking again is pointless.
    pub fn is_final(self) -> bool {
        self.is_too_new() || matches!(self, Self::NOT_OFFERED | Self::Platform(_))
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
            Self::NoAnswer => ("it does not answer", CHECK_DRIVER),
            Self::NotAsked => ("time ran out before it could be asked", "a longer recording"),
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
            | Self::Status(abi::NOT_SUPPORTED | abi::FUNCTION_NOT_FOUND | abi::UNKNOWN_STRUCT) => {
                ("not offered by this GPU or driver", "")
            }
            Self::Status(abi::NO_PERMISSION) if !nix::unistd::geteuid().is_root() => {
                return ("no permission".into(), through_sudo());
            }
            Self::Status(abi::NO_PERMISSION | abi::BLOCKED_BY_SYSTEM) => (
                "the system denies access",
                "give this container or batch job the GPU, or run gpuprof on the host",
            ),
            Self::Status(abi::DRIVER_NOT_LOADED) => {
                ("NVIDIA's kernel module is not loaded", "sudo modprobe nvidia")
            }
            Self::Status(abi::VERSION_MISMATCH) => (
                "the library and the kernel module are of different versions",
                "reboot, to finish the driver's upgrade",
            ),
            Self::Status(abi::GPU_IS_LOST | abi::RESET_REQUIRED) => {
                ("the GPU is lost, or needs a reset", CHECK_DRIVER)
            }
            Self::Status(status) => return (format!("error {status}"), CHECK_DRIVER.into()),
        };
        (cause.into(), fix.into())
    }
}
