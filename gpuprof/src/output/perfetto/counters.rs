//! The counter tracks: NVML's readings, traced memory, tensors, and sums of launches and copies.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    groups::{Groups, Owner},
    wire::{self, Track},
};
use crate::{
    analysis::{Accrual, Period},
    recording::{
        Activity, Allocation, DeviceReading, Free, MemoryKind, ProcessReading, SUM_PERIOD, Sum,
        TensorTotals,
    },
};

const BYTES: &str = "bytes";
const LAUNCHES: Metric = Metric::new("launches per 100 ms (summed)", "launches");
const COPIES: Metric = Metric::new("bytes copied per 100 ms (summed)", BYTES);
const ALLOCATED: Metric = Metric::new("GPU memory allocated while recorded", BYTES);
const PINNED: Metric = Metric::new("pinned host memory allocated while recorded", BYTES);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Metric {
    name: &'static str,
    unit: &'static str,
    /// For what a process has on each GPU.
    gpu: Option<u32>,
    /// The same, where only CUDA's number for the GPU is known.
    ordinal: Option<u32>,
}

impl Metric {
    const fn new(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, gpu: None, ordinal: None }
    }
}

type Key = (Owner, Metric);

#[derive(Default)]
struct CounterTrack {
    track: Option<u64>,
    /// The latest, which is not written while it lies before the window.
    value: Option<f64>,
    /// Until when the latest sum holds.
    until: Option<u64>,
}

#[derive(Default)]
pub struct Counters {
    tracks: BTreeMap<Key, CounterTrack>,
    /// By the period's number, until no more are expected.
    sums: BTreeMap<(u64, Key), u64>,
    /// The number of the first period that is not written.
    first_unflushed: u64,
    /// By process and key.
    live: FxHashMap<(u32, u64), (Metric, u64)>,
    /// The latest, by process and CUDA's number for the GPU.
    tensors: FxHashMap<(u32, u32), TensorTotals>,
}

impl Counters {
    pub fn add_device(&mut self, reading: &DeviceReading, groups: &mut Groups<'_, '_>) {
        if !groups.profile.gpus().any(|gpu| gpu.device.index == reading.device) {
            return;
        }
        for (name, unit, value) in [
            ("utilisation (NVML, sampled)", "%", reading.busy_percent.map(f64::from)),
            ("memory in use (NVML)", BYTES, reading.used_bytes.map(|bytes| bytes as f64)),
            ("power (NVML)", "W", reading.milliwatts.map(|power| f64::from(power) / 1000.0)),
            ("SM clock (NVML)", "MHz", reading.megahertz.map(f64::from)),
            ("SM activity (NVML, sampled)", "%", reading.sm_percent.map(f64::from)),
            ("tensor activity (NVML, sampled)", "%", reading.tensor_percent.map(f64::from)),
            ("PCIe in (NVML, sampled)", "B/s", reading.pcie_in.map(|rate| rate as f64)),
            ("PCIe out (NVML, sampled)", "B/s", reading.pcie_out.map(|rate| rate as f64)),
        ] {
            let key = (Owner::Gpu(reading.device), Metric::new(name, unit));
            value.inspect(|&value| self.set(key, reading.time, value, groups));
        }
    }

    pub fn add_process(&mut self, reading: &ProcessReading, groups: &mut Groups<'_, '_>) {
        if let Some(bytes) = reading.used_bytes
            && let Some(process) = groups.profile.names.with_pid(reading.pid)
            && groups.profile.is_process_selected(process.key)
        {
            let metric =
                Metric { gpu: Some(reading.device), ..Metric::new("memory (NVML)", BYTES) };
            self.set((Owner::Process(process.key), metric), reading.time, bytes as f64, groups);
        }
    }

    pub fn allocate(&mut self, block: &Allocation, groups: &mut Groups<'_, '_>) {
        let metric = if block.kind() == MemoryKind::Pinned { PINNED } else { ALLOCATED };
        // Each segment repeats those that are live.
        if groups.profile.is_process_selected(block.process)
            && self.live.insert((block.process, block.key), (metric, block.bytes)).is_none()
        {
            self.add_to(
                (Owner::Process(block.process), metric),
                block.time,
                block.bytes as f64,
                groups,
            );
        }
    }

    pub fn free(&mut self, free: &Free, groups: &mut Groups<'_, '_>) {
        if let Some((metric, bytes)) = self.live.remove(&(free.process, free.key)) {
            self.add_to((Owner::Process(free.process), metric), free.time, -(bytes as f64), groups);
        }
    }

