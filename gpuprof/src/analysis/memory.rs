//! Who holds each process's GPU memory, and how much of NVML's figure that explains.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use rustc_hash::FxHashMap;

use super::{
    names::{DeviceRef, Names},
    period::Period,
    series::{History, Levels, Scope, Series},
};
use crate::frameworks::is_for_torch_allocator;
use crate::recording::{
    Allocation, MILLISECOND, MemoryKind, ProcessReading, Record, SECOND, Stack, WithSite,
};

/// A reading reaches the recording sooner than this after the allocations of its time.
const MAX_READING_DELAY: u64 = 5 * SECOND;
/// NVML counts a change before its call returns, and takes a while to answer.
const TIME_TOLERANCE: u64 = 5 * MILLISECOND;
/// A reading has the time at which it was collected. After a slow call, or on a busy CPU, its figure
/// may be this much older.
const MAX_FIGURE_AGE: u64 = 250 * MILLISECOND;

/// Allocations that are alike in all but size.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AllocationSite {
    pub stack: Stack,
    pub kind: MemoryKind,
    pub device_ref: DeviceRef,
    /// Whether it grew PyTorch's pool. Its line need then have nothing to do with what is in there.
    pub is_cached: bool,
}

#[derive(Default)]
struct SiteMemory {
    live: u64,
    /// The number of a peak of the process, and `live` at that peak. Set at the first change after it.
    at_peak: (u64, u64),
    /// Its live allocations, the most that there have been, and when it last made one.
    count: u64,
    most: u64,
    last_raised: u64,
    raised: Series,
    lowered: Series,
}

/// NVML's figure for a process on one GPU, and what was traced at that moment.
#[derive(Clone)]
pub struct Reading {
    pub bytes: u64,
    pub traced: BTreeMap<DeviceRef, u64>,
    /// For how long nothing changed around that moment. The longer, the surer that the two belong
    /// together.
    quiet_time: u64,
}

impl Reading {
    fn total(&self) -> u64 {
        self.traced.values().copied().fold(0, u64::saturating_add)
    }
}

pub struct Readings {
    pub highest: Reading,
    /// The one with the most traced, which is the nearest to the traced peak.
    pub fullest: Reading,
}

#[derive(Default)]
pub struct ProcessMemory {
    /// The most traced bytes, on all its GPUs together.
    pub peak: u64,
    pub pinned_peak: u64,
    /// The most that were live at one time.
    pub most_allocations: usize,
    pub traced: Levels,
    /// NVML's figure, by its index.
    pub used: BTreeMap<u32, Levels>,
    /// By NVML's index.
    pub readings: BTreeMap<u32, Readings>,
    live: u64,
    pinned: u64,
    peak_number: u64,
    sites: FxHashMap<AllocationSite, SiteMemory>,
    /// By key, with their sizes.
    allocations: FxHashMap<u64, (AllocationSite, u64)>,
    /// What NVML should count now, and the latest changes to that, each with its time.
    counted: BTreeMap<DeviceRef, u64>,
    changes: VecDeque<(u64, DeviceRef, i64)>,
}

impl ProcessMemory {
    /// Each allocation site's bytes at the process's peak, and at the end.
    pub fn origins(&self) -> impl Iterator<Item = (&AllocationSite, u64, u64)> {
        self.sites.iter().map(|(site, &SiteMemory { live, at_peak: (peak, bytes), .. })| {
            (site, if peak == self.peak_number { bytes } else { live }, live)
        })
    }

    /// The sites that have had several allocations at once and made one after `time`, each with its
    /// bytes at the process's peak.
    pub(super) fn hoarders(&self, time: u64) -> impl Iterator<Item = (&AllocationSite, u64)> {
        let is_growing = move |usage: &SiteMemory| usage.most >= 3 && usage.last_raised > time;
        self.origins()
            .filter(move |(site, ..)| is_growing(&self.sites[*site]))
            .map(|(site, at_peak, _)| (site, at_peak))
    }

