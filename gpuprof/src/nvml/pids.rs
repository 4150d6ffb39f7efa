//! Tells which of NVML's PIDs mean processes in our own PID namespace.
//!
//! Inside a container, a PID of the host can equal that of an unrelated process.
//!
//! Before driver 535.113, process lists and utilisation samples have the host's PIDs. From then on
//! lists have only the container's processes, up to 565 perhaps without their memory. From 570
//! samples have the container's PIDs too, and the host's for outsiders. So a busy outsider whose
//! host PID equals an inner one on the same GPU cannot be told apart. If the driver's version is
//! unknown, no PID is trusted.

use std::{collections::BTreeSet, fs, io, os::unix::fs::MetadataExt};

use super::failure::Failure;

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// From these versions on, the lists and then the utilisation samples use the caller's PIDs.
const TRANSLATES_LISTS: (u32, u32) = (535, 113);
const TRANSLATES_SAMPLES: (u32, u32) = (570, 0);

pub fn is_in_container() -> bool {
    !fs::metadata("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.ino() == INITIAL_PID_NAMESPACE)
}

/// For one GPU.
pub struct PidFilter {
    pub is_in_container: bool,
    /// Our PIDs in the latest process lists, and in those before.
    listed: [BTreeSet<u32>; 2],
}

impl PidFilter {
    pub fn new() -> Self {
        Self { is_in_container: is_in_container(), listed: Default::default() }
    }

    pub fn lists_use_our_pids(&self, driver: &str) -> bool {
        !self.is_in_container || is_at_least(driver, TRANSLATES_LISTS)
    }

    pub fn samples_use_our_pids(&self, driver: &str) -> bool {
        !self.is_in_container || is_at_least(driver, TRANSLATES_SAMPLES)
    }

    /// Forgets the processes that have left.
    pub fn start_listing(&mut self) {
        self.listed[1] = std::mem::take(&mut self.listed[0]);
    }

    /// Whether a PID from a list is ours. The versions are known only from the open kernel module,
    /// so the process must also exist and have a GPU open.
    pub fn accept_listed(&mut self, pid: u32, driver: &str) -> bool {
        let is_ours = !self.is_in_container
            || self.lists_use_our_pids(driver) && (self.was_listed(pid) || may_use_gpu(pid));
        if is_ours {
            self.listed[0].insert(pid);
        }
        is_ours
    }

    /// Whether a PID from a utilisation sample is ours. Outsiders keep the host's in every version.
    pub fn accepts_sampled(&self, pid: u32, driver: &str) -> bool {
        !self.is_in_container || self.samples_use_our_pids(driver) && self.was_listed(pid)
    }

    fn was_listed(&self, pid: u32) -> bool {
        self.listed.iter().any(|pids| pids.contains(&pid))
    }
}

/// Why the PIDs of this driver cannot be trusted.
pub fn distrust_reason(driver: &str) -> Failure {
    if version_of(driver).is_some() { Failure::HostPids } else { Failure::UnknownDriver }
}

fn is_at_least(driver: &str, version: (u32, u32)) -> bool {
    version_of(driver).is_some_and(|found| found >= version)
}

fn version_of(driver: &str) -> Option<(u32, u32)> {
    let mut numbers = driver.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

/// False if there is no such process, or it has none of NVIDIA's device files open.
fn may_use_gpu(pid: u32) -> bool {
    let is_device = |file: fs::DirEntry| {
        let path = fs::read_link(file.path()).unwrap_or_default();
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"nvidia"))
    };
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(files) => files.flatten().any(is_device),
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}
