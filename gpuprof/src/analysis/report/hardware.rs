//! The tables of kernels, and of processes by device.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use crate::frameworks::collective_kernels::is_collective;
use crate::{
    analysis::{Basis, Gpu, Profile, Share},
    recording::{Activity, Device, Frame, Process},
};

pub struct KernelRow {
    pub kernel: Frame,
    pub is_collective: bool,
    pub launches: u64,
    /// Measured, with overlap counted in full.
    pub time: Option<u64>,
}

pub struct DeviceRow {
    pub device: Device,
    pub basis: Basis,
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

/// By name, or by library where that is unknown.
#[derive(Default)]
pub struct Kernels(FxHashMap<Arc<str>, KernelRow>);

impl Kernels {
    pub fn of(profile: &Profile) -> Self {
        let measured =
            profile.kernel_times().into_iter().map(|(it, sum)| (it, sum.count, Some(sum.duration)));
        let mut own = Vec::from_iter(measured);
        if own.is_empty() {
            own.extend(profile.kernels().into_iter().map(|(kernel, count)| (kernel, count, None)));
        }
        let mut all = Self::default();
        for (kernel, launches, time) in own {
            all.add(KernelRow {
                kernel: kernel.clone(),
                is_collective: is_collective(kernel),
                launches,
                time,
            });
        }
        all
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_values().for_each(|row| self.add(row));
    }

    /// The longest first, and then the most frequent.
    pub fn rows(self) -> Vec<KernelRow> {
        let mut rows = Vec::from_iter(self.0.into_values());
        rows.sort_by_cached_key(|row| (Reverse((row.time, row.launches)), row.kernel.name.clone()));
        rows
    }

    fn add(&mut self, new: KernelRow) {
        let Frame { name, file, .. } = &new.kernel;
        let key = if name.is_empty() { file } else { name };
        let Some(row) = self.0.get_mut(key) else { return drop(self.0.insert(key.clone(), new)) };
        row.launches = row.launches.saturating_add(new.launches);
        row.time = row.time.zip(new.time).map(|(sum, time)| sum.saturating_add(time));
    }
}

pub fn devices(profile: &Profile) -> Vec<DeviceRow> {
    // By process, and by GPU where that is known.
    let mut launches = BTreeMap::<_, u64>::new();
    for calls in
        profile.calls().filter(|it| it.site.activity == Activity::Launch && it.detail.status == 0)
    {
        let total = launches.entry((calls.process.key, calls.detail.context)).or_default();
        *total = total.saturating_add(calls.total.count);
    }
    let launches_on = |gpu: &Gpu, key: u32| {
        let mut own = launches.range((key, 0)..=(key, u32::MAX));
        let sum = own.try_fold(0u64, |sum, (&(_, context), &count)| {
            let is_here = profile.locate(key, (context, None))?.device.index == gpu.device.index;
            Some(sum.saturating_add(if is_here { count } else { 0 }))
        });
        sum.filter(|_| !profile.lacks_ebpf())
    };

    let holdings = profile.holdings();
    let row = |gpu: &Gpu| {
        let (tower, basis) = profile.tower(gpu);
        let known = tower.time_of(|share| *share != Share::NotMeasured);
        let times = tower.time_by_process();
        let here = holdings.iter().filter(|holding| holding.device.index == gpu.device.index);
        let processes = here.map(|holding| ProcessRow {
            process: holding.process.clone(),
            // A trace has only CUDA's numbers.
            ordinal: holding
                .ordinal
                .or_else(|| profile.trace_note().and(gpu.device.number().parse().ok())),
            launches: launches_on(gpu, holding.process.key),
            gpu_time: (known > 0).then(|| times.get(&holding.process.key).copied().unwrap_or(0)),
            peak_bytes: holding.highest.map(|balance| balance.bytes),
            is_stray: holding.is_stray,
        });
        DeviceRow {
            device: gpu.device.clone(),
            basis,
            busy_percent: (known > 0)
                .then(|| tower.time_of(Share::is_busy) as f64 * 100.0 / known as f64),
            peak_used_bytes: gpu.peak_used_bytes,
            processes: processes.collect(),
        }
    };
    profile.gpus().map(row).collect()
}
