//! Where one thread has lately been, so that a call which CUPTI reports later can be given a stack.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    native::Task,
    recording::{Activity, FrameKind, SECOND, Site, Stack, Thread},
};

const MOST_CALLS: usize = 1 << 16;
const MOST_STACKS: usize = 1 << 14;
const MOST_SAMPLES: usize = 1 << 14;

/// A call that a probe saw.
struct ProbedCall {
    start: u64,
    /// `None` until its return or the next call is seen.
    end: Option<u64>,
    activity: Activity,
    /// Without a kernel.
    stack: Stack,
    /// Whether it is a launch of which CUPTI has said nothing yet.
    is_unreported: bool,
}

#[derive(Clone)]
pub struct Sample {
    pub time: u64,
    /// Its Python frames.
    pub stack: Stack,
    pub is_asleep: bool,
    pub is_in_backward: bool,
}

pub struct RecentCalls {
    /// A [`Thread::key`].
    pub thread: u32,
    /// CUPTI may know it by any of these.
    ids: Vec<u32>,
    /// When it began, and when it was last heard of.
    pub life: (u64, u64),
    calls: VecDeque<ProbedCall>,
    /// So that like calls share one.
    stacks: FxHashSet<Stack>,
    pub samples: VecDeque<Sample>,
    /// The launches that were still unreported when they were forgotten.
    forgotten: u64,
    /// When the first of those was made, unless a later one has been reported.
    forgotten_since: Option<u64>,
    /// What it did before this is no longer known.
    pub horizon: u64,
}

impl RecentCalls {
    pub fn new(pid: u32, thread: &Thread, pointer: Option<u64>) -> Self {
        let inner = Task { pid, tid: thread.tid }.inner_id().unwrap_or(thread.tid);
        let ids = [inner].into_iter().chain(pointer.map(|address| address as u32)).collect();
        let life = (thread.start, thread.start);
        let calls = VecDeque::new();
        let samples = VecDeque::new();
        Self {
            thread: thread.key,
            ids,
            life,
            calls,
            stacks: FxHashSet::default(),
            samples,
            forgotten: 0,
            forgotten_since: None,
            horizon: 0,
        }
    }

    pub fn called(&mut self, Site { stack, activity, .. }: &Site, time: u64) {
        self.returned(time, true);
        if self.calls.len() == MOST_CALLS {
            self.forget_call();
        }
        let named = stack.split().filter(|(frame, _)| frame.kind == FrameKind::Kernel);
        let stack = named.map_or(stack, |(_, caller)| caller);
        let stack = self.stacks.get(stack).cloned().unwrap_or_else(|| {
            if self.stacks.len() >= MOST_STACKS {
                self.stacks.clear();
            }
            self.stacks.insert(stack.clone());
            stack.clone()
        });
        let activity = *activity;
        let is_unreported = activity == Activity::Launch;
        self.calls.push_back(ProbedCall { start: time, end: None, activity, stack, is_unreported });
    }

    pub fn returned(&mut self, time: u64, has_succeeded: bool) {
        self.life.1 = time;
        if let Some(call) = self.calls.back_mut().filter(|call| call.end.is_none()) {
            call.end = Some(time);
            call.is_unreported &= has_succeeded;
        }
    }

    pub fn sampled(&mut self, sample: Sample) {
        self.life.1 = sample.time;
        self.samples.drain(..self.samples.len().saturating_sub(MOST_SAMPLES));
        self.samples.push_back(sample);
    }

    /// The stack of the probed call that overlaps this time, without its kernel.
    ///
    /// CUPTI's driver call lies inside the probed one, and its runtime call around it. A runtime
    /// call may make several, and queues its work in the last of them.
    pub fn claim(&mut self, start: u64, end: u64) -> Option<Stack> {
        let begun = self.calls.partition_point(|call| call.start <= end);
        let overlapping = self.calls.range_mut(..begun).rev();
        let mut overlapping =
            overlapping.take_while(|call| call.end.is_none_or(|own| own >= start));
        let latest = overlapping.next()?;
        let is_work = |call: &ProbedCall| {
            matches!(call.activity, Activity::Launch | Activity::Copy | Activity::Set)
        };
        let call = if is_work(latest) {
            latest
        } else {
            overlapping.find(|call| is_work(call)).unwrap_or(latest)
        };
        (call.is_unreported, self.forgotten_since) = (false, None);
        Some(call.stack.clone())
    }

