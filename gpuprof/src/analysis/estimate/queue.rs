//! The work that one process has lately queued, and until when each part may have been running.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{
    caller::CommonCaller,
    device::{Gpu, IdleReading},
    lag::{LAG, with_lag},
    syncs::{SyncMatcher, SyncPoint, SyncTarget},
};
use crate::{
    analysis::period::Period,
    recording::{Activity, Direction, FrameKind, SUM_PERIOD, Site, Sum},
};

/// The driver blocks a launch when about this many are queued, so older ones have run.
pub const QUEUE_DEPTH: u64 = 1000;
/// A copy or a memset takes at most this many nanoseconds, and one more for each so many bytes.
const TRANSFER_LATENCY: u64 = 2_000;
const SLOWEST_OVER_BUS: u64 = 4;
const SLOWEST_ON_DEVICE: u64 = 100;

/// Calls of one thread, to one stream, in one [`SUM_PERIOD`], with no sync between them.
#[derive(Default)]
pub struct Batch {
    pub first: u64,
    pub last: u64,
    /// When all of it had surely run, or `u64::MAX`.
    pub done_by: u64,
    /// The time of the last reading that can show it, or `u64::MAX`.
    shown_until: u64,
    pub caller: CommonCaller,
    pub count: u64,
    /// How many of those had their stacks taken.
    pub seen: u64,
    /// For copies and memsets, the most GPU time that their sizes allow. A kernel has no limit.
    pub limit: Option<u64>,
    thread: u32,
    context: u32,
    stream: u32,
}

impl Batch {
    fn of(sum: &Sum) -> Self {
        let count = sum.weighted_count().max(1);
        let is_launch = sum.site.activity == Activity::Launch;
        Self {
            first: sum.first,
            last: sum.last.max(sum.first),
            done_by: u64::MAX,
            shown_until: u64::MAX,
            // Native frames must not change the answer, whether they are shown or not.
            caller: CommonCaller::of_line(sum.site.stack.to_plain_line().clone()),
            count,
            seen: sum.count.min(count),
            limit: (!is_launch).then(|| longest_transfer(sum).saturating_mul(count)),
            thread: sum.site.thread,
            context: sum.detail.context,
            stream: sum.detail.stream,
        }
    }

    /// `other` must not begin before it.
    fn absorb(&mut self, other: &Self) {
        self.last = self.last.max(other.last);
        self.caller.include(&other.caller);
        self.count = self.count.saturating_add(other.count);
        self.seen = self.seen.saturating_add(other.seen);
        self.limit = self.limit.map(|limit| limit.saturating_add(other.limit.unwrap_or(0)));
    }

    pub fn may_run_in(&self, period: Period) -> bool {
        self.first < period.end && self.done_by > period.start
    }

    /// Whether the reading at the end of `interval` may include its time.
    pub fn may_show_in(&self, interval: Period) -> bool {
        self.may_run_in(with_lag(interval)) && interval.end <= self.shown_until
    }

    pub fn is_from_before_attach(&self) -> bool {
        self.caller.stack.is_none()
    }

    fn has_launches(&self) -> bool {
        self.limit.is_none() && !self.is_from_before_attach()
    }

    /// `has_one_gpu` lets an unknown context be taken for any other.
    fn is_awaited_by(&self, target: SyncTarget, has_one_gpu: bool) -> bool {
        let is_context_known = self.context != 0 && target.context != 0;
        let is_in_context =
            if is_context_known { self.context == target.context } else { has_one_gpu };
        self.is_from_before_attach()
            || is_in_context && target.stream.is_none_or(|stream| stream == self.stream)
    }
}

fn longest_transfer(sum: &Sum) -> u64 {
    let stays_on_device =
        sum.site.activity == Activity::Set || sum.detail.direction() == Direction::DeviceToDevice;
    let speed = if stays_on_device { SLOWEST_ON_DEVICE } else { SLOWEST_OVER_BUS };
    sum.detail.bytes.map_or(u64::MAX, |bytes| TRANSFER_LATENCY + bytes / speed)
}

#[derive(Default)]
pub struct Queue {
    /// One for each sum since the last update.
    new_batches: Vec<Batch>,
    matcher: SyncMatcher,
    /// In the order of their first calls.
    batches: Vec<Batch>,
    /// In the order of their ends.
    syncs: Vec<SyncPoint>,
    /// When waits of any kind ended.
    wait_ends: BTreeSet<u64>,
    /// The launches in `batches`, by context and thread.
    counts: BTreeMap<(u32, u32), u64>,
    /// NVML's index of the GPU of each context, where that is known.
    gpus: BTreeMap<u32, u32>,
    /// What came before this is forgotten.
    horizon: u64,
}

/// What a process may have had running on one GPU.
pub struct QueuedWork<'a> {
    pub batches: Vec<&'a Batch>,
    pub syncs: Vec<&'a SyncPoint>,
    pub horizon: u64,
    gpus: &'a BTreeMap<u32, u32>,
}

