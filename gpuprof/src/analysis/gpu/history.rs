//! The last few seconds of what the job did, to hold against NVML's readings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::recording::{Activity, SUM_PERIOD, Site, Stack, Sum, Wait};

/// The driver blocks a launch when about this many are queued, so older ones have run.
const QUEUE_DEPTH: u64 = 1000;

/// A stretch of the recording's time.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: u64,
    pub end: u64,
}

/// One process's launches.
#[derive(Default)]
pub struct Queue {
    /// In the order of their first launch.
    launches: VecDeque<Sum>,
    /// When waits ended, which shows that the work launched before them had run.
    drains: BTreeSet<u64>,
}

impl Queue {
    pub fn launched(&mut self, sum: &Sum) {
        let place = self.launches.partition_point(|other| other.first <= sum.first);
        self.launches.insert(place, sum.clone());
    }

    pub fn waited(&mut self, site: &Site, end: u64) {
        // A launch waits only for room in the queue.
        if site.stack.split().is_some_and(|(call, _)| !call.name.contains("Launch")) {
            self.drains.insert(end);
        }
    }

    fn before(&self, time: u64) -> impl DoubleEndedIterator<Item = &Sum> {
        self.launches.range(..self.launches.partition_point(|sum| sum.first < time))
    }

    /// The threads that launch its work around this time, with their launches.
    pub fn feeders(&self) -> impl Iterator<Item = (u32, u64)> {
        self.launches.iter().map(|sum| (sum.site.thread, sum.weighted_count()))
    }

    /// Whether any of its work can have run in `period`.
    pub fn is_active(&self, period: Period) -> bool {
        self.before(period.end).next_back().is_some_and(|newest| {
            newest.last >= period.start
                || self.drains.range(newest.last..period.start).next().is_none()
        })
    }

    /// The lines whose work can have run in `period`, with their launches. If none can, NVML is
    /// lagging more than usual, and these are the lines of the last batch.
    pub fn lines(&self, period: Period) -> Vec<(&Stack, u64)> {
        let Some(newest) = self.before(period.end).next_back() else { return Vec::new() };
        let drained = self.drains.range(..=newest.last.min(period.start)).next_back().unwrap_or(&0);
        let mut queued = 0;
        self.before(period.end)
            .rev()
            .filter(|sum| sum.last >= *drained)
            .take_while(|sum| {
                let fits = queued < QUEUE_DEPTH;
                if sum.last < period.start {
                    queued += sum.weighted_count().min(QUEUE_DEPTH);
                }
                fits
            })
            .map(|sum| (sum.site.stack.to_python_line(), sum.weighted_count()))
            .collect()
    }

    /// Drops what no period from `time` on can need.
    pub fn forget_before(&mut self, time: u64) {
        let mut queued = 0;
        let beyond_queue = self.before(time).rev().skip_while(|sum| {
            let fits = queued < QUEUE_DEPTH;
            queued += sum.weighted_count().min(QUEUE_DEPTH);
            fits
        });
        let surplus = beyond_queue.count();
        self.launches.drain(..surplus);
        // Of the old drains, only the first after each launch still decides anything.
        let recent = self.drains.split_off(&time);
        let after = |sum: &Sum| self.drains.range(sum.last..).next().copied();
        self.drains = self.before(time).filter_map(after).chain(recent).collect();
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
pub struct Threads(BTreeMap<u32, Vec<Stint>>);

impl Threads {
    pub fn add_sum(&mut self, sum: &Sum) {
        let end = sum.last.saturating_add((sum.duration / sum.count.max(1)).clamp(1, SUM_PERIOD));
        let density = sum.weighted_duration() as f64 / (end - sum.first).max(1) as f64;
        self.add(&sum.site, Period { start: sum.first, end }, density);
    }

    pub fn add_wait(&mut self, wait: &Wait) {
        if let Some(stints) = self.0.get_mut(&wait.site.thread)
            && let Some(open) = stints.iter().rposition(|stint| stint.period.end == u64::MAX)
        {
            stints.remove(open);
        }
        self.add(&wait.site, Period { start: wait.start, end: wait.end.unwrap_or(u64::MAX) }, 1.0);
    }

    fn add(&mut self, site: &Site, period: Period, density: f64) {
        self.0.entry(site.thread).or_default().push(Stint { site: site.clone(), period, density });
    }

    pub fn keys(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// How these threads spent `period`, each in proportion to its weight.
    pub fn doings(&self, threads: &BTreeMap<u32, u64>, period: Period) -> Vec<(&Site, u64)> {
        let stints =
            threads.iter().filter_map(|(thread, &weight)| Some((self.0.get(thread)?, weight)));
        let (telling, others): (Vec<_>, Vec<_>) = stints
            .flat_map(|(stints, weight)| stints.iter().map(move |stint| (stint, weight)))
            .filter_map(|(stint, weight)| {
                let (start, end) = (stint.period.start, stint.period.end);
                let overlap = end.min(period.end).checked_sub(start.max(period.start))?;
                Some((&stint.site, (overlap as f64 * stint.density * weight as f64) as u64))
            })
            .filter(|&(_, time)| time > 0)
            .partition(|(site, _)| explains_idleness(site));
        if telling.is_empty() { others } else { telling }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, stints| {
            stints.retain(|stint| stint.period.end >= time);
            !stints.is_empty()
        });
    }
}

/// Neither a wait for the GPU does, nor a native worker that is waiting to be given work.
fn explains_idleness(site: &Site) -> bool {
    let is_idle_worker = site.activity.is_blocked() && site.stack.to_python_line().depth() == 0;
    site.activity != Activity::WaitingForGpu && !is_idle_worker
}