    /// The last that was seen of it before `time`, and the first from then on, in a sample or a call.
    pub fn around(&self, time: u64) -> [Option<Sample>; 2] {
        let of_call = |call: &ProbedCall| {
            let stack = call.stack.hiding_native().to_python_line().clone();
            Sample { time: call.start, stack, is_asleep: false, is_in_backward: false }
        };
        let sample = self.samples.partition_point(|sample| sample.time < time);
        let call = self.calls.partition_point(|call| call.start < time);
        let both = |sample: usize, call: usize| {
            self.samples.get(sample).cloned().into_iter().chain(self.calls.get(call).map(of_call))
        };
        let before =
            both(sample.wrapping_sub(1), call.wrapping_sub(1)).max_by_key(|seen| seen.time);
        [before, both(sample, call).min_by_key(|seen| seen.time)]
    }

    /// How many launches CUPTI has said nothing of.
    pub fn unreported(&self) -> u64 {
        self.forgotten + self.calls.iter().filter(|call| call.is_unreported).count() as u64
    }

    /// When it made the first launch that CUPTI has yet to tell of.
    pub fn oldest_unreported(&self) -> Option<u64> {
        let oldest = || self.calls.iter().find(|call| call.is_unreported).map(|call| call.start);
        self.forgotten_since.or_else(oldest)
    }

    /// When it made the first of the launches that are unreported and come after all that are not.
    pub fn unreported_since(&self) -> Option<u64> {
        let launches = self.calls.iter().rev().filter(|call| call.activity == Activity::Launch);
        let kept = launches.take_while(|call| call.is_unreported).last().map(|call| call.start);
        self.forgotten_since.or(kept)
    }

    /// With `awaits_cupti`, it keeps all from just before its first launch that is unreported, whose kernel
    /// may be a long one. It also keeps the latest sample, since a thread may sleep there for long.
    pub fn forget_before(&mut self, time: u64, awaits_cupti: bool) {
        let mut old = self.calls.iter().take_while(|call| call.start < time.saturating_add(SECOND));
        let unreported = old.find(|call| awaits_cupti && call.is_unreported);
        self.horizon =
            self.horizon.max(unreported.map_or(time, |call| call.start.saturating_sub(SECOND)));
        while self.calls.front().is_some_and(|call| call.end.is_some_and(|end| end < self.horizon))
        {
            self.forget_call();
        }
        let old = self.samples.partition_point(|sample| sample.time < self.horizon);
        self.samples.drain(..old.saturating_sub(1));
    }

    fn forget_call(&mut self) {
        let Some(call) = self.calls.pop_front() else { return };
        self.horizon = self.horizon.max(call.start);
        if call.is_unreported {
            self.forgotten += 1;
            self.forgotten_since.get_or_insert(call.start);
        }
    }
}

/// For all the threads of one process.
#[derive(Default)]
pub struct RecentCallsByThread {
    /// By thread key.
    all: FxHashMap<u32, RecentCalls>,
    /// The keys of the threads that have had each id.
    by_id: FxHashMap<u32, Vec<u32>>,
}

impl RecentCallsByThread {
    pub fn of_thread(&mut self, key: u32, new: impl FnOnce() -> RecentCalls) -> &mut RecentCalls {
        self.all.entry(key).or_insert_with(|| {
            let history = new();
            history.ids.iter().for_each(|&id| self.by_id.entry(id).or_default().push(key));
            history
        })
    }

    /// Of the thread that had CUPTI's `id` at about this time. Several may have it in turn.
    pub fn with_id(&mut self, id: u32, start: u64, end: u64) -> Option<&mut RecentCalls> {
        let distance = |history: &RecentCalls| {
            history.life.0.saturating_sub(end) + start.saturating_sub(history.life.1)
        };
        let key = self.by_id.get(&id)?.iter().min_by_key(|key| distance(&self.all[key]))?;
        self.all.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &RecentCalls> {
        self.all.values()
    }

    pub fn retain(&mut self, mut is_wanted: impl FnMut(&mut RecentCalls) -> bool) {
        self.all.retain(|_, history| is_wanted(history));
        self.by_id.retain(|_, keys| {
            keys.retain(|key| self.all.contains_key(key));
            !keys.is_empty()
        });
    }
}
