//! What the job's threads were doing while a GPU idled.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::{names::Names, period::Period},
    recording::{Activity, Site, Sum, Wait},
};

/// Time that a thread spent at one site, somewhere within `period`.
struct StateSpan {
    site: Site,
    period: Period,
    /// The share of `period` that it took up.
    density: f64,
}

/// What each thread has been doing.
#[derive(Default)]
pub struct ThreadStates {
    spans: BTreeMap<u32, Vec<StateSpan>>,
    /// Those whose latest wait has not ended.
    waiting: BTreeSet<u32>,
}

impl ThreadStates {
    pub fn add_sum(&mut self, sum: &Sum) {
        let (period, density) = Period::of_sum(sum);
        self.add(&sum.site, period, density);
    }

    pub fn add_wait(&mut self, wait: &Wait) {
        if self.waiting.remove(&wait.site.thread)
            && let Some(spans) = self.spans.get_mut(&wait.site.thread)
            && let Some(open) = spans.iter().rposition(|span| span.period.end == u64::MAX)
        {
            spans.remove(open);
        }
        self.add(&wait.site, Period { start: wait.start, end: wait.end.unwrap_or(u64::MAX) }, 1.0);
    }

    fn add(&mut self, site: &Site, period: Period, density: f64) {
        self.waiting.extend((period.end == u64::MAX).then_some(site.thread));
        self.spans.entry(site.thread).or_default().push(StateSpan {
            site: site.clone(),
            period,
            density,
        });
    }

    pub fn keys(&self) -> impl Iterator<Item = u32> {
        self.spans.keys().copied()
    }

    /// How these threads spent `period`, each in proportion to its weight. A wait for the GPU
    /// counts only if there is nothing else, and a thread with nothing to do never does.
    pub fn states(
        &self,
        threads: &BTreeMap<u32, u64>,
        period: Period,
        names: &Names,
    ) -> Vec<(&Site, u64)> {
        let spans =
            threads.iter().filter_map(|(thread, &weight)| Some((self.spans.get(thread)?, weight)));
        let (on_host, others): (Vec<_>, Vec<_>) = spans
            .flat_map(|(spans, weight)| spans.iter().map(move |span| (span, weight)))
            .filter_map(|(span, weight)| {
                let start = span.period.start;
                let end = span.period.end;
                let overlap = end.min(period.end).checked_sub(start.max(period.start))?;
                Some((&span.site, (overlap as f64 * span.density * weight as f64) as u64))
            })
            .filter(|&(site, time)| time > 0 && names.can_explain_idle_gpu(site))
            .partition(|(site, _)| site.activity != Activity::WaitingForGpu);
        if on_host.is_empty() { others } else { on_host }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.spans.retain(|_, spans| {
            spans.retain(|span| span.period.end >= time);
            !spans.is_empty()
        });
    }
}
