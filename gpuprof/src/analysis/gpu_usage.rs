//! Which GPUs each process uses, and its contexts, work and memory on each.

use std::collections::BTreeMap;

use super::{estimate::Gpu, memory::Reading, names::DeviceRef, profile::Profile};
use crate::recording::{Context, DataKind, Device, MemoryKind, Origin, Process, WithSite};

/// A context is a stray if its process has over this many times more work on another GPU.
const STRAY_RATIO: u64 = 100;
/// A context with this share of a process's launches is what keeps its one busy GPU busy.
const MAIN_SHARE: u64 = 10;

/// The GPU that a context or an allocation is on.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub device: &'a Device,
    /// Whether it is only the one GPU where NVML shows the process busy.
    pub is_inferred: bool,
}

/// One process's use of one GPU.
pub struct ProcessGpuUsage<'a> {
    pub process: &'a Process,
    pub device: &'a Device,
    /// CUDA's number for the GPU in this process.
    pub ordinal: Option<u32>,
    /// The first context there whose creation was seen.
    pub context: Option<&'a WithSite<Context>>,
    /// Whether its context here was created before the recording began.
    pub was_there_before: bool,
    /// When NVML's figure was highest, and nearest to the traced peak.
    pub highest: Option<MemoryBalance>,
    pub near_peak: Option<MemoryBalance>,
    /// Whether its context here looks accidental, since nearly all its work is on another GPU.
    pub is_stray: bool,
}

/// A process's memory on one GPU according to NVML, and how much was traced at that moment.
#[derive(Clone, Copy, Default)]
pub struct MemoryBalance {
    pub bytes: u64,
    pub traced: u64,
    /// Whether some of that is only inferred to be on this GPU.
    pub is_inferred: bool,
    /// Traced, but to no known GPU.
    pub unplaced: u64,
}

impl MemoryBalance {
    pub fn unexplained(self) -> u64 {
        self.bytes.saturating_sub(self.traced)
    }
}

/// The GPU of a process's context or allocation, if that can be told.
pub fn locate(profile: &Profile, process: u32, device_ref: DeviceRef) -> Option<Location<'_>> {
    if let Some(device) = profile.names.device_of(process, device_ref) {
        return Some(Location { device, is_inferred: false });
    }
    let context = profile.names.contexts.get(&device_ref.0);
    // What the process does have says nothing of where it failed to get a context.
    if context.is_some_and(|context| context.what.status != 0) {
        return None;
    }
    // A context from before the attach is on no GPU that the process came to later.
    let is_old = context.is_none_or(|context| context.site.thread == 0);
    let all = || profile.gpus().filter(move |gpu| gpu.is_used_by(process));
    // NVML has not seen it on all of its GPUs, so none can be told by elimination.
    if profile.tensors.of_process(process).count() > all().count() {
        return None;
    }
    let older =
        || all().filter(|gpu| !is_old || first_context(profile, process, &gpu.device).is_none());
    let is_sole = profile.names.devices.len() == 1;
    if let Some(gpu) = only(all()).filter(|_| is_old || is_sole).or_else(|| only(older())) {
        return Some(Location { device: &gpu.device, is_inferred: false });
    }
    let launches = launches_of(profile, process);
    let (own, total) = launches.fold((0, 0), |(own, total), (context, count)| {
        (own + if context == device_ref.0 { count } else { 0 }, total + count)
    });
    let busy = only(all().filter(|gpu| gpu.credited(process) > 0));
    let busy = busy.filter(|_| own > 0 && own >= total / MAIN_SHARE);
    busy.map(|gpu| Location { device: &gpu.device, is_inferred: true })
}

/// The GPU that has this number in the process. A trace has only CUDA's numbers.
pub fn locate_ordinal(profile: &Profile, process: u32, ordinal: u32) -> Option<Location<'_>> {
    match profile.origin() {
        Origin::Trace => {
            Some(Location { device: profile.names.devices.get(&ordinal)?, is_inferred: false })
        }
        // Its launches do not say which of several numbers they were made under.
        _ => locate(profile, process, (0, Some(ordinal))).filter(|location| {
            !location.is_inferred || profile.tensors.of_process(process).count() == 1
        }),
    }
}

