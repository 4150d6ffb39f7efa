//! Sets each slow step against the usual one, to find the line that differs.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::hotspot::Hotspot;
use crate::{
    analysis::{
        LongStep, Period, ProcessSteps, Profile, estimate::QUEUE_DEPTH, period::split,
        steps::StepClock,
    },
    frameworks::{
        backward, is_loading,
        steps::{is_checkpointing, is_compiling, runs_model},
    },
    recording::{Activity, FrameKind, MILLISECOND, Site, Stack},
};

/// With fewer steps there is no usual one.
const MIN_STEPS: u64 = 5;
/// A slow step is so many times as long as the median, and this much longer.
const MIN_RATIO: u64 = 2;
const MIN_EXCESS: u64 = 50 * MILLISECOND;
/// A stack is the slow steps' own if all the others together have under one part in so many of it.
const OWN_SHARE: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Checkpoint,
    Evaluation,
    GarbageCollection,
    Recompilation,
    Data,
}

pub struct Outlier {
    pub period: Period,
    /// The time lost: its length beyond the median, less what is not its own doing.
    pub excess: u64,
    /// The part of that in which the GPU had more to do. The rest is the host's.
    pub on_gpu: u64,
    /// Whether it does something that the usual step does not.
    pub has_own_work: bool,
    pub cause: Option<Cause>,
    pub hotspot: Option<Hotspot>,
}

impl Outlier {
    /// A collection can start on any line.
    pub fn is_like(&self, other: &Self) -> bool {
        let lines =
            [self, other].map(|outlier| outlier.hotspot.as_ref().map(|hotspot| &hotspot.line));
        self.cause == other.cause
            && (lines[0] == lines[1] || self.cause == Some(Cause::GarbageCollection))
    }
}

/// A Python stack, and what was done there.
type Key<'a> = (&'a Stack, Work);
type Weighted<'a> = Vec<(&'a Stack, u64)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Work {
    /// Counted, where the others are timed.
    Launches,
    GpuWait,
    CpuWait,
    Collection,
    Other,
}

fn key(site: &Site) -> Key<'_> {
    let work = match site.activity {
        Activity::Launch => Work::Launches,
        Activity::WaitingForGpu => Work::GpuWait,
        Activity::WaitingForCpu | Activity::Unknown => Work::CpuWait,
        _ if site.stack.inner(FrameKind::Collector).is_some() => Work::Collection,
        _ => Work::Other,
    };
    (site.stack.to_plain_line(), work)
}

fn totals<'a>(sites: impl Iterator<Item = (&'a Site, &'a u64)>) -> FxHashMap<Key<'a>, u64> {
    let mut totals = FxHashMap::<_, u64>::default();
    for (site, &amount) in sites {
        let total = totals.entry(key(site)).or_default();
        *total = total.saturating_add(amount);
    }
    totals
}

fn sum(stacks: &[(&Stack, u64)]) -> u64 {
    stacks.iter().map(|&(_, amount)| amount).fold(0, u64::saturating_add)
}

fn sum_if(stacks: &[(&Stack, u64)], is_wanted: impl Fn(&Stack) -> bool) -> u64 {
    sum(&Vec::from_iter(stacks.iter().copied().filter(|(stack, _)| is_wanted(stack))))
}

/// What the slow steps did, and what all steps did.
struct Comparison<'a> {
    profile: &'a Profile,
    median: u64,
    /// The least excess of a slow step.
    least_excess: u64,
    usual_steps: u64,
    usual_launches: u64,
    /// The most work of earlier steps that a step can find queued on the GPU.
    most_backlog: u64,
    in_slow: FxHashMap<Key<'a>, u64>,
    in_all: FxHashMap<Key<'a>, u64>,
}

#[derive(Default)]
pub struct Outliers {
    /// Those that lost the most time first.
    pub steps: Vec<Outlier>,
    /// Over 1 if there were more slow steps than were kept: how many each of these stands for.
    pub scale: f64,
}