    /// A period's peak has no time of its own, so it lasts for all the period.
    pub fn add_tensors(&mut self, totals: &TensorTotals, groups: &mut Groups<'_, '_>) {
        let earlier = self.tensors.insert((totals.process, totals.ordinal), totals.clone());
        // Each segment repeats the latest period.
        if earlier.as_ref() == Some(totals) || !groups.profile.is_process_selected(totals.process) {
            return;
        }
        for (name, peak, last) in [
            ("allocated to tensors", totals.peak_allocated, totals.allocated),
            ("reserved by PyTorch", totals.peak_reserved, totals.reserved),
        ] {
            let metric = Metric { ordinal: Some(totals.ordinal), ..Metric::new(name, BYTES) };
            let key = (Owner::Process(totals.process), metric);
            self.set(key, totals.start, peak as f64, groups);
            if last != peak {
                self.set(key, totals.end, last as f64, groups);
            }
        }
    }

    /// Takes the sum of a call.
    pub fn add_sum(&mut self, sum: &Sum, groups: &Groups<'_, '_>) {
        let (metric, each) = match sum.site.activity {
            Activity::Launch => (LAUNCHES, 1),
            Activity::Copy if sum.detail.status == 0 => (COPIES, sum.detail.bytes.unwrap_or(0)),
            _ => return,
        };
        let period = Period { start: sum.first, end: sum.last.saturating_add(1) };
        let amount = Accrual::from(period)
            .within(groups.requested, sum.weighted_count().saturating_mul(each));
        if let Some((process, thread)) = groups.profile.names.owner(sum.site.thread)
            && groups.profile.is_thread_selected(thread.key)
            && amount > 0
        {
            let number =
                (sum.first.max(groups.window.start) / SUM_PERIOD).max(self.first_unflushed);
            let total =
                self.sums.entry((number, (Owner::Process(process.key), metric))).or_default();
            *total = total.saturating_add(amount);
        }
    }

    /// Writes the sums of the periods before `time`.
    pub fn flush_before(&mut self, time: u64, groups: &mut Groups<'_, '_>) {
        self.first_unflushed = self.first_unflushed.max(time / SUM_PERIOD);
        while let Some(entry) =
            self.sums.first_entry().filter(|entry| entry.key().0 < self.first_unflushed)
        {
            let ((number, key), amount) = entry.remove_entry();
            let start = number * SUM_PERIOD;
            let until = self.tracks.entry(key).or_default().until.replace(start + SUM_PERIOD);
            until
                .filter(|&until| until < start)
                .inspect(|&until| self.write(key, until, 0.0, groups));
            self.write(key, start.max(groups.window.start), amount as f64, groups);
        }
    }

    pub fn finish(mut self, groups: &mut Groups<'_, '_>) {
        self.flush_before(u64::MAX, groups);
        for key in Vec::from_iter(self.tracks.keys().copied()) {
            let process_end = match key.0 {
                Owner::Process(key) => {
                    groups.profile.names.processes.get(&key).and_then(|process| process.end)
                }
                _ => None,
            };
            match self.tracks[&key].until.or(process_end) {
                Some(end) if end < groups.window.start => {}
                Some(end) if end < groups.window.end => self.set(key, end, 0.0, groups),
                _ => self.write_initial_value(key, groups),
            }
        }
    }

    fn add_to(&mut self, key: Key, time: u64, change: f64, groups: &mut Groups<'_, '_>) {
        let level = self.tracks.get(&key).and_then(|state| state.value).unwrap_or(0.0);
        self.set(key, time, level + change, groups);
    }

    fn set(&mut self, key: Key, time: u64, value: f64, groups: &mut Groups<'_, '_>) {
        if time < groups.window.start {
            self.tracks.entry(key).or_default().value = Some(value);
        } else if time <= groups.window.end {
            self.write_initial_value(key, groups);
            self.write(key, time, value, groups);
        }
    }

    /// Starts a track at the level that it had reached before the window.
    fn write_initial_value(&mut self, key: Key, groups: &mut Groups<'_, '_>) {
        if let Some(&CounterTrack { track: None, value: Some(value), .. }) = self.tracks.get(&key) {
            self.write(key, groups.window.start, value, groups);
        }
    }

    fn write(&mut self, key: Key, time: u64, value: f64, groups: &mut Groups<'_, '_>) {
        let state = self.tracks.entry(key).or_default();
        let (owner, Metric { name, unit, gpu, ordinal }) = key;
        let track = *state.track.get_or_insert_with(|| {
            let gpu = gpu.and_then(|index| groups.label(Owner::Gpu(index)));
            let gpu = gpu.or(ordinal.map(|ordinal| format!("cuda:{ordinal}")));
            let name = gpu.map_or(name.into(), |gpu| format!("{name} on {gpu}"));
            let counter = Some(match unit {
                BYTES => wire::Counter { unit: wire::BYTES, unit_name: String::new() },
                _ => wire::Counter { unit: 0, unit_name: unit.into() },
            });
            let parent = groups.track(owner);
            groups.writer().track(Track { name, parent, counter, ..Track::default() })
        });
        state.value = Some(value);
        groups.writer().count(track, time, value);
    }
}
