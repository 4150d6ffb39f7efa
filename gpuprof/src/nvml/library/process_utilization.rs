//! NVML's samples of which process was using a GPU.
//!
//! This uses the raw bindings. The wrapper takes the driver's lock twice for each reading, and
//! lacks the function that Blackwell needs.

use std::mem;

use nvml_wrapper_sys::bindings::{
    NVML_DEVICE_ARCH_BLACKWELL, nvmlProcessUtilizationInfo_v1_t, nvmlProcessUtilizationSample_t,
    nvmlProcessesUtilizationInfo_t, nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
};

use super::{
    gpu::Gpu,
    raw::{check, handle, or_older, symbol, with_enough_capacity},
};
use crate::nvml::failure::Failure;

/// `nvmlProcessesUtilizationInfo_v1`, a macro that the bindings lack.
pub(super) const REQUEST_VERSION: u32 =
    size_of::<nvmlProcessesUtilizationInfo_t>() as u32 | 1 << 24;

pub struct UtilizationSample {
    pub pid: u32,
    pub unix_microseconds: u64,
    pub percent: u32,
}

/// The samples that NVML says are newer than `since`, in microseconds since the Unix epoch.
pub fn utilization_samples(gpu: Gpu, since: u64) -> Result<Vec<UtilizationSample>, Failure> {
    let older = || with_enough_capacity(|capacity| older_samples(gpu, since, capacity));
    // From Blackwell on, the older function can read zero for a busy process.
    let samples = match gpu.architecture() {
        Ok(NVML_DEVICE_ARCH_BLACKWELL..) => {
            or_older(with_enough_capacity(|capacity| newer_samples(gpu, since, capacity)), older)
        }
        _ => older(),
    };
    match samples {
        // Nothing has run.
        Err(Failure::Status(NOT_FOUND)) => Ok(Vec::new()),
        samples => samples,
    }
}

fn older_samples(gpu: Gpu, since: u64, capacity: u32) -> Result<Vec<UtilizationSample>, Failure> {
    let get_samples = symbol(&gpu.bindings().nvmlDeviceGetProcessUtilization)?;
    // SAFETY: it holds only numbers.
    let empty: nvmlProcessUtilizationSample_t = unsafe { mem::zeroed() };
    let mut samples = vec![empty; capacity as usize];
    let mut count = capacity;
    // SAFETY: it writes at most `count` samples.
    check(unsafe { get_samples(handle(gpu.card), samples.as_mut_ptr(), &mut count, since) })?;
    let samples = samples.iter().take(count as usize).map(|sample| UtilizationSample {
        pid: sample.pid,
        unix_microseconds: sample.timeStamp,
        percent: sample.smUtil,
    });
    Ok(samples.collect())
}

fn newer_samples(gpu: Gpu, since: u64, capacity: u32) -> Result<Vec<UtilizationSample>, Failure> {
    let get_samples = symbol(&gpu.bindings().nvmlDeviceGetProcessesUtilizationInfo)?;
    // SAFETY: it holds only numbers.
    let empty: nvmlProcessUtilizationInfo_v1_t = unsafe { mem::zeroed() };
    let mut samples = vec![empty; capacity as usize];
    let mut request = nvmlProcessesUtilizationInfo_t {
        version: REQUEST_VERSION,
        processSamplesCount: capacity,
        lastSeenTimeStamp: since,
        procUtilArray: samples.as_mut_ptr(),
    };
    // SAFETY: it writes at most `capacity` samples, of the version named.
    check(unsafe { get_samples(handle(gpu.card), &mut request) })?;
    let count = request.processSamplesCount as usize;
    let samples = samples.iter().take(count).map(|sample| UtilizationSample {
        pid: sample.pid,
        unix_microseconds: sample.timeStamp,
        percent: sample.smUtil,
    });
    Ok(samples.collect())
}
