//! What the job's threads were doing while a GPU idled.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, Gpu, or_else, with_lag};
use crate::{
    analysis::{
        names::Names,
        period::{Period, split},
        tower::Share,
    },
    recording::{Activity, Site, Sum, Wait},
};

impl Evidence {
    pub(super) fn share_idle(&self, gpu: &mut Gpu, interval: Period, idle: u64, names: &Names) {
        let period = with_lag(interval);
        let feeds = |process: &u32| !self.job_was_named || gpu.users.contains(process);
        let queues = self.queues.iter().filter(|(process, _)| feeds(process));
        let mut feeders = BTreeMap::<u32, u64>::new();
        for (thread, count) in queues.flat_map(|(_, queue)| queue.feeders(gpu.device.index)) {
            let total = feeders.entry(thread).or_default();
            *total = total.saturating_add(count);
        }
        // Until its first launch, a job is on its way there in a main thread.
        let main_threads = |wanted: &dyn Fn(&crate::recording::Process) -> bool| {
            let owned = |&thread: &u32| names.owner(thread).is_some_and(|owner| wanted(owner.0));
            let doings = |is_main| {
                let threads = self.threads.keys().filter(owned);
                let threads = threads.filter(|&thread| names.is_main_thread(thread) == is_main);
                self.threads.doings(&threads.map(|thread| (thread, 1)).collect(), period, names)
            };
            let mut found = doings(true);
            // The main threads only wait for others, which are those that run, if any does.
            if found.is_empty() {
                found = doings(false);
                let is_running = |(site, _): &(&Site, u64)| site.activity == Activity::Running;
                let running = found.iter().filter(|doing| is_running(doing)).map(|&(_, time)| time);
                if running.fold(0, u64::saturating_add) > period.length() / 10 {
                    found.retain(is_running);
                }
            }
            found
        };
        let mut doings = self.threads.doings(&feeders, period, names);
        if doings.is_empty() {
            doings = main_threads(&|process| gpu.users.contains(&process.key));
        }
        if doings.is_empty() {
            doings = main_threads(&|process| !process.python.is_empty());
        }
        let doings = doings.into_iter().map(|(site, time)| (Some(site), time)).collect();
        let parts = split(idle, or_else(doings, None));
        gpu.estimate
            .charge_all(interval, parts.map(|(site, time)| (Share::Idle(site.cloned()), time)));
    }
}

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
            .filter(|&(site, time)| time > 0 && names.rest_beside_loop(site).is_none())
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
