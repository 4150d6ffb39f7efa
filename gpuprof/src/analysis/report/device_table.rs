//! The table of the job's processes by GPU.

use std::collections::BTreeMap;

use super::gpu_load::known_time;
use crate::{
    analysis::{Gpu, GpuTimeSource, Profile, Share, driver_calls, gpu_usage, locate},
    recording::{Activity, DataKind, Device, Origin, Process},
};

pub struct DeviceRow {
    pub device: Device,
    pub basis: GpuTimeSource,
    pub busy_percent: Option<f64>,
    pub peak_used_bytes: Option<u64>,
    pub processes: Vec<ProcessRow>,
}

pub struct ProcessRow {
    pub process: Process,
    pub ordinal: Option<u32>,
    /// `None` if they were not seen, or some went to an unknown GPU.
    pub launches: Option<u64>,
    pub gpu_time: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub is_stray: bool,
}

pub fn rows(profile: &Profile) -> Vec<DeviceRow> {
    // By process, and by GPU where that is known.
    let mut launches = BTreeMap::<_, u64>::new();
    for calls in driver_calls(profile)
        .filter(|calls| calls.site.activity == Activity::Launch && calls.detail.status == 0)
    {
        let total = launches.entry((calls.process.key, calls.detail.context)).or_default();
        *total = total.saturating_add(calls.total.count);
    }
    let launches_on = |gpu: &Gpu, key: u32| {
        let mut own = launches.range((key, 0)..=(key, u32::MAX));
        let sum = own.try_fold(0u64, |sum, (&(_, context), &count)| {
            let is_here = locate(profile, key, (context, None))?.device.index == gpu.device.index;
            Some(sum.saturating_add(if is_here { count } else { 0 }))
        });
        sum.filter(|_| profile.can_hold(DataKind::DriverCalls))
    };

    let usages = gpu_usage(profile);
    let row = |gpu: &Gpu| {
        let (gpu_time, basis) = profile.gpu_time(gpu);
        let known = known_time(profile, gpu);
        let times = gpu_time.time_by_process();
        let here = usages.iter().filter(|usage| usage.device.index == gpu.device.index);
        let processes = here.map(|usage| ProcessRow {
            process: usage.process.clone(),
            // A trace has only CUDA's numbers.
            ordinal: usage.ordinal.or_else(|| {
                gpu.device.number().parse().ok().filter(|_| profile.origin() == Origin::Trace)
            }),
            launches: launches_on(gpu, usage.process.key),
            gpu_time: (known > 0).then(|| times.get(&usage.process.key).copied().unwrap_or(0)),
            peak_bytes: usage.highest.map(|balance| balance.bytes),
            is_stray: usage.is_stray,
        });
        DeviceRow {
            device: gpu.device.clone(),
            basis,
            busy_percent: (known > 0)
                .then(|| gpu_time.time_of(Share::is_busy) as f64 * 100.0 / known as f64),
            peak_used_bytes: gpu.peak_used_bytes,
            processes: processes.collect(),
        }
    };
    profile.gpus().map(row).collect()
}
