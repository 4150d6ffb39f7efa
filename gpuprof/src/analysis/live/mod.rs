//! The answers of `top`, from a stream of records that may never end.
//!
//! Each second, the last few seconds are read into a fresh [`Profile`]. The second that has just
//! left that window is read once more, and joins the totals of all earlier time.

mod backlog;
mod gauge;
mod ranking;
#[cfg(test)]
mod tests;
mod totals;

use std::{collections::BTreeMap, sync::Arc};

use backlog::Backlog;
pub use gauge::Gauge;
pub use ranking::{Grouping, Owner, Query, Row, State, Subject};
use totals::Totals;
pub use totals::VIEWS;

use super::{Period, Profile, Report};
use crate::frameworks::Ownership;
use crate::recording::{LossCause, Process, Record, SECOND, Thread};

pub const WINDOW: u64 = 5 * SECOND;
const FIRST_REPORT: u64 = 3 * SECOND;

pub struct Live {
    backlog: Backlog,
    /// Of all time up to `settled`.
    earlier: Arc<Totals>,
    settled: u64,
    gauges: BTreeMap<u32, Gauge>,
    losses: BTreeMap<LossCause, u64>,
}

/// All that can be shown at one moment.
pub struct Board {
    /// Of the window, but with the losses of all time.
    pub profile: Profile,
    /// Of the window, once that is long enough to go by.
    pub report: Option<Report>,
    /// Of the GPUs that the job has used.
    pub gauges: Vec<Gauge>,
    recent: Totals,
    earlier: Arc<Totals>,
}

impl Live {
    pub fn new(shows_native: bool, ownership: Ownership) -> Self {
        Self {
            backlog: Backlog::new(shows_native, ownership),
            earlier: Arc::default(),
            settled: 0,
            gauges: BTreeMap::new(),
            losses: BTreeMap::new(),
        }
    }

    /// Takes about a second of records, which end in a checkpoint.
    pub fn add(&mut self, batch: Vec<Record>) -> Board {
        for record in &batch {
            match record {
                Record::Device(device) => {
                    self.gauges.entry(device.index).or_default().device = device.clone();
                }
                Record::Loss(loss) => *self.losses.entry(loss.cause()).or_default() += loss.count,
                _ => {}
            }
        }
        self.gauges.values_mut().for_each(|gauge| gauge.read(&batch));
        let now = self.backlog.push(batch);

        let past = Period { start: self.settled, end: now.saturating_sub(WINDOW) };
        if past.length() > 0 {
            let totals = Totals::of_time(&self.backlog.profile(past, false));
            Arc::make_mut(&mut self.earlier).absorb(totals);
            self.backlog.forget_before(past.end);
            self.settled = past.end;
        }
        let mut profile = self.backlog.profile(Period { start: self.settled, end: u64::MAX }, true);
        self.backlog.ownership = profile.ownership.clone();
        profile.losses = self.losses.clone();
        profile.is_pruned = self.earlier.is_pruned;
        for gpu in profile.gpus() {
            self.gauges.entry(gpu.device.index).or_default().share_out(gpu);
        }
        let gauges = self.gauges.values().filter(|gauge| gauge.is_used).cloned().collect();
        let mut recent = Totals::of_time(&profile);
        recent.add_memory(&profile);
        let report = (now >= FIRST_REPORT).then(|| Report::new(&profile));
        Board { profile, report, gauges, recent, earlier: self.earlier.clone() }
    }
}

impl Board {
    pub fn now(&self) -> u64 {
        self.profile.last_checkpoint.time
    }

    pub fn process(&self, key: u32) -> Option<&Process> {
        self.profile.names.processes.get(&key).or(self.earlier.processes.get(&key))
    }

    pub fn thread(&self, key: u32) -> Option<&Thread> {
        self.profile.names.threads.get(&key).or(self.earlier.threads.get(&key))
    }

    /// How long the time is that `query` asks about.
    pub fn duration(&self, query: &Query) -> u64 {
        if query.is_all_time { self.now() } else { self.profile.duration() }
    }

    /// The estimated share of one GPU's time that a process kept busy, if there were readings.
    pub fn gpu_share(&self, process: u32, query: &Query) -> Option<f64> {
        let sum = |of: &dyn Fn(&Totals) -> u64| self.totals(query).map(of).sum::<u64>() as f64;
        let observed = sum(&|totals| totals.gpus_observed);
        let busy = sum(&|totals| totals.gpu_busy.get(&process).copied().unwrap_or(0));
        (observed > 0.0).then(|| busy / observed)
    }

    /// What NVML last said that a process holds, on all GPUs together.
    pub fn gpu_bytes(&self, process: u32) -> Option<u64> {
        let memory = self.profile.memory.processes.get(&process)?;
        let latest = memory.used.values().filter_map(|levels| levels.slices.last());
        latest.map(|level| level.latest).reduce(u64::saturating_add)
    }

    fn totals(&self, query: &Query) -> impl Iterator<Item = &Totals> {
        [&self.recent].into_iter().chain(query.is_all_time.then_some(&*self.earlier))
    }
}
