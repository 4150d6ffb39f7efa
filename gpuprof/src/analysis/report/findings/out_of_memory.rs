//! PyTorch's allocator, or the driver, failed an allocation for lack of memory.
//!
//! `symptoms::oom_events` says what counts as a retry.

use std::cmp::Reverse;

use serde_derive::Serialize;

use super::{
    memory_growth::{after_startup, steady_rise},
    rule::{Evidence, Finding, Rule},
};
use crate::{
    analysis::{
        Levels, Period, Profile, locate, locate_ordinal,
        report::{
            hotspot::{Hotspot, group_by_own_line},
            idle_breakdown::IdleBreakdown,
        },
        symptoms::{OomEvent, Refusal},
    },
    recording::{DataKind, Device, Process, SECOND, Stack},
    text::short_list,
    units::{bytes, counted, time, wall_clock},
};

/// How far back to look for a leak.
const TREND_WINDOW: u64 = 30 * SECOND;
/// After a fatal error, other threads may still launch for this long,
const UNWIND_TIME: u64 = SECOND / 20;
/// or, if its exit status shows that it failed, its clean-up for this long,
const CLEAN_UP_TIME: u64 = 2 * SECOND;
/// and the process may take this long to exit.
const EXIT_TIME: u64 = 30 * SECOND;

/// The lines that are named as holding the most.
const MAX_LINES: usize = 5;

const ADVICE: &str = "Use less memory: a smaller batch, activation checkpointing, or fewer processes \
    on this GPU.";
const ADVICE_FOR_A_LIMIT: &str = "Raise the limit of torch.cuda.set_per_process_memory_fraction, or \
    use less memory: a smaller batch, or activation checkpointing.";
const ADVICE_FOR_A_LEAK: &str = "Memory grew steadily until it ran out, so a smaller batch may only \
    delay this. Look for tensors that are kept, as in a list or a running sum. The line that failed \
    may not be the one that keeps them.";

/// Its line is the one whose allocation failed.
#[derive(Serialize)]
pub struct OutOfMemory {
    /// The process.
    pub pid: u32,
    /// The size of the last allocation that failed.
    pub bytes: Option<u64>,
    /// How many failed at that line.
    pub failures: u64,
    /// Whether the driver later gave memory for that line or of that size.
    pub retry_succeeded: bool,
    /// Whether the job went on, after a retry or by catching the error.
    pub recovered: bool,
    /// The bytes in tensors just then, if PyTorch's allocator failed.
    pub allocated_bytes: Option<u64>,
    /// The bytes in its pool.
    pub reserved_bytes: Option<u64>,
    /// The other processes on that GPU, the largest first.
    pub other_pids: Vec<u32>,
}

impl Rule for OutOfMemory {
    const KIND: &'static str = "out-of-memory";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let profile = breakdown.profile;
        let events = profile.symptoms.oom_events.all.iter();
        let selected = events.filter(|event| profile.is_thread_selected(event.site.thread));
        selected.map(|event| finding(breakdown, event)).collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

/// Whether the process did not go on after this failure, and ended.
pub fn ended_process(profile: &Profile, event: &OomEvent) -> bool {
    event.retry.is_none()
        && profile.is_thread_selected(event.site.thread)
        && !has_gone_on(profile, event)
        && ended_soon(profile, event).is_some()
}

fn ended_soon<'a>(profile: &'a Profile, event: &OomEvent) -> Option<&'a Process> {
    let latest = profile.period().end.min(event.time.saturating_add(EXIT_TIME));
    let process = profile.names.processes.get(&event.process);
    process.filter(|process| process.end.is_some_and(|end| end <= latest))
}

fn has_gone_on(profile: &Profile, event: &OomEvent) -> bool {
    let grace = match ended_soon(profile, event).and_then(|process| process.exit_status) {
        Some(0) if event.refusal.is_some() => return true,
        Some(1..) => CLEAN_UP_TIME,
        _ => UNWIND_TIME,
    };
    let history = profile.symptoms.pauses.processes.get(&event.process);
    history.and_then(|history| history.last_launch) > Some(event.time.saturating_add(grace))
}