/// Each process's use of each of its GPUs, in the order of processes and then of GPUs.
pub fn gpu_usage(profile: &Profile) -> Vec<ProcessGpuUsage<'_>> {
    let estimate = |gpu: &Gpu| (gpu.device.index, gpu.estimate.time_by_process());
    let estimates = BTreeMap::from_iter(profile.gpus().map(estimate));
    let mut usages = Vec::new();
    for process in profile.names.processes.values() {
        let gpus = Vec::from_iter(profile.gpus().filter(|gpu| gpu.is_used_by(process.key)));
        let mut launches = BTreeMap::<Option<u32>, u64>::new();
        for (context, count) in launches_of(profile, process.key) {
            let location = locate(profile, process.key, (context, None));
            let total = launches.entry(location.map(|location| location.device.index)).or_default();
            *total = total.saturating_add(count);
        }
        let launches_on = |gpu: &Gpu| launches.get(&Some(gpu.device.index)).copied().unwrap_or(0);
        let busy = |gpu: &Gpu| estimates[&gpu.device.index].get(&process.key).copied().unwrap_or(0);
        let is_far_below_another = |gpu: &Gpu, work: &dyn Fn(&Gpu) -> u64| {
            gpus.iter().any(|other| work(other) > work(gpu).saturating_mul(STRAY_RATIO))
        };
        for &gpu in &gpus {
            let is_less_busy = is_far_below_another(gpu, &busy);
            let has_fewer_launches = is_far_below_another(gpu, &launches_on);
            let are_all_located = !launches.contains_key(&None);
            let is_stray = is_less_busy
                && (has_fewer_launches || launches_on(gpu) == 0 && are_all_located)
                || has_fewer_launches && busy(gpu) == 0 && gpu.observed() > 0 && are_all_located;
            usages.push(usage_of(profile, process, &gpu.device, is_stray));
        }
    }
    usages
}

fn usage_of<'a>(
    profile: &'a Profile,
    process: &'a Process,
    device: &'a Device,
    is_stray: bool,
) -> ProcessGpuUsage<'a> {
    let key = process.key;
    let is_here = |device_ref| {
        locate(profile, key, device_ref)
            .is_some_and(|location| location.device.index == device.index)
    };
    let memory = profile.memory.processes.get(&key);
    let readings = memory.and_then(|memory| memory.readings.get(&device.index));
    let highest = readings.map(|readings| balance(profile, key, device, &readings.highest));
    let fullest = readings.map(|readings| balance(profile, key, device, &readings.fullest));
    let mut created = profile.names.contexts_of(key).filter(|context| context.site.thread != 0);
    let context = created.clone().find(|context| is_here((context.what.key, None)));
    let has_unknown_gpu =
        |context: &WithSite<Context>| locate(profile, key, (context.what.key, None)).is_none();
    let held = profile.gpus().filter(|gpu| gpu.is_used_by(key)).map(|gpu| gpu.device.index);
    ProcessGpuUsage {
        process,
        device,
        ordinal: profile.names.ordinal_of(key, device, &Vec::from_iter(held)),
        context,
        was_there_before: context.is_none()
            && profile.can_hold(DataKind::DriverCalls)
            && !created.any(has_unknown_gpu),
        highest,
        near_peak: if memory.is_some_and(|memory| memory.peak > 0) { fullest } else { highest },
        is_stray,
    }
}

fn balance(profile: &Profile, process: u32, device: &Device, reading: &Reading) -> MemoryBalance {
    let mut balance = MemoryBalance { bytes: reading.bytes, ..MemoryBalance::default() };
    for (&device_ref, &bytes) in reading.traced.iter().filter(|(_, bytes)| **bytes > 0) {
        match locate(profile, process, device_ref) {
            Some(location) if location.device.index == device.index => {
                balance.traced = balance.traced.saturating_add(bytes);
                balance.is_inferred |= location.is_inferred;
            }
            Some(_) => {}
            None => balance.unplaced = balance.unplaced.saturating_add(bytes),
        }
    }
    balance
}

/// The memory that NVML counts and no traced allocation explains, at the process's peak.
///
/// NVML may have missed the peak. What a pool had handed out then, it may have held in reserve at
/// the time of the reading.
pub(super) fn untraced_at_peak(
    profile: &Profile,
    usage: &ProcessGpuUsage<'_>,
    balance: MemoryBalance,
) -> u64 {
    let key = usage.process.key;
    let mut traced = 0u64;
    let mut pooled = 0u64;
    for (origin, at_peak, _) in
        profile.memory.processes.get(&key).iter().flat_map(|memory| memory.origins())
    {
        let location = locate(profile, key, origin.device_ref);
        let is_here = location.is_some_and(|location| location.device.index == usage.device.index);
        let bytes = if is_here && origin.kind != MemoryKind::Managed { at_peak } else { 0 };
        traced = traced.saturating_add(bytes);
        pooled = pooled.saturating_add(if origin.kind == MemoryKind::Pooled { bytes } else { 0 });
    }
    let handed_out = pooled.min(traced.saturating_sub(balance.traced));
    balance.unexplained().checked_sub(handed_out).unwrap_or(balance.unexplained())
}

fn first_context<'a>(
    profile: &'a Profile,
    process: u32,
    device: &Device,
) -> Option<&'a WithSite<Context>> {
    let mut contexts = profile.names.contexts_of(process);
    contexts.find(|context| context.site.thread != 0 && context.what.uuid == device.uuid)
}

/// By context.
fn launches_of(profile: &Profile, process: u32) -> impl Iterator<Item = (u32, u64)> {
    let own = profile.launches.range((process, 0)..=(process, u32::MAX));
    own.map(|(&(_, context), &count)| (context, count))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