/// The length from which a step is slow. `None` if there is no usual step.
pub fn least_slow_step(clock: &StepClock) -> Option<u64> {
    let median = clock.median();
    let least = median.saturating_mul(MIN_RATIO).max(median.saturating_add(MIN_EXCESS));
    (clock.timed >= MIN_STEPS).then_some(least)
}

/// `idle` is the longest that its GPU can have been without its work in those steps.
pub fn find(profile: &Profile, steps: ProcessSteps<'_>, idle: Option<u64>) -> Outliers {
    let clock = steps.clock;
    let median = clock.median();
    let Some(least) = least_slow_step(clock) else { return Outliers::default() };
    let mut slow =
        Vec::from_iter(clock.longest.iter().filter(|long| long.step.period.length() >= least));
    if slow.is_empty() {
        return Outliers::default();
    }
    let kept = slow.len() as u64;
    let is_sample = clock.is_full() && slow.len() == clock.longest.len();
    let slow_steps = if is_sample { clock.count_from(least).max(kept) } else { kept };
    let scale = slow_steps as f64 / kept as f64;
    let mut in_slow = totals(slow.iter().flat_map(|long| &long.sites));
    in_slow.values_mut().for_each(|total| *total = (*total as f64 * scale) as u64);
    let own_sites = profile.by_site.iter().filter(|((site, _), _)| site.thread == steps.thread);
    let launches = own_sites.filter(|((site, _), _)| site.activity == Activity::Launch);
    let launches = launches.map(|((site, _), tally)| (site, &tally.total.count));
    let in_all = totals(clock.states.iter().chain(launches));
    let launches_in = |totals: &FxHashMap<Key<'_>, u64>| {
        let launches = totals.iter().filter(|((_, work), _)| *work == Work::Launches);
        launches.map(|(_, &count)| count).fold(0, u64::saturating_add)
    };
    let mut comparison = Comparison {
        profile,
        median,
        least_excess: least - median,
        usual_steps: clock.timed.saturating_sub(slow_steps).max(1),
        usual_launches: launches_in(&in_all).saturating_sub(launches_in(&in_slow)) / clock.timed,
        most_backlog: 0,
        in_slow,
        in_all,
    };
    if comparison.may_run_ahead(steps, idle) {
        let mean = clock.total_time / clock.timed;
        comparison.most_backlog =
            mean.saturating_mul(QUEUE_DEPTH) / comparison.usual_launches.max(1);
    }
    // Slow steps before the first usual one are the warm-up.
    slow.sort_by_key(|long| long.step.number);
    let warm_up =
        slow.iter().zip(1..).take_while(|(long, number)| long.step.number == *number).count();
    let mut outliers =
        Vec::from_iter(slow[warm_up..].iter().filter_map(|long| comparison.explain(long)));
    outliers.sort_by_key(|outlier| Reverse(outlier.excess));
    Outliers { steps: outliers, scale }
}

impl<'a> Comparison<'a> {
    fn in_usual(&self, key: &Key<'a>) -> u64 {
        let [all, slow] =
            [&self.in_all, &self.in_slow].map(|totals| *totals.get(key).unwrap_or(&0));
        all.saturating_sub(slow)
    }

    /// Whether work may pile up on the GPU: usual steps keep it busy, and do not synchronise.
    fn may_run_ahead(&self, steps: ProcessSteps<'_>, idle: Option<u64>) -> bool {
        let mut syncs = FxHashMap::<_, u64>::default();
        for ((site, _), tally) in &self.profile.by_site {
            if site.thread == steps.thread && site.activity == Activity::Synchronize {
                let count = syncs.entry((site.stack.to_plain_line(), Work::GpuWait)).or_default();
                *count = count.saturating_add(tally.total.count);
            }
        }
        let synchronises = syncs
            .iter()
            .any(|(key, &count)| count >= self.usual_steps / 2 && self.in_usual(key) > 0);
        let on_host = self
            .in_slow
            .iter()
            .filter(|((_, work), _)| !matches!(work, Work::Launches | Work::GpuWait));
        let idle_in_usual =
            on_host.fold(idle.unwrap_or(0), |idle, (_, &time)| idle.saturating_sub(time));
        !synchronises && idle_in_usual < self.median.saturating_mul(self.usual_steps) / 2
    }

