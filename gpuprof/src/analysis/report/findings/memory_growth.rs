//! A process's GPU memory keeps rising after start-up.

use serde_derive::Serialize;

use super::{
    out_of_memory::ended_process,
    rule::{Evidence, Finding, Rule},
};
use crate::{
    analysis::{
        Levels, Period, Profile, StepClock, View, locate_ordinal,
        report::{
            hotspot::Hotspot,
            idle_breakdown::IdleBreakdown,
            kept_tensors::{self, Keeper},
        },
    },
    recording::{DataKind, Device, Process, SECOND},
    units::{bytes, rough_time, seconds, time},
};

/// Memory must rise in each quarter of at least this time, and by this much in all.
const MIN_DURATION: u64 = SECOND;
const MIN_RISE: u64 = 32 << 20;
/// Each quarter must have over one part in so many of the rise, so that one step up is no leak.
const QUARTER_SHARE: u64 = 12;
/// Memory has levelled off if it has stayed flat for so many times as long as ever before, and for one
/// part in so many of the time.
const PLATEAU_RATIO: u64 = 4;
const PLATEAU_SHARE: u64 = 16;
/// A leak that began late must have lasted for so many steps.
const MIN_STEPS: u64 = 16;
const URGENT_SECONDS: u64 = 3600;

const THROUGH_A_GRAPH: &str = "They are kept through an autograd graph: they include activations that \
    a backward pass frees elsewhere in the job.";
const PERHAPS_THROUGH_A_GRAPH: &str = "They are the outputs of several layers, so an autograd graph may \
    be keeping them.";

const ADVICE: &str = "Look for results that are kept: a list or a running sum of tensors that still \
    have their autograd graphs (use .detach() or .item()), or a cache with no limit.";
const ADVICE_FOR_A_GRAPH: &str = "Keep the result without its graph: use .detach() or .item(), or \
    compute it under torch.no_grad().";
const ADVICE_FOR_TENSORS: &str = "Look for the list, dict or cache that keeps what this line makes. \
    Bound it, or move the tensors to the host with .cpu().";

/// Its line is the one that made what is kept.
#[derive(Serialize)]
pub struct MemoryGrowth {
    /// The process.
    pub pid: u32,
    /// The mean rise.
    pub bytes_per_second: u64,
    /// Whether an autograd graph keeps the tensors, if that can be told.
    pub autograd_graph: Option<bool>,
    /// How long the GPU's free memory would last at that rate, if NVML gave its size.
    pub seconds_until_full: Option<u64>,
}

impl MemoryGrowth {
    /// Whether it is likely to end a long run, which matters more than any lost time.
    pub(super) fn is_urgent(&self) -> bool {
        self.seconds_until_full.is_some_and(|seconds| seconds < URGENT_SECONDS)
    }
}

impl Rule for MemoryGrowth {
    const KIND: &'static str = "memory-growth";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let profile = breakdown.profile;
        let all_steps = profile.steps.by_process(&profile.names);
        let findings = profile.names.processes.values().filter_map(|process| {
            let whole = after_startup(breakdown, process)?;
            let steps = all_steps.iter().find(|steps| steps.process == process.key);
            let parts = steps.into_iter().flat_map(|steps| parts_in_steps(whole, steps.clock));
            let mut spans = [whole].into_iter().chain(parts);
            let growth = |span| Growth { profile, process, span };
            spans.find_map(|span| growth(span).of_tensors()).or_else(|| growth(whole).of_driver())
        });
        findings.collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

/// The time up to the last step, and ever shorter ends of that, for a leak that began late.
fn parts_in_steps(whole: Period, clock: &StepClock) -> impl Iterator<Item = Period> {
    let end = clock.listed.last().map_or(0, |step| step.period.end).min(whole.end);
    let length = end.saturating_sub(whole.start);
    let least = clock.median().saturating_mul(MIN_STEPS);
    let lengths = [length, length / 2, length / 4].into_iter().filter(move |&part| part >= least);
    lengths.map(move |part| Period { start: end - part, end })
}

/// Where to look for growth.
struct Growth<'a> {
    profile: &'a Profile,
    process: &'a Process,
    span: Period,
}

