//! What the job's threads were doing while a GPU idled.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::{names::Names, period::Period},
    recording::{Activity, Site, Sum, Wait},
};

/// Time that a thread spent at one site, somewhere within `period`.
struct Stint {
    site: Site,
    period: Period,
    /// The share of `period` that it took up.
    density: f64,
}

/// What each thread has been doing.
#[derive(Default)]
pub struct Threads {
    stints: BTreeMap<u32, Vec<Stint>>,
    /// Those whose latest wait has not ended.
    waiting: BTreeSet<u32>,
}

impl Threads {
    pub fn add_sum(&mut self, sum: &Sum) {
        let (period, density) = Period::of_sum(sum);
        self.add(&sum.site, period, density);
    }

    pub fn add_wait(&mut self, wait: &Wait) {
        if self.waiting.remove(&wait.site.thread)
            && let Some(stints) = self.stints.get_mut(&wait.site.thread)
            && let Some(open) = stints.iter().rposition(|stint| stint.period.end == u64::MAX)
        {
            stints.remove(open);
        }
        self.add(&wait.site, Period { start: wait.start, end: wait.end.unwrap_or(u64::MAX) }, 1.0);
    }

    fn add(&mut self, site: &Site, period: Period, density: f64) {
        self.waiting.extend((period.end == u64::MAX).then_some(site.thread));
        self.stints.entry(site.thread).or_default().push(Stint {
            site: site.clone(),
            period,
            density,
        });
    }

    pub fn keys(&self) -> impl Iterator<Item = u32> {
        self.stints.keys().copied()
    }

    /// How these threads spent `period`, each in proportion to its weight. A wait for the GPU
    /// counts only if there is nothing else, and a thread with nothing to do never does.
    pub fn doings(
        &self,
        threads: &BTreeMap<u32, u64>,
        period: Period,
        names: &Names,
    ) -> Vec<(&Site, u64)> {
        let stints =
            threads.iter().filter_map(|(thread, &weight)| Some((self.stints.get(thread)?, weight)));
        let (telling, others): (Vec<_>, Vec<_>) = stints
            .flat_map(|(stints, weight)| stints.iter().map(move |stint| (stint, weight)))
            .filter_map(|(stint, weight)| {
                let start = stint.period.start;
                let end = stint.period.end;
                let overlap = end.min(period.end).checked_sub(start.max(period.start))?;
                Some((&stint.site, (overlap as f64 * stint.density * weight as f64) as u64))
            })
            .filter(|&(site, time)| time > 0 && names.can_explain_idle_gpu(site))
            .partition(|(site, _)| site.activity != Activity::WaitingForGpu);
        if telling.is_empty() { others } else { telling }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.stints.retain(|_, stints| {
            stints.retain(|stint| stint.period.end >= time);
            !stints.is_empty()
        });
    }
}
