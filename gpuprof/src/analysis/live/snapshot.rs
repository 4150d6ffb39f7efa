//! What `top` shows at one moment.

use std::sync::Arc;

use super::{
    gpu_status::Gauge,
    ranking::{Query, Row, rank},
    recent_steps::StepStatus,
    totals::Totals,
};
use crate::{
    analysis::{Profile, Report},
    recording::{Process, Thread},
};

/// All that can be shown at one moment.
pub struct LiveSnapshot {
    /// Of the window, but with the losses of all time.
    pub profile: Profile,
    /// Of the window, once that is long enough to go by.
    pub report: Option<Report>,
    /// Of the GPUs that the job has used.
    pub gauges: Vec<Gauge>,
    /// One for each process that has steps.
    pub steps: Vec<StepStatus>,
    pub(super) recent: Totals,
    pub(super) earlier: Arc<Totals>,
}

impl LiveSnapshot {
    pub fn now(&self) -> u64 {
        self.profile.last_checkpoint.time
    }

    /// The rows of the table, heaviest first.
    pub fn rank(&self, query: &Query) -> Vec<Row> {
        rank(self.totals(query), query, &self.profile.ownership)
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
