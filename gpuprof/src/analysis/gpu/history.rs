//! The last few seconds of the job's launches, to hold against NVML's readings.

use std::collections::{BTreeMap, BTreeSet, VecDeque, vec_deque};

use crate::{
    analysis::{
        period::Period,
        tower::{Certainty, Share},
    },
    recording::{FrameKind, Site, Stack, Sum},
};

/// The driver blocks a launch when about this many are queued, so older ones have run.
const QUEUE_DEPTH: u64 = 1000;

/// What is needed of a sum of launches.
struct Launches {
    first: u64,
    last: u64,
    count: u64,
    /// Their stack, up to its innermost Python line.
    line: Stack,
    thread: u32,
    context: u32,
}

/// One process's launches.
#[derive(Default)]
pub struct Queue {
    /// In the order of their first launch.
    launches: VecDeque<Launches>,
    /// How many entries and launches those are, by context and thread.
    counts: BTreeMap<(u32, u32), (usize, u128)>,
    /// NVML's index of the GPU of each of those contexts, where that is known.
    gpus: BTreeMap<u32, u32>,
    /// The longest time from the first launch of a sum to its last.
    longest: u64,
    /// When waits ended, which shows that the work launched before them had run.
    drains: BTreeSet<u64>,
}

impl Queue {
    pub fn launched(&mut self, sum: &Sum) {
        let Sum { first, last, .. } = *sum;
        let (thread, context, count) = (sum.site.thread, sum.detail.context, sum.weighted_count());
        let counts = self.counts.entry((context, thread)).or_default();
        *counts = (counts.0 + 1, counts.1 + u128::from(count));
        self.longest = self.longest.max(last.saturating_sub(first));
        let place = match self.launches.back() {
            Some(newest) if newest.first > first => {
                self.launches.partition_point(|it| it.first <= first)
            }
            _ => self.launches.len(),
        };
        let line = sum.site.stack.to_python_line().clone();
        self.launches.insert(place, Launches { first, last, count, line, thread, context });
    }

    /// Call before asking about a GPU. `gpu_of` gets a context.
    pub fn locate(&mut self, gpu_of: impl Fn(u32) -> Option<u32>) {
        let contexts = self.counts.keys().map(|&(context, _)| context);
        self.gpus = contexts.filter_map(|context| Some((context, gpu_of(context)?))).collect();
    }

    /// What the busy time of the launches at `index` is put down to.
    pub fn share(&self, index: usize, process: u32, certainty: Certainty) -> Share {
        let Launches { line, context, .. } = &self.launches[index];
        let is_any_gpus = !self.gpus.contains_key(context);
        Share::Job { process, line: Some(line.clone()), certainty, is_any_gpus }
    }

    fn may_run_on(&self, gpu: u32, context: u32) -> bool {
        self.gpus.get(&context).is_none_or(|&other| other == gpu)
    }

    pub fn waited(&mut self, site: &Site, end: u64) {
        // A launch waits only for room in the queue.
        if site.stack.inner(FrameKind::Cuda).is_some_and(|call| !call.name.contains("Launch")) {
            self.drains.insert(end);
        }
    }

    fn before(&self, time: u64) -> vec_deque::Iter<'_, Launches> {
        self.launches.range(..self.launches.partition_point(|it| it.first < time))
    }

    /// The threads that have launched what may run on `gpu` around this time, each with how much.
    pub fn feeders(&self, gpu: u32) -> impl Iterator<Item = (u32, u64)> {
        let counts =
            self.counts.iter().filter(move |((context, _), _)| self.may_run_on(gpu, *context));
        counts.map(|(&(_, thread), &(_, count))| (thread, count.try_into().unwrap_or(u64::MAX)))
    }

    fn newest_before(&self, time: u64, gpu: u32) -> Option<&Launches> {
        self.feeders(gpu).next()?;
        self.before(time).rfind(|it| self.may_run_on(gpu, it.context))
    }

    /// Whether any of its work can have run on `gpu` in `period`.
    pub fn is_active(&self, period: Period, gpu: u32) -> bool {
        self.newest_before(period.end, gpu).is_some_and(|newest| {
            newest.last >= period.start
                || self.drains.range(newest.last..period.start).next().is_none()
        })
    }

    /// The index and count of the launches whose work can have run on `gpu` in `period`. If none can,
    /// NVML is lagging more than usual, and these are the last batch.
    pub fn running(&self, period: Period, gpu: u32) -> Vec<(usize, u64)> {
        let Some(newest) = self.newest_before(period.end, gpu) else { return Vec::new() };
        let drained = self.drains.range(..=newest.last.min(period.start)).next_back().unwrap_or(&0);
        let takes_all = self.gpus.values().all(|&other| other == gpu);
        let (mut running, mut queued) = (Vec::with_capacity(self.launches.len().min(1024)), 0);
        for (index, it) in self.before(period.end).enumerate().rev() {
            if queued >= QUEUE_DEPTH || it.first.saturating_add(self.longest) < *drained {
                break;
            }
            if it.last >= *drained && (takes_all || self.may_run_on(gpu, it.context)) {
                running.push((index, it.count));
                queued += if it.last < period.start { it.count.min(QUEUE_DEPTH) } else { 0 };
            }
        }
        running
    }

    /// Drops what no period from `time` on can need.
    pub fn forget_before(&mut self, time: u64) {
        let (mut older, mut queued) = (self.before(time), 0);
        while queued < QUEUE_DEPTH
            && let Some(it) = older.next_back()
        {
            queued += it.count.min(QUEUE_DEPTH);
        }
        let surplus = older.len();
        for gone in self.launches.drain(..surplus) {
            let counts = self.counts.entry((gone.context, gone.thread));
            counts.and_modify(|it| *it = (it.0 - 1, it.1 - u128::from(gone.count)));
        }
        self.counts.retain(|_, (entries, _)| *entries > 0);
        // Of the old drains, only the first after each launch still decides anything.
        let recent = self.drains.split_off(&time);
        let after = |it: &Launches| self.drains.range(it.last..).next().copied();
        self.drains = self.before(time).filter_map(after).chain(recent).collect();
    }
}