    /// `None` if it was slow only for want of a CPU, or because the GPU had to catch up.
    fn explain(&self, long: &'a LongStep) -> Option<Outlier> {
        let period = long.step.period;
        let step = totals(long.sites.iter());
        let extra = |is_wanted: &dyn Fn(Work, bool) -> bool| -> Weighted<'a> {
            let extras = step.iter().filter_map(|(key, &amount)| {
                let in_usual = self.in_usual(key);
                let is_own = in_usual <= self.in_slow[key] / OWN_SHARE;
                is_wanted(key.1, is_own)
                    .then(|| (key.0, amount.saturating_sub(in_usual / self.usual_steps)))
            });
            extras.filter(|&(_, amount)| amount > 0).collect()
        };
        let collection = extra(&|work, _| work == Work::Collection);
        let own_launches = extra(&|work, is_own| is_own && work == Work::Launches);
        let has_gpu_work = sum(&own_launches) > self.usual_launches / 2;
        // Where the usual step does not wait for its kernels, one that does waits for those too.
        let mut new_waits = extra(&|work, is_own| is_own && work == Work::GpuWait);
        let waited = sum(&new_waits);
        new_waits.retain(|(stack, _)| has_gpu_work || is_checkpointing(stack));
        let for_own_work = sum(&new_waits).min(waited.saturating_sub(self.most_backlog));
        let own_waits = Vec::from_iter(split(for_own_work, new_waits));
        let excess = (period.length() - self.median)
            .saturating_sub(sum(&extra(&|work, _| work == Work::CpuWait)))
            .saturating_sub(waited - for_own_work);
        if excess < self.least_excess {
            return None;
        }
        let usual_waits = extra(&|work, is_own| !is_own && work == Work::GpuWait);
        let own_time =
            [extra(&|work, is_own| is_own && work == Work::Other), own_waits.clone()].concat();
        let on_host = extra(&|work, _| work == Work::Other);
        let all_time = [&on_host[..], &own_waits, &usual_waits].concat();
        let is_most = |stacks: &[(&Stack, u64)]| sum(stacks) > excess / 2;
        let is_mostly = |is_wanted: fn(&Stack) -> bool| sum_if(&all_time, is_wanted) > excess / 2;

        // A wait for the GPU is seldom on the line that gave it the work.
        let (stacks, has_own_work) = match () {
            () if is_most(&collection) => (&collection, true),
            () if is_most(&own_time) => (&own_time, true),
            () if is_most(&[&usual_waits[..], &own_time].concat()) && !own_launches.is_empty() => {
                (&own_launches, true)
            }
            () => (&on_host, false),
        };
        let in_model = |stack: &Stack| stack.frames().any(runs_model);
        let in_backward = |stack: &Stack| stack.frames().any(backward::requests_pass);
        let is_evaluation = (sum_if(&own_time, in_model) > excess / 2
            || has_gpu_work && sum_if(&own_launches, in_model) > sum(&own_launches) / 2)
            && sum_if(&[&own_time[..], &own_launches].concat(), in_backward) == 0;
        let cause = match () {
            () if is_most(&collection) => Some(Cause::GarbageCollection),
            () if is_mostly(is_compiling) => Some(Cause::Recompilation),
            () if is_mostly(is_checkpointing) => Some(Cause::Checkpoint),
            () if has_own_work && is_evaluation => Some(Cause::Evaluation),
            () => is_mostly(is_loading).then_some(Cause::Data),
        };
        let is_under = |hotspot: &Hotspot| {
            let has_line = |stack: &Stack| stack.frames().any(|frame| *frame == hotspot.line);
            has_own_work || sum_if(stacks, has_line) > excess / 2
        };
        let hotspot =
            Hotspot::among(stacks.iter().copied(), &self.profile.ownership).filter(is_under);
        let waits = sum(&own_waits).saturating_add(sum(&usual_waits));
        let on_gpu = if has_gpu_work { excess } else { waits.min(excess) };
        Some(Outlier { period, excess, on_gpu, has_own_work, cause, hotspot })
    }
}