impl QueuedWork<'_> {
    /// Whether some of what may show in `interval` has a context whose GPU is unknown.
    pub fn may_be_elsewhere(&self, interval: Period) -> bool {
        let is_unplaced = |batch: &Batch| !self.gpus.contains_key(&batch.context);
        self.batches.iter().any(|batch| batch.may_show_in(interval) && is_unplaced(batch))
    }
}

impl Queue {
    /// For a process that may have queued work before it was recorded.
    pub fn after_attach() -> Self {
        let unseen = Batch { done_by: u64::MAX, shown_until: u64::MAX, ..Batch::default() };
        Self { batches: vec![unseen], ..Self::default() }
    }

    pub fn is_changed_by(sum: &Sum) -> bool {
        use Activity::*;
        matches!(sum.site.activity, Launch | Copy | Set | Synchronize) && sum.detail.status == 0
    }

    pub fn called(&mut self, sum: &Sum) {
        if matches!(sum.site.activity, Activity::Synchronize | Activity::Copy) {
            self.matcher.add_calls(sum);
        }
        if sum.site.activity != Activity::Synchronize {
            self.new_batches.push(Batch::of(sum));
        }
    }

    pub fn waited(&mut self, site: &Site, end: u64) {
        if !is_backpressure(site) {
            self.wait_ends.insert(end);
        }
    }

    pub fn waited_long(&mut self, site: &Site, period: Period) {
        if !is_backpressure(site) {
            self.wait_ends.insert(period.end);
            self.matcher.add_wait(site, period);
        }
    }

    /// Call at each checkpoint, before asking anything. `gpu_of` gets a context, and one whose GPU
    /// it does not know is on one of `used`.
    pub fn update<'a>(&mut self, gpu_of: impl Fn(u32) -> Option<&'a Gpu>, used: &[&'a Gpu]) {
        let syncs = self.matcher.take();
        self.add_batches(&syncs);
        let contexts = BTreeSet::from_iter(self.batches.iter().map(|batch| batch.context));
        let gpus = contexts.into_iter().filter_map(|context| Some((context, gpu_of(context)?)));
        let gpus = BTreeMap::from_iter(gpus);
        self.gpus = gpus.iter().map(|(&context, gpu)| (context, gpu.device.index)).collect();

        for batch in self.batches.iter_mut().filter(|batch| batch.done_by == u64::MAX) {
            let candidates = gpus.get(&batch.context).map_or(used, std::slice::from_ref);
            let readings = candidates.iter().map(|gpu| first_idle_after(gpu, batch));
            let latest = readings.max_by_key(|reading| reading.time).unwrap_or(IdleReading::NEVER);
            batch.done_by = latest.time;
            batch.shown_until = latest.last_repeat;
        }
        finish_by_depth(&mut self.batches, &self.gpus);
        self.syncs.extend(finish_by_syncs(&mut self.batches, syncs, used.len() <= 1));
        self.syncs.sort_by_key(|sync| sync.period.end);

        self.counts.clear();
        for batch in self.batches.iter().filter(|batch| batch.has_launches()) {
            let count = self.counts.entry((batch.context, batch.thread)).or_default();
            *count = count.saturating_add(batch.count);
        }
    }

    /// Merges the new sums, so that each stack is compared once, however often it is asked about.
    fn add_batches(&mut self, syncs: &[SyncPoint]) {
        let mut cuts = Vec::from_iter(syncs.iter().map(|sync| sync.period.start));
        cuts.sort_unstable();
        let mut merged = IndexMap::<_, Batch, FxBuildHasher>::default();
        self.new_batches.sort_by_key(|batch| batch.first);
        for batch in self.new_batches.drain(..) {
            let Batch { first, last, thread, context, stream, .. } = batch;
            let phases = [first, last].map(|time| cuts.partition_point(|&cut| cut < time));
            let key = (first / SUM_PERIOD, phases, thread, context, stream, batch.limit.is_some());
            merged.entry(key).and_modify(|known| known.absorb(&batch)).or_insert(batch);
        }
        self.batches.extend(merged.into_values());
        self.batches.sort_by_key(|batch| batch.first);
    }

    fn may_run_on(&self, gpu: u32, context: u32) -> bool {
        self.gpus.get(&context).is_none_or(|&other| other == gpu)
    }