    pub(super) fn history(&self, site: &AllocationSite) -> History<'_> {
        let SiteMemory { raised, lowered, .. } = &self.sites[site];
        History::Held { raised, lowered }
    }

    fn change(&mut self, site: &AllocationSite, bytes: i64, time: u64, scope: Scope) {
        // Before the window there are no peaks, only what is live as it opens.
        let is_early = time < scope.window.start;
        if site.kind == MemoryKind::Pinned {
            self.pinned = self.pinned.saturating_add_signed(bytes);
            return self.pinned_peak = self.pinned.max(if is_early { 0 } else { self.pinned_peak });
        }
        let usage = self.sites.entry(site.clone()).or_default();
        if usage.at_peak.0 != self.peak_number {
            usage.at_peak = (self.peak_number, usage.live);
        }
        usage.live = usage.live.saturating_add_signed(bytes);
        usage.count = usage.count.saturating_add_signed(bytes.signum());
        usage.most = usage.most.max(usage.count);
        usage.last_raised = if bytes > 0 { time } else { usage.last_raised };
        let counted_at = time.max(scope.window.start);
        let series = if bytes < 0 { &mut usage.lowered } else { &mut usage.raised };
        series.add(scope, Period::instant(counted_at).into(), bytes.unsigned_abs());
        self.live = self.live.saturating_add_signed(bytes);
        if is_early {
            self.traced = Levels::default();
        }
        self.traced.add(scope.window, counted_at, self.live);
        if self.live > self.peak || is_early {
            self.peak = self.live;
            self.peak_number += 1;
        }
        // NVML leaves managed memory out of a process's figure.
        if site.kind != MemoryKind::Managed {
            let counted = self.counted.entry(site.device_ref).or_default();
            *counted = counted.saturating_add_signed(bytes);
            self.changes.push_back((time, site.device_ref, bytes));
        }
    }

    fn read(&mut self, device: u32, bytes: u64, time: u64) {
        let distances = self.changes.iter().map(|change| change.0.abs_diff(time));
        let quiet_time = distances.fold(MAX_FIGURE_AGE, u64::min).saturating_sub(TIME_TOLERANCE);
        let mut candidate = Reading { bytes, traced: self.counted.clone(), quiet_time };
        // Of what was traced around that time, NVML has seen the most that fits.
        let fit = |reading: &Reading| {
            (reading.total() <= bytes, Reverse(reading.total().abs_diff(bytes)))
        };
        let mut new = candidate.clone();
        let since = self
            .changes
            .iter()
            .rev()
            .filter(|change| change.0 > time.saturating_sub(TIME_TOLERANCE));
        for &(changed, device_ref, change) in since {
            candidate
                .traced
                .entry(device_ref)
                .and_modify(|traced| *traced = traced.saturating_sub_signed(change));
            if changed > time.saturating_add(TIME_TOLERANCE) || fit(&candidate) > fit(&new) {
                new = candidate.clone();
            }
        }
        let first = || Readings { highest: new.clone(), fullest: new.clone() };
        let Readings { highest, fullest } = self.readings.entry(device).or_insert_with(first);
        let fullness =
            |reading: &Reading| (reading.total(), reading.quiet_time, Reverse(reading.bytes));
        if fullness(&new) >= fullness(fullest) {
            *fullest = new.clone();
        }
        let height = |reading: &Reading| (reading.bytes, reading.quiet_time, reading.total());
        if height(&new) >= height(highest) {
            *highest = new;
        }
    }
}

#[derive(Default)]
pub struct Memory {
    /// By key.
    pub processes: BTreeMap<u32, ProcessMemory>,
    pub scope: Scope,
    /// Readings that are newer than the allocations so far, each with its process's key.
    pending: Vec<(u32, ProcessReading)>,
}

impl Memory {
    /// `original` is `record` with its native frames.
    pub fn add(&mut self, record: &Record, original: &Record, names: &Names) {
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        let scope = self.scope;
        let window = self.scope.window;
        match record {
            Record::Allocation(WithSite { site, what }) if what.time < window.end => {
                let Allocation { key, context, ordinal, bytes, time, .. } = *what;
                let stack = site.stack.clone();
                let kind = what.kind();
                let is_cached = kind != MemoryKind::Pooled
                    && matches!(original, Record::Allocation(full) if is_for_torch_allocator(&full.site.stack));
                let site =
                    AllocationSite { stack, kind, device_ref: (context, ordinal), is_cached };
                let memory = self.processes.entry(what.process).or_default();
                // Each segment repeats those that are live.
                if memory.allocations.insert(key, (site.clone(), bytes)).is_none() {
                    memory.change(&site, signed(bytes), time, scope);
                    memory.most_allocations = memory.most_allocations.max(memory.allocations.len());
                }
            }
            Record::Free(free) if free.time < window.end => {
                let memory = self.processes.entry(free.process).or_default();
                if let Some((site, bytes)) = memory.allocations.remove(&free.key) {
                    memory.change(&site, -signed(bytes), free.time, scope);
                }
            }
            Record::ProcessReading(reading)
                if reading.used_bytes.is_some() && window.contains(reading.time) =>
            {
                self.pending
                    .extend(names.process_of_reading(reading).map(|key| (key, reading.clone())));
            }
            Record::Checkpoint(checkpoint) => {
                self.settle(checkpoint.time.saturating_sub(TIME_TOLERANCE))
            }
            _ => {}
        }
    }

    pub fn finish(&mut self) {
        self.settle(u64::MAX);
    }

    fn settle(&mut self, time: u64) {
        for (key, reading) in self.pending.extract_if(.., |(_, reading)| reading.time <= time) {
            let bytes = reading.used_bytes.unwrap_or(0);
            let memory = self.processes.entry(key).or_default();
            memory.read(reading.device, bytes, reading.time);
            let used = memory.used.entry(reading.device).or_default();
            used.add(self.scope.window, reading.time, bytes);
        }
        for memory in self.processes.values_mut() {
            memory.changes.retain(|change| change.0 >= time.saturating_sub(MAX_READING_DELAY));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_that_was_stamped_late_gives_way_to_one_from_a_quiet_time() {
        let site = AllocationSite {
            stack: Stack::default(),
            kind: MemoryKind::Plain,
            device_ref: (1, None),
            is_cached: false,
        };
        let mut memory = ProcessMemory::default();
        memory.change(&site, 5000, SECOND, Scope::default());
        // NVML gave this figure before the allocation.
        memory.read(0, 400, SECOND + 30 * MILLISECOND);
        memory.read(0, 5400, 2 * SECOND);
        let fullest = &memory.readings[&0].fullest;
        assert_eq!((fullest.bytes, fullest.total()), (5400, 5000));
    }
}