fn finding(breakdown: &IdleBreakdown<'_>, event: &OomEvent) -> Finding<OutOfMemory> {
    let profile = breakdown.profile;
    let pid = profile.names.processes.get(&event.process).map_or(0, |process| process.pid);
    let refusal = event.refusal.as_ref();
    let location = match refusal {
        Some(refusal) => locate_ordinal(profile, event.process, refusal.ordinal),
        None => locate(profile, event.process, (event.context, None)),
    };
    let recovered = event.retry.is_some() || refusal.is_some() && has_gone_on(profile, event);
    let device = location.map(|location| location.device);
    let holders = holders(event, device);
    let trend = trend(breakdown, event);
    let is_leak = trend.as_ref().is_some_and(|&(_, is_steady)| is_steady);
    let figures = OutOfMemory {
        pid,
        bytes: event.bytes,
        failures: event.count,
        retry_succeeded: event.retry.is_some(),
        recovered,
        allocated_bytes: refusal.map(|refusal| refusal.pool.allocated),
        reserved_bytes: refusal.map(|refusal| refusal.pool.reserved),
        other_pids: holders.iter().map(|&(pid, _)| pid).filter(|&other| other != pid).collect(),
    };
    let title = match event.retry {
        Some(_) => "Out of GPU memory, but a retry succeeded",
        None if recovered => "Out of GPU memory, but the job caught the error",
        None => "Out of GPU memory",
    };
    let is_own_limit = refusal.is_some_and(|refusal| is_own_limit(profile, refusal));
    let advice = match tensors_of(profile, event) {
        _ if is_leak => ADVICE_FOR_A_LEAK.into(),
        _ if is_own_limit => ADVICE_FOR_A_LIMIT.into(),
        Some(_) => {
            format!("{ADVICE} `flamegraph --view tensors` shows which lines made the tensors.")
        }
        None => format!("{ADVICE} `flamegraph --view gpu-memory` shows which lines allocated it."),
    };
    let finding = Finding::new(figures, title, advice)
        .at(Hotspot::of(&event.site.stack, &profile.ownership))
        .with_evidence([describe_failure(profile, event, pid, device)])
        .with_evidence(
            is_own_limit.then_some("PyTorch refused it by itself, without asking the driver."),
        )
        .with_evidence(refusal.into_iter().flat_map(|refusal| describe_tensors(profile, refusal)))
        .with_evidence(
            (profile.can_hold(DataKind::NvmlReadings) && device.is_some())
                .then(|| describe_holders(profile, &holders, pid)),
        )
        .with_evidence(trend.map(|(sentence, _)| sentence));
    Finding { is_fatal: !recovered, ..finding }
}

fn is_own_limit(profile: &Profile, refusal: &Refusal) -> bool {
    !refusal.is_from_driver && profile.can_hold(DataKind::Allocations)
}

/// The allocator's refusal, with the bytes in tensors over time, if those were followed.
fn tensors_of<'a>(profile: &'a Profile, event: &'a OomEvent) -> Option<(&'a Refusal, &'a Levels)> {
    let refusal = event.refusal.as_ref()?;
    Some((refusal, &profile.tensors.devices.get(&(event.process, refusal.ordinal))?.allocated))
}

/// The totals, and the lines that held the most.
fn describe_tensors(profile: &Profile, refusal: &Refusal) -> Vec<Evidence> {
    let weight = |stacks: &[(&Stack, u64)]| {
        stacks.iter().map(|&(_, held)| held).fold(0, u64::saturating_add)
    };
    let stacks = Vec::from_iter(refusal.tensors.iter().map(|(stack, held)| (stack, *held)));
    let unattributed = refusal.pool.allocated.saturating_sub(weight(&stacks));
    let rest = (unattributed > 0)
        .then(|| format!(" {} of them had no recorded line.", bytes(unattributed)));
    let totals = format!(
        "Just then, tensors took {} of the {} that PyTorch had reserved.{}",
        bytes(refusal.pool.allocated),
        bytes(refusal.pool.reserved),
        rest.unwrap_or_default()
    );
    let lines = group_by_own_line(stacks, &profile.ownership, weight).into_iter().take(MAX_LINES);
    let lines = lines.map(|line| {
        let held = bytes(weight(&line));
        match Hotspot::at_own_line(line[0].0, &profile.ownership) {
            None => format!("{held} made with no Python stack").into(),
            hotspot => Evidence::at(format!("{held} made at"), hotspot),
        }
    });
    [totals.into()].into_iter().chain(lines).collect()
}

