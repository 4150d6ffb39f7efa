//! Which stacks made the tensors in each process's GPU memory.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::FxHashMap;

use super::{
    period::Period,
    series::{History, Levels, Scope, Series},
};
use crate::recording::{Record, Stack, TensorGroup, TensorTotals, WithSite};

/// The tensors that one stack has made.
#[derive(Default)]
pub struct StackTensors {
    pub stack: Stack,
    pub is_freed_by_backward: bool,
    /// The fewest bytes that it had in each period, which leaves out what only passes.
    pub kept: Levels,
    /// Its bytes at the peak of the latest period.
    latest: u64,
    /// The number of a peak of the GPU, and `latest` at that peak. Set at the first change after it.
    at_peak: (u64, u64),
    raised: Series,
    lowered: Series,
}

impl StackTensors {
    pub(super) fn history(&self) -> History<'_> {
        History::Held { raised: &self.raised, lowered: &self.lowered }
    }
}

/// One process's tensors on one GPU.
#[derive(Default)]
pub struct DeviceTensors {
    pub peak_allocated: u64,
    pub peak_reserved: u64,
    /// The latest period.
    pub last: TensorTotals,
    pub allocated: Levels,
    pub reserved: Levels,
    /// As [`TensorTotals::fragmented_growth`], over all periods.
    pub fragmented_growth: u64,
    /// The tensors that are in no group.
    pub unattributed: StackTensors,
    groups: FxHashMap<u32, StackTensors>,
    /// The sum of the groups' latest bytes.
    attributed: u64,
    peak_number: u64,
    /// Whether the peak so far lies before the window, and did not last.
    is_peak_stale: bool,
    /// The groups of the period that comes next.
    pending: Vec<WithSite<TensorGroup>>,
}

impl DeviceTensors {
    /// Each group, with its bytes at the peak.
    pub fn groups(&self) -> impl Iterator<Item = (&StackTensors, u64)> {
        self.groups.values().map(|group| (group, self.bytes_at_peak(group)))
    }

    /// The bytes at the peak whose making was not seen.
    pub fn unattributed_at_peak(&self) -> u64 {
        self.bytes_at_peak(&self.unattributed)
    }

    /// The stacks that have tensors at the peak of the latest period, with their bytes.
    pub(super) fn latest_holders(&self) -> impl Iterator<Item = (&Stack, u64)> {
        let holders = self.groups.values().map(|group| (&group.stack, group.latest));
        holders.filter(|&(_, bytes)| bytes > 0)
    }

    fn bytes_at_peak(&self, group: &StackTensors) -> u64 {
        if group.at_peak.0 == self.peak_number { group.at_peak.1 } else { group.latest }
    }

    fn add_period(&mut self, totals: &TensorTotals, scope: Scope) {
        let window = scope.window;
        let start = totals.start.max(window.start);
        // Before the window there are no peaks, only what is live as it opens.
        let is_early = totals.start < window.start && totals.end <= window.start;
        for WithSite { site, what } in std::mem::take(&mut self.pending) {
            let group = self.groups.entry(what.key).or_default();
            group.stack = site.stack;
            group.is_freed_by_backward |= what.is_freed_by_backward;
            if is_early {
                group.kept = Levels::default();
            }
            group.kept.add(window, start, what.lowest);
            self.attributed =
                self.attributed.saturating_sub(group.latest).saturating_add(what.at_peak);
            set_latest(group, what.at_peak, self.peak_number, start, scope);
        }
        let rest = totals.peak_allocated.saturating_sub(self.attributed);
        set_latest(&mut self.unattributed, rest, self.peak_number, start, scope);

        if is_early || self.is_peak_stale {
            self.peak_allocated = 0;
            self.peak_reserved = 0;
            self.allocated = Levels::default();
            self.reserved = Levels::default();
        }
        self.is_peak_stale = is_early && totals.lowest_allocated != totals.peak_allocated;
        // Of equal peaks the one with the most lines is shown, and not the step that the attach cut.
        let known = (self.peak_allocated, Reverse(self.unattributed_at_peak()));
        if (totals.peak_allocated, Reverse(rest)) > known || self.peak_allocated == 0 {
            self.peak_allocated = totals.peak_allocated;
            self.peak_number += 1;
        }
        self.peak_reserved = self.peak_reserved.max(totals.peak_reserved);
        if !is_early {
            self.fragmented_growth =
                self.fragmented_growth.saturating_add(totals.fragmented_growth);
        }
        for bytes in [totals.lowest_allocated, totals.peak_allocated, totals.allocated] {
            self.allocated.add(window, start, bytes);
        }
        for bytes in [totals.peak_reserved, totals.reserved] {
            self.reserved.add(window, start, bytes);
        }
        self.last = totals.clone();
    }
}

fn set_latest(group: &mut StackTensors, bytes: u64, peak_number: u64, time: u64, scope: Scope) {
    if group.at_peak.0 != peak_number {
        group.at_peak = (peak_number, group.latest);
    }
    let before = std::mem::replace(&mut group.latest, bytes);
    let series = if bytes < before { &mut group.lowered } else { &mut group.raised };
    series.add(scope, Period::instant(time).into(), bytes.abs_diff(before));
}

#[derive(Default)]
pub struct Tensors {
    /// By the process's key, and CUDA's number for the GPU.
    pub devices: BTreeMap<(u32, u32), DeviceTensors>,
}

impl Tensors {
    pub fn of_process(&self, process: u32) -> impl Iterator<Item = &DeviceTensors> {
        self.devices.range((process, 0)..=(process, u32::MAX)).map(|(_, device)| device)
    }

    pub(super) fn add(&mut self, record: &Record, scope: Scope) {
        match record {
            Record::TensorGroup(group) => {
                let key = (group.what.process, group.what.ordinal);
                self.devices.entry(key).or_default().pending.push(group.clone());
            }
            Record::TensorTotals(totals) => {
                let device = self.devices.entry((totals.process, totals.ordinal)).or_default();
                // Each segment repeats the latest period.
                if totals.start < scope.window.end && device.last != *totals {
                    device.add_period(totals, scope);
                }
                device.pending.clear();
            }
            _ => {}
        }
    }

    pub(super) fn finish(&mut self) {
        self.devices.retain(|_, device| device.peak_number > 0);
    }
}
