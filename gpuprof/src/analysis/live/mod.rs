//! The answers of `top`, from a stream of records that may never end.
//!
//! Each second, the last few seconds are read into a fresh [`Profile`](super::Profile). The second that has just
//! left that window is read once more, and joins the totals of all earlier time.

mod gpu_status;
mod ranking;
mod recent_records;
mod recent_steps;
mod snapshot;
#[cfg(test)]
mod tests;
mod totals;

use std::{collections::BTreeMap, sync::Arc};

pub use gpu_status::Gauge;
pub use ranking::{Grouping, Owner, Query, Row, RowSubject, State};
use recent_records::RecentRecords;
use recent_steps::RecentSteps;
pub use recent_steps::StepStatus;
pub use snapshot::LiveSnapshot;
use totals::Totals;
pub use totals::VIEWS;

use super::{Period, Purpose, Report, StackForm};
use crate::frameworks::Ownership;
use crate::recording::{LossCause, Record, SECOND};

pub const WINDOW: u64 = 5 * SECOND;
const FIRST_REPORT: u64 = 3 * SECOND;

pub struct LiveView {
    records: RecentRecords,
    /// Of all time up to `settled`.
    earlier: Arc<Totals>,
    settled: u64,
    gpus: BTreeMap<u32, Gauge>,
    losses: BTreeMap<LossCause, u64>,
    steps: RecentSteps,
}

impl LiveView {
    pub fn new(form: StackForm, ownership: Ownership) -> Self {
        Self {
            records: RecentRecords::new(form, ownership),
            earlier: Arc::default(),
            settled: 0,
            gpus: BTreeMap::new(),
            losses: BTreeMap::new(),
            steps: RecentSteps::default(),
        }
    }

    /// Takes about a second of records, which end in a checkpoint.
    pub fn add(&mut self, batch: Vec<Record>) -> LiveSnapshot {
        for record in &batch {
            match record {
                Record::Device(device) => {
                    self.gpus.entry(device.index).or_default().device = device.clone();
                }
                Record::Loss(loss) => *self.losses.entry(loss.cause()).or_default() += loss.count,
                _ => {}
            }
        }
        self.gpus.values_mut().for_each(|status| status.read(&batch));
        self.steps.add(&batch);
        let now = self.records.push(batch);

        let past = Period { start: self.settled, end: now.saturating_sub(WINDOW) };
        if past.length() > 0 {
            let totals = Totals::of_time(&self.records.profile(past, Purpose::Views));
            Arc::make_mut(&mut self.earlier).absorb(totals);
            self.records.forget_before(past.end);
            self.settled = past.end;
        }
        let mut profile =
            self.records.profile(Period { start: self.settled, end: u64::MAX }, Purpose::Report);
        self.records.ownership = profile.ownership.clone();
        profile.losses = self.losses.clone();
        profile.is_pruned = self.earlier.is_pruned;
        for gpu in profile.gpus() {
            self.gpus.entry(gpu.device.index).or_default().set_job_share(gpu);
        }
        let gauges = self.gpus.values().filter(|status| status.is_used).cloned().collect();
        let mut recent = Totals::of_time(&profile);
        recent.add_memory(&profile);
        let report = (now >= FIRST_REPORT).then(|| Report::new(&profile));
        let steps = self.steps.statuses(now, &profile.names);
        LiveSnapshot { profile, report, gauges, steps, recent, earlier: self.earlier.clone() }
    }
}