    pub fn on(&self, gpu: u32) -> QueuedWork<'_> {
        let batches = self.batches.iter().filter(|batch| self.may_run_on(gpu, batch.context));
        let syncs = self.syncs.iter().filter(|sync| self.may_run_on(gpu, sync.target.context));
        QueuedWork {
            batches: batches.collect(),
            syncs: syncs.collect(),
            horizon: self.horizon,
            gpus: &self.gpus,
        }
    }

    /// The threads that have launched what may run on `gpu` around this time, each with how much.
    pub fn launching_threads(&self, gpu: u32) -> impl Iterator<Item = (u32, u64)> {
        let counts =
            self.counts.iter().filter(move |((context, _), _)| self.may_run_on(gpu, *context));
        counts.map(|(&(_, thread), &count)| (thread, count))
    }

    /// Whether it is likely to have had work on `gpu` in `period`. A wait of any kind ends that.
    pub fn is_active(&self, period: Period, gpu: u32) -> bool {
        let earlier =
            &self.batches[..self.batches.partition_point(|batch| batch.first < period.end)];
        let is_here = |batch: &&Batch| batch.has_launches() && self.may_run_on(gpu, batch.context);
        earlier.iter().rfind(is_here).is_some_and(|newest| {
            newest.last >= period.start
                || self.wait_ends.range(newest.last..period.start).next().is_none()
        })
    }

    /// Drops what no period from `time` on can need. A queue's worth of old launches stays, to
    /// tell which threads feed the GPU.
    pub fn forget_before(&mut self, time: u64) {
        let mut launches = 0;
        let mut old_batches = 0;
        self.batches.reverse();
        self.batches.retain(|batch| {
            if batch.first >= time {
                return true;
            }
            let is_kept = launches < QUEUE_DEPTH || batch.done_by >= time;
            launches += if batch.has_launches() { batch.count.min(QUEUE_DEPTH) } else { 0 };
            old_batches += u64::from(is_kept);
            is_kept && (batch.done_by >= time || old_batches <= QUEUE_DEPTH)
        });
        self.batches.reverse();
        self.syncs.retain(|sync| sync.period.end >= time);
        self.horizon = time;

        // Of the old waits, only the first after each batch still decides anything.
        let recent = self.wait_ends.split_off(&time);
        let after = |batch: &Batch| self.wait_ends.range(batch.last..).next().copied();
        self.wait_ends = self.batches.iter().filter_map(after).chain(recent).collect();
    }
}

/// A launch waits only for room in the queue.
fn is_backpressure(site: &Site) -> bool {
    site.stack.inner(FrameKind::Cuda).is_none_or(|call| call.name.contains("Launch"))
}

/// A GPU that idles has run all that was queued before.
fn first_idle_after(gpu: &Gpu, batch: &Batch) -> IdleReading {
    let from = if batch.is_from_before_attach() { 0 } else { batch.last.saturating_add(LAG) };
    let index = gpu.idle_readings.partition_point(|reading| reading.time < from);
    gpu.idle_readings.get(index).copied().unwrap_or(IdleReading::NEVER)
}

/// Ends each batch once a whole queue of later calls has been let in on its GPU.
fn finish_by_depth(batches: &mut [Batch], gpus: &BTreeMap<u32, u32>) {
    // For each GPU and each of its batches: the first call, and the calls and the latest one so far.
    let mut totals = BTreeMap::<Option<u32>, Vec<(u64, u64, u64)>>::new();
    for batch in batches.iter() {
        let totals = totals.entry(gpus.get(&batch.context).copied()).or_default();
        let (_, count, latest) = totals.last().copied().unwrap_or_default();
        totals.push((batch.first, count.saturating_add(batch.count), latest.max(batch.last)));
    }
    for batch in batches {
        let own = gpus.get(&batch.context).copied();
        let gpu_totals =
            totals.iter().filter(|(gpu, _)| **gpu == own || batch.is_from_before_attach());
        let ends = gpu_totals.filter_map(|(_, totals)| {
            let next = totals.partition_point(|&(first, ..)| first <= batch.last);
            let before = next.checked_sub(1).map_or(0, |index| totals[index].1);
            let full =
                totals.partition_point(|&(_, count, _)| count < before.saturating_add(QUEUE_DEPTH));
            Some(totals.get(full)?.2)
        });
        batch.done_by = ends.fold(batch.done_by, u64::min);
    }
}

/// Ends each batch with the first sync that covers it. Returns the syncs that proved to be such.
fn finish_by_syncs(
    batches: &mut [Batch],
    mut syncs: Vec<SyncPoint>,
    has_one_gpu: bool,
) -> Vec<SyncPoint> {
    let mut coming = batches.iter_mut().peekable();
    let mut queued = Vec::new();
    syncs.retain(|&SyncPoint { period, target, .. }| {
        queued.extend(std::iter::from_fn(|| coming.next_if(|batch| batch.first <= period.start)));
        queued.retain(|batch| batch.done_by > period.start);
        queued.drain(..queued.len().saturating_sub(QUEUE_DEPTH as usize));
        let count = |batch: &&mut Batch| match batch.is_from_before_attach() {
            true => QUEUE_DEPTH,
            false => batch.count.min(QUEUE_DEPTH),
        };
        if target.may_be_backpressure && queued.iter().map(count).sum::<u64>() >= QUEUE_DEPTH / 2 {
            return false;
        }
        for batch in &mut queued {
            if batch.last <= period.start && batch.is_awaited_by(target, has_one_gpu) {
                batch.done_by = batch.done_by.min(period.end);
            }
        }
        true
    });
    syncs
}