impl Growth<'_> {
    /// The same time as [`Levels`] count it.
    fn in_levels(&self) -> Period {
        self.span.since(self.profile.period().start)
    }

    fn rise(&self, levels: &Levels) -> Option<(u64, u64)> {
        steady_rise(levels, self.in_levels())
    }

    fn of_tensors(&self) -> Option<Finding<MemoryGrowth>> {
        let key = self.process.key;
        let devices = self.profile.tensors.of_process(key);
        let rises = devices.filter_map(|tensors| Some((tensors, self.rise(&tensors.allocated)?)));
        let (tensors, rise) = rises.max_by_key(|&(_, (from, to))| to - from)?;
        let location = locate_ordinal(self.profile, key, tensors.last.ordinal);
        let free = self.free_bytes(location.map(|location| location.device));
        let in_pool = tensors.peak_reserved.saturating_sub(tensors.peak_allocated);
        let room = free.map(|free| free.saturating_add(in_pool));
        let mut finding = self.finding("The tensors", rise, room);
        let Some(kept) = kept_tensors::find(tensors, self.in_levels(), &self.profile.ownership)
        else {
            return Some(finding.with_evidence(["The lines that made them were not recorded."]));
        };
        let (graph, sentence, advice) = match kept.keeper {
            Keeper::Graph => (Some(true), Some(THROUGH_A_GRAPH), ADVICE_FOR_A_GRAPH),
            Keeper::PerhapsGraph => (None, Some(PERHAPS_THROUGH_A_GRAPH), ADVICE),
            Keeper::Unknown => (None, None, ADVICE),
            Keeper::NoGraph => (Some(false), None, ADVICE_FOR_TENSORS),
        };
        finding.figures.autograd_graph = graph;
        finding.advice = advice.into();
        let largest =
            kept.largest.map(|line| Evidence::at("The largest part is made at".into(), Some(line)));
        Some(finding.at(kept.hotspot).with_evidence(sentence).with_evidence(largest))
    }

    fn of_driver(&self) -> Option<Finding<MemoryGrowth>> {
        let profile = self.profile;
        let memory = profile.memory.processes.get(&self.process.key)?;
        let (rise @ (from, to), what) = match self.rise(&memory.traced) {
            Some(rise) => (rise, "The driver allocations"),
            None => (
                memory.used.values().find_map(|used| self.rise(used))?,
                "According to NVML, the GPU memory",
            ),
        };
        // A pool that grows around steady tensors is warming up, or is fragmented.
        let mut pools = profile.tensors.of_process(self.process.key).filter_map(|tensors| {
            let [first, last] =
                [0, 3].map(|index| tensors.reserved.during(self.in_levels().quarter(index)));
            Some(last?.end().saturating_sub(*first?.end()))
        });
        if pools.any(|pool_rise| pool_rise > (to - from) / 2) {
            return None;
        }
        let growing = memory.hoarders(self.span.start.midpoint(self.span.end));
        let (cached, own): (Vec<_>, Vec<_>) = growing.partition(|(origin, _)| origin.is_cached);
        let weight = |origins: &[(_, u64)]| {
            origins.iter().map(|&(_, bytes)| bytes).fold(0, u64::saturating_add)
        };
        let finding = self.finding(what, rise, self.free_bytes(None));
        if weight(&cached) > weight(&own) {
            let why = View::Tensors.why_empty(profile);
            let sentence =
                format!("That is PyTorch's pool, and only its tensors could show the line: {why}.");
            return Some(finding.with_evidence([sentence]));
        }
        let stacks = own.iter().map(|&(origin, bytes)| (&origin.stack, bytes));
        Some(finding.at(Hotspot::among(stacks, &profile.ownership)))
    }

    /// The least that was free on `device`. With none, on the process's only GPU, or on those where
    /// NVML saw it grow.
    fn free_bytes(&self, device: Option<&Device>) -> Option<u64> {
        let key = self.process.key;
        let used = || self.profile.gpus().filter(|gpu| gpu.is_used_by(key));
        let has_risen =
            |index| self.rise(self.profile.memory.processes.get(&key)?.used.get(&index)?);
        let gpus = used().filter(|gpu| match device {
            Some(device) => device.index == gpu.device.index,
            None => used().count() == 1 || has_risen(gpu.device.index).is_some(),
        });
        gpus.filter_map(|gpu| gpu.device.memory_bytes?.checked_sub(gpu.peak_used_bytes?)).min()
    }

    /// `room` is how much further it can rise.
    fn finding(
        &self,
        what: &str,
        (from, to): (u64, u64),
        room: Option<u64>,
    ) -> Finding<MemoryGrowth> {
        let Process { key, pid, end, .. } = *self.process;
        // From the end of the first quarter to the end of the last.
        let duration = self.span.length() / 4 * 3;
        let rate = ((to - from) as f64 / seconds(duration)) as u64;
        let growth = format!(
            "{what} of pid {pid} rose from {} to {} in {}, about {} a second, and had not levelled off.",
            bytes(from),
            bytes(to),
            time(duration),
            bytes(rate)
        );
        let seconds_until_full = room.map(|room| room / rate.max(1));
        let mut failures = self.profile.symptoms.oom_events.all.iter();
        let has_run_out =
            failures.any(|event| event.process == key && ended_process(self.profile, event));
        let outlook = seconds_until_full.filter(|_| !has_run_out).map(|seconds| {
            let tense = if end.is_none() { "will be" } else { "would have been" };
            format!("At that rate the GPU {tense} full in about {}.", rough_time(seconds))
        });
        let figures =
            MemoryGrowth { pid, bytes_per_second: rate, autograd_graph: None, seconds_until_full };
        Finding::new(figures, "GPU memory keeps growing", ADVICE)
            .with_evidence([growth])
            .with_evidence(outlook)
    }
}

