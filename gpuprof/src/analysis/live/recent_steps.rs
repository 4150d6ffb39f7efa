//! The job's steps. They are followed through all time, since one can outlast the window.

use super::WINDOW;
use crate::{
    analysis::{Period, ProcessSteps, StepSource, names::Names, steps::Steps},
    recording::Record,
};

const ALL_TIME: Period = Period { start: 0, end: u64::MAX };
/// The recent median reaches back beyond the window for this many steps.
const MIN_RECENT: usize = 5;

/// One process's steps. Times are nanoseconds.
pub struct StepStatus {
    pub process: u32,
    pub source: StepSource,
    /// These three are of all time.
    pub count: u64,
    pub median: u64,
    pub p99: u64,
    /// How many of the latest steps are recent, and their median.
    pub recent_count: u64,
    pub recent_median: u64,
    /// The time since the latest ended, if the next is overdue.
    pub overdue: Option<u64>,
}

#[derive(Default)]
pub struct RecentSteps(Steps);

impl RecentSteps {
    pub fn add(&mut self, batch: &[Record]) {
        batch.iter().for_each(|record| self.0.add(record, ALL_TIME));
    }

    /// Call after each batch. Forgets the threads that `names` no longer has.
    pub fn statuses(&mut self, now: u64, names: &Names) -> Vec<StepStatus> {
        self.0.close_interval(Period::instant(now), None, names);
        self.0.retain_threads(|key| names.threads.contains_key(&key));
        self.0.by_process(names).into_iter().filter_map(|steps| status(steps, now)).collect()
    }
}

fn status(steps: ProcessSteps<'_>, now: u64) -> Option<StepStatus> {
    let ProcessSteps { process, source, clock, .. } = steps;
    let age = |period: &Period| now.saturating_sub(period.end);
    let latest = clock.latest.iter().rev().enumerate();
    let recent = latest.take_while(|&(index, period)| index < MIN_RECENT || age(period) < WINDOW);
    let mut lengths = Vec::from_iter(recent.map(|(_, period)| period.length()));
    let silence = age(clock.latest.back()?);
    lengths.sort_unstable();
    let recent_median = lengths[(lengths.len() - 1) / 2].midpoint(lengths[lengths.len() / 2]);
    Some(StepStatus {
        process,
        source,
        count: clock.count,
        median: clock.median(),
        p99: clock.quantile(0.99),
        recent_count: lengths.len() as u64,
        recent_median,
        overdue: (silence > WINDOW.max(recent_median.saturating_mul(2))).then_some(silence),
    })
}
