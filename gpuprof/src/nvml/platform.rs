//! The platforms on which NVML reports less, or nothing.

use std::{fs, path::Path};

use super::failure::Failure;
use crate::recording::Metric;

/// Where a Jetson gives its GPU's load, in thousandths, by release.
const JETSON_LOADS: [&str; 3] = [
    "/sys/devices/platform/gpu.0/load",
    "/sys/devices/gpu.0/load",
    "/sys/devices/platform/bus@0/17000000.gpu/load",
];
/// NVML is not used there: it is absent, refuses these, or returns junk.
pub const MISSING_ON_JETSON: [Metric; 8] = [
    Metric::Processes,
    Metric::LoadByProcess,
    Metric::MemoryUse,
    Metric::Power,
    Metric::Clock,
    Metric::Throttling,
    Metric::Pcie,
    Metric::Activity,
];
pub const ON_JETSON: Failure = Failure::Platform("a Jetson tells only its load");

/// The file with the load, if this is a Jetson whose GPU NVML does not serve.
pub fn jetson_load_file() -> Option<&'static str> {
    JETSON_LOADS.into_iter().find(|path| Path::new(path).exists())
}

pub fn jetson_busy_percent(file: &str) -> Result<u32, Failure> {
    let load = fs::read_to_string(file)
        .map_err(|_| Failure::Platform("its file in /sys cannot be read"))?;
    let thousandths = load.trim().parse::<u32>().ok().filter(|&load| load <= 1000);
    thousandths.map(|load| (load + 5) / 10).ok_or(Failure::Impossible)
}

/// Fails under WSL2, where NVML can report that a busy GPU has no processes.
pub fn check_process_data_available() -> Result<(), Failure> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    // A kernel of the user's own build can have any name.
    match release.to_lowercase().contains("microsoft") || Path::new("/dev/dxg").exists() {
        true => Err(Failure::Platform("WSL2 has no data by process")),
        false => Ok(()),
    }
}
