//! A GPU's time by stack: what its flame graph shows.

use rustc_hash::FxHashMap;

use super::{
    period::{Period, split},
    prune,
    series::{Accrual, Scope, Series},
    table::Table,
};
use crate::recording::{Detail, Site, Stack};

/// Where a figure of GPU time comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuTimeSource {
    /// From NVML's utilisation and the job's launches.
    Estimated,
    /// From timed operations. Those that overlap share that time.
    Measured,
    /// From timed operations, each at its full length.
    Sums,
}

/// How sure it is that estimated time was the process's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Certainty {
    /// NVML named the process.
    Named,
    /// The process had work queued, and NVML could not say whose the load was.
    MayIncludeOthers,
}

/// What operations of one kind have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Work {
    pub process: u32,
    pub site: Site,
    /// Only a copy's direction and kind of host memory.
    pub detail: Detail,
}

/// What a part of a GPU's time is attributed to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Share {
    /// An estimate. `line` is `None` if the process launched nothing while it was recorded.
    Job {
        process: u32,
        line: Option<Stack>,
        /// Whether `line` is only what several launching lines have in common. It may then end in
        /// a function with no line, or be empty.
        is_common: bool,
        certainty: Certainty,
        /// Whether the launches may have gone to another of the process's GPUs.
        may_be_other_gpu: bool,
    },
    /// Busy for processes outside the job.
    Others,
    /// The job's, but outside the selection.
    Unselected,
    /// Busy, for an unknown process.
    Unknown,
    /// A measurement.
    Work(Work),
    /// In a hole in the measurements.
    NotMeasured,
    /// Idle, while a thread that launches its work was doing this.
    Idle(Option<Site>),
    /// Idle, though this, its next operation, had been launched.
    Queued(Work),
}

impl Share {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle(_) | Self::Queued(_))
    }

    pub fn is_busy(&self) -> bool {
        !self.is_idle() && *self != Self::NotMeasured
    }

    pub fn is_jobs(&self) -> bool {
        matches!(self, Self::Job { .. } | Self::Work(_))
    }

    fn stack_mut(&mut self) -> Option<&mut Stack> {
        match self {
            Self::Job { line, .. } => line.as_mut(),
            Self::Work(Work { site, .. })
            | Self::Queued(Work { site, .. })
            | Self::Idle(Some(site)) => Some(&mut site.stack),
            _ => None,
        }
    }
}

/// One GPU's time, by [`Share`]. Times are nanoseconds.
#[derive(Clone, Default)]
pub struct GpuTime {
    scope: Scope,
    shares: Table<Share, Series>,
}

impl GpuTime {
    pub(super) fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn shares(&self) -> impl Iterator<Item = (&Share, u64)> {
        self.series().map(|(share, series)| (share, series.total))
    }

    pub fn series(&self) -> impl Iterator<Item = (&Share, &Series)> {
        self.shares.iter()
    }

    pub fn total(&self) -> u64 {
        self.time_of(|_| true)
    }

    pub fn time_of(&self, wanted: impl Fn(&Share) -> bool) -> u64 {
        self.shares()
            .filter(|(share, _)| wanted(share))
            .fold(0, |sum, (_, time)| sum.saturating_add(time))
    }

    /// The job's busy time, by the keys of its processes.
    pub fn time_by_process(&self) -> FxHashMap<u32, u64> {
        let mut times = FxHashMap::<u32, u64>::default();
        for (share, time) in self.shares() {
            if let Share::Job { process, .. } | Share::Work(Work { process, .. }) = share {
                let total = times.entry(*process).or_default();
                *total = total.saturating_add(time);
            }
        }
        times
    }

    pub(super) fn charge<'a>(&mut self, share: Share, when: impl Into<Accrual<'a>>, time: u64) {
        let when = when.into();
        if when.within(self.scope.window, time) > 0 {
            self.shares.entry(share).or_default().add(self.scope, when, time);
        }
    }

    /// As [`Self::charge`] for each, but quicker.
    pub(super) fn charge_all(&mut self, period: Period, parts: impl Iterator<Item = (Share, u64)>) {
        let scope = self.scope;
        let when = Accrual::from(period);
        let parts = parts.filter(|&(_, time)| when.within(scope.window, time) > 0);
        self.shares.update_all(parts, |series, time| series.add(scope, when, time));
    }

    /// Makes room for `other` among the `wanted` shares, by their sizes, as far as they reach.
    pub(super) fn displace(&mut self, wanted: impl Fn(&Share) -> bool, mut other: Self) {
        let moved = other.total().min(self.time_of(&wanted));
        for (series, part) in split(moved, self.weighted(wanted)) {
            series.scale_to(series.total.saturating_sub(part));
        }
        let weighted = other.shares.drain(..).map(|(share, series)| {
            let total = series.total;
            ((share, series), total)
        });
        for ((share, mut series), part) in split(moved, weighted.collect()) {
            series.scale_to(part);
            self.shares.entry(share).or_default().absorb(series);
        }
    }

    fn weighted(&mut self, wanted: impl Fn(&Share) -> bool) -> Vec<(&mut Series, u64)> {
        let all = self.shares.iter_mut().filter(|(share, _)| wanted(share));
        all.map(|(_, series)| {
            let total = series.total;
            (series, total)
        })
        .collect()
    }

    pub(super) fn replace(&mut self, replacement: impl Fn(&Share) -> Option<Share>) {
        for (share, series) in std::mem::take(&mut *self.shares) {
            self.shares.entry(replacement(&share).unwrap_or(share)).or_default().absorb(series);
        }
    }

    /// Returns whether it merged any stacks.
    pub(super) fn prune(&mut self) -> bool {
        let depth = |share: &Share| share.clone().stack_mut().map_or(0, |stack| stack.depth());
        let lightest = prune::take_lightest(&mut *self.shares, depth, |series| series.total);
        let has_merged = !lightest.is_empty();
        for (mut share, series) in lightest {
            if let Some(stack) = share.stack_mut() {
                *stack = prune::placeholder();
            }
            self.shares.entry(share).or_default().absorb(series);
        }
        has_merged
    }
}
