use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::history::Period;
use crate::{
    analysis::prune,
    recording::{Device, DeviceReading, ProcessReading, SECOND, Site, Stack},
};

/// A longer time between two readings is a hole, of which nothing is known.
const LONGEST_INTERVAL: u64 = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Certainty {
    /// NVML named the process.
    Named,
    /// The process had work queued, and NVML could not say whose the load was.
    MayIncludeOthers,
}

/// Whom a part of a GPU's time is put down to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Share {
    /// `line` is `None` if the process launched nothing while it was recorded.
    Job {
        process: u32,
        line: Option<Stack>,
        certainty: Certainty,
    },
    Others,
    Unknown,
    /// Idle, while a thread that feeds it was doing this.
    Idle(Option<Site>),
}

/// One GPU's totals. Times are nanoseconds.
#[derive(Default)]
pub struct Gpu {
    pub device: Device,
    pub shares: FxHashMap<Share, u64>,
    pub latest_percent: Option<u32>,
    pub peak_used_bytes: Option<u64>,
    pub peak_milliwatts: Option<u32>,
    /// The peak of each process of the job, by key.
    pub peak_job_bytes: BTreeMap<u32, u64>,
    /// The keys of the job's processes that NVML has named here.
    pub(super) users: BTreeSet<u32>,
    /// Intervals not yet shared out, each with its busy percentage.
    pub(super) pending: VecDeque<(Period, u32)>,
    /// What NVML has lately said of processes.
    pub(super) sightings: Vec<ProcessReading>,
    /// Whether it alone can have run the job's work, though NVML never said so.
    pub(super) is_presumed: bool,
    /// The keys of the processes that have been charged busy time.
    pub(super) busy_for: BTreeSet<u32>,
    last_reading: Option<u64>,
}

impl Gpu {
    pub(super) fn is_named(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn is_used(&self) -> bool {
        self.is_named() || self.is_presumed
    }

    pub fn worked_for(&self, key: u32) -> bool {
        self.busy_for.contains(&key)
    }

    /// The time that the readings cover.
    pub fn observed(&self) -> u64 {
        self.time_of(|_| true)
    }

    pub fn busy(&self) -> u64 {
        self.time_of(|share| !matches!(share, Share::Idle(_)))
    }

    /// The busy time that is known to be the job's.
    pub fn busy_for_job(&self) -> u64 {
        self.time_of(|share| matches!(share, Share::Job { certainty: Certainty::Named, .. }))
    }

    pub fn busy_for_others(&self) -> u64 {
        self.time_of(|share| *share == Share::Others)
    }

    fn time_of(&self, wanted: impl Fn(&Share) -> bool) -> u64 {
        self.shares.iter().filter(|(share, _)| wanted(share)).map(|(_, time)| time).sum()
    }

    pub(super) fn read(&mut self, reading: &DeviceReading) {
        self.latest_percent = reading.busy_percent;
        self.peak_used_bytes = self.peak_used_bytes.max(reading.used_bytes);
        self.peak_milliwatts = self.peak_milliwatts.max(reading.milliwatts);
        if let (Some(start), Some(percent)) = (self.last_reading, reading.busy_percent)
            && (1..=LONGEST_INTERVAL).contains(&reading.time.saturating_sub(start))
        {
            self.pending.push_back((Period { start, end: reading.time }, percent.min(100)));
        }
        self.last_reading = Some(reading.time);
    }

    /// Returns whether it lumped any stacks together.
    pub(in crate::analysis) fn prune(&mut self) -> bool {
        let depth = |share: &Share| match share {
            Share::Job { line: Some(stack), .. } | Share::Idle(Some(Site { stack, .. })) => {
                stack.depth()
            }
            _ => 0,
        };
        let lightest = prune::take_lightest(&mut self.shares, depth, |&time| time);
        let has_lumped = !lightest.is_empty();
        for (mut share, time) in lightest {
            if let Share::Job { line: Some(stack), .. } | Share::Idle(Some(Site { stack, .. })) =
                &mut share
            {
                *stack = prune::lump();
            }
            self.charge(share, time);
        }
        has_lumped
    }

    pub(super) fn charge(&mut self, share: Share, time: u64) {
        if let Share::Job { process, .. } = share {
            self.busy_for.insert(process);
        }
        *self.shares.entry(share).or_default() += time;
    }
}
