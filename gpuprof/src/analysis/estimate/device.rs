//! One GPU's readings from NVML, and its estimated time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{condition::GpuCondition, lag::LAG};
use crate::{
    analysis::{
        gpu_time::{Certainty, GpuTime, Share},
        period::Period,
        series::{Levels, Scope},
    },
    recording::{Device, DeviceReading, MILLISECOND, ProcessReading, SECOND},
};

/// A longer time between two readings is a hole, of which nothing is known.
const LONGEST_INTERVAL: u64 = 2 * SECOND;
/// A load also covers this much time in which the readings had none, as under MIG.
const LONGEST_BRIDGE: u64 = SECOND / 3;
/// Under this load a GPU has run out of work at some moment. Gaps between queued kernels take less.
const IDLE_BELOW_PERCENT: u32 = 80;
/// Entries this close in time are from one round of listing.
const ONE_LISTING: u64 = 50 * MILLISECOND;

/// A reading whose period had a moment with no work queued.
#[derive(Clone, Copy)]
pub(super) struct IdleReading {
    pub time: u64,
    /// Later readings show nothing of the work from before that moment.
    pub last_repeat: u64,
}

impl IdleReading {
    pub const NEVER: Self = Self { time: u64::MAX, last_repeat: u64::MAX };
}

/// One GPU's totals. Times are nanoseconds.
#[derive(Default)]
pub struct Gpu {
    pub device: Device,
    pub estimate: GpuTime,
    pub latest_percent: Option<u32>,
    pub latest_milliwatts: Option<u32>,
    pub peak_used_bytes: Option<u64>,
    pub used_bytes: Levels,
    pub peak_milliwatts: Option<u32>,
    pub condition: GpuCondition,
    /// The most that the job's processes held at one time.
    pub peak_job_bytes: Option<u64>,
    /// The most that each process outside the job held, by PID. Zero is the unknown one.
    pub outsiders: BTreeMap<u32, u64>,
    /// The time of the latest listing, and what each of them held in it, by key.
    listing: (u64, BTreeMap<u32, u64>),
    /// The keys of the job's processes that NVML has named here.
    pub(super) users: BTreeSet<u32>,
    /// The sum of the shares of the load that NVML has given each of them.
    pub(super) reported_loads: BTreeMap<u32, u64>,
    /// Intervals not yet attributed, each with its busy percentage.
    pub(super) pending: VecDeque<(Period, u32)>,
    /// The recent ones, in order.
    pub(super) idle_readings: VecDeque<IdleReading>,
    /// What NVML has lately said of processes.
    pub(super) process_readings: Vec<ProcessReading>,
    /// Whether it alone can have run the job's work, though NVML never said so.
    pub(super) is_presumed: bool,
    /// The keys of the processes that have been charged busy time.
    pub(super) busy_for: BTreeSet<u32>,
    last_reading: Option<u64>,
}

impl Gpu {
    pub(super) fn new(scope: Scope) -> Self {
        Self { estimate: GpuTime::new(scope), ..Self::default() }
    }

    pub(super) fn keep_users(&mut self, is_kept: impl Fn(&u32) -> bool) {
        self.users.retain(&is_kept);
        self.is_presumed &= self.busy_for.iter().any(is_kept);
    }

    pub fn is_named(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn is_used(&self) -> bool {
        self.is_named() || self.is_presumed
    }

    pub fn is_used_by(&self, key: u32) -> bool {
        self.users.contains(&key)
    }

    /// The sum of the loads that NVML has reported for a process here, to compare with its other GPUs.
    pub fn credited(&self, key: u32) -> u64 {
        self.reported_loads.get(&key).copied().unwrap_or(0)
    }

    pub fn worked_for(&self, key: u32) -> bool {
        self.busy_for.contains(&key)
    }

    /// The time that the readings cover.
    pub fn observed(&self) -> u64 {
        self.estimate.total()
    }

    pub fn busy(&self) -> u64 {
        self.estimate.time_of(Share::is_busy)
    }

    /// The busy time that is known to be the job's.
    pub fn busy_for_job(&self) -> u64 {
        self.estimate.time_of(|share| {
            matches!(share, Share::Job { certainty: Certainty::Named, .. } | Share::Unselected)
        })
    }

    /// The busy time that may or may not be the job's.
    pub fn busy_in_doubt(&self) -> u64 {
        self.busy() - self.busy_for_job() - self.busy_for_others()
    }

    pub fn busy_for_others(&self) -> u64 {
        self.estimate.time_of(|share| *share == Share::Others)
    }

    pub(super) fn add_job_bytes(&mut self, time: u64, key: u32, bytes: u64) {
        if time.abs_diff(self.listing.0) > ONE_LISTING {
            self.listing = (time, BTreeMap::new());
        }
        self.listing.1.insert(key, bytes);
        let sum = self.listing.1.values().copied().reduce(u64::saturating_add);
        self.peak_job_bytes = self.peak_job_bytes.max(sum);
    }

    pub(super) fn read(&mut self, reading: &DeviceReading, window: Period) {
        if window.contains(reading.time) {
            self.condition.read(reading);
            self.peak_used_bytes = self.peak_used_bytes.max(reading.used_bytes);
            self.latest_milliwatts = reading.milliwatts.or(self.latest_milliwatts);
            self.peak_milliwatts = self.peak_milliwatts.max(reading.milliwatts);
        }
        if let Some(bytes) = reading.used_bytes {
            self.used_bytes.add(window, reading.time, bytes);
        }
        let is_recent = |last: u64| reading.time.saturating_sub(last) < LONGEST_BRIDGE;
        if reading.busy_percent.is_none() && self.last_reading.is_some_and(is_recent) {
            return;
        }
        self.latest_percent = reading.busy_percent;
        if let Some(percent @ ..IDLE_BELOW_PERCENT) = reading.busy_percent {
            let last_repeat = reading.time.saturating_add(if percent == 0 { 0 } else { LAG / 2 });
            self.idle_readings.push_back(IdleReading { time: reading.time, last_repeat });
        }
        if let (Some(start), Some(percent)) = (self.last_reading, reading.busy_percent)
            && (1..=LONGEST_INTERVAL).contains(&reading.time.saturating_sub(start))
        {
            self.pending.push_back((Period { start, end: reading.time }, percent.min(100)));
        }
        self.last_reading = Some(reading.time);
    }

    pub(super) fn charge(&mut self, share: Share, interval: Period, time: u64) {
        if let Share::Job { process, .. } = share {
            self.busy_for.insert(process);
        }
        self.estimate.charge(share, interval, time);
    }
}