/// From the end of its first step, until which it is still loading, to its last launch.
pub(super) fn after_startup(breakdown: &IdleBreakdown<'_>, process: &Process) -> Option<Period> {
    let profile = breakdown.profile;
    let history = profile.symptoms.pauses.processes.get(&process.key);
    let start = (breakdown.causes.startup.end(process.key))
        .or(history.and_then(|history| history.first_launch))
        .or((!profile.can_hold(DataKind::DriverCalls)).then_some(process.start))?;
    let end = process.end.and(history.and_then(|history| history.last_launch)).or(process.end);
    Some(Period { start, end: end.unwrap_or(u64::MAX) }.clip(profile.period()))
}

/// The peaks of the first and the last quarter of `span`, if each lies well above the one before.
pub(super) fn steady_rise(levels: &Levels, span: Period) -> Option<(u64, u64)> {
    let quarter = |index| levels.during(span.quarter(index));
    let quarters = [quarter(0)?, quarter(1)?, quarter(2)?, quarter(3)?];
    let from = *quarters[0].end();
    let to = *quarters[3].end();
    let step = to.saturating_sub(from) / QUARTER_SHARE;
    let rises = quarters.is_sorted_by(|one, next| next.end().saturating_sub(*one.end()) > step)
        && levels.floors(span).is_sorted_by(|one, next| next > one);
    let is_steady = span.length() >= MIN_DURATION && rises && to - from >= MIN_RISE;
    (is_steady && !has_levelled_off(levels, span)).then_some((from, to))
}

/// As a buffer does once it is full.
fn has_levelled_off(levels: &Levels, span: Period) -> bool {
    let mut highest = 0;
    let mut last_rise = span.start;
    let mut longest_flat = 0;
    for level in levels.slices.iter().filter(|level| span.contains(level.time)) {
        if level.highest > highest {
            longest_flat = longest_flat.max(level.time - last_rise);
            highest = level.highest;
            last_rise = level.time;
        }
    }
    let flat = span.end.saturating_sub(last_rise);
    flat / PLATEAU_RATIO > longest_flat && flat > span.length() / PLATEAU_SHARE
}