/// The PIDs on `device` with their bytes, the largest first.
fn holders(event: &OomEvent, device: Option<&Device>) -> Vec<(u32, u64)> {
    let index = device.map(|device| device.index);
    let here = event.holders.iter().filter(|((device, _), _)| Some(*device) == index);
    let mut holders =
        Vec::from_iter(here.map(|(&(_, pid), reading)| (pid, reading.used_bytes.unwrap_or(0))));
    holders.sort_by_key(|&(_, held)| Reverse(held));
    holders
}

fn describe_failure(
    profile: &Profile,
    event: &OomEvent,
    pid: u32,
    device: Option<&Device>,
) -> String {
    let count = counted(event.count, "allocation", "allocations");
    let place = device.map_or(String::new(), |device| {
        let capacity = device.memory_bytes.map(|size| format!(", which has {}", bytes(size)));
        format!(" on GPU {}{}", device.number(), capacity.unwrap_or_default())
    });
    let size = event.bytes.map_or("an unknown size".into(), bytes);
    let since_start = format!("{} into the recording", time(event.time));
    let when = profile.wall_clock(event.time).map_or(since_start, wall_clock);
    let retry = match event.retry {
        Some(got) if Some(got) == event.bytes => "A retry succeeded.".into(),
        Some(got) => format!("A retry with {} succeeded.", bytes(got)),
        // A retry may have been served from the pool.
        None if event.refusal.is_some() => String::new(),
        None => "No retry succeeded.".into(),
    };
    format!("{count} of pid {pid} failed{place}. The last asked for {size}, at {when}. {retry}")
        .trim_end()
        .into()
}

fn describe_holders(profile: &Profile, holders: &[(u32, u64)], own_pid: u32) -> String {
    if holders.is_empty() {
        return "NVML listed no processes on that GPU near that time.".into();
    }
    let holder = |&(pid, held): &(u32, u64)| match profile.names.with_pid(pid) {
        _ if pid == own_pid => format!("{} by this process", bytes(held)),
        Some(_) => format!("{} by pid {pid} of this job", bytes(held)),
        None => format!("{} by pid {pid} outside this job", bytes(held)),
    };
    let list = short_list(holders.iter().map(holder));
    format!("Memory held near that time, according to NVML: {list}.")
}

/// A sentence, and whether memory rose all through that time, as it does in a leak.
fn trend(breakdown: &IdleBreakdown<'_>, event: &OomEvent) -> Option<(String, bool)> {
    let profile = breakdown.profile;
    let tensors = tensors_of(profile, event);
    let (traced, what) = match tensors {
        Some((_, allocated)) => (allocated, "tensors"),
        None => (&profile.memory.processes.get(&event.process)?.traced, "driver allocations"),
    };
    let end = event.time.saturating_sub(profile.period().start);
    let start = end.saturating_sub(TREND_WINDOW).max(traced.slices.first()?.time).min(end);
    let from = *traced.during(Period { start, end: start + 1 })?.start();
    let to = match tensors {
        Some((refusal, _)) => refusal.pool.allocated,
        None => *traced.during(Period { start: end - (end - start) / 10, end: end + 1 })?.end(),
    };
    let span = time(end - start);
    let sentence = if to > from + from / 10 {
        let [from, to] = [from, to].map(bytes);
        format!("Its {what} had risen from {from} to {to} in the {span} before.")
    } else {
        format!("Its {what} came to {}, and had not risen in the {span} before.", bytes(to))
    };
    // A model that is being loaded grows steadily too.
    let working = after_startup(breakdown, profile.names.processes.get(&event.process)?);
    let working =
        working.map(|span| span.since(profile.period().start).clip(Period { start, end }));
    Some((sentence, working.and_then(|span| steady_rise(traced, span)).is_some()))
}
