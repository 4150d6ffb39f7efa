//! The driver refused an allocation.

use std::cmp::Reverse;

use super::{Finding, Hotspot, IdleBreakdown, memory_growth::steady_rise};
use crate::{
    analysis::{Period, Profile, symptoms::Refusal},
    recording::SECOND,
    text::short_list,
    units::{bytes, counted, time, wall_clock},
};

const ADVICE: &str = "Free or shrink what is held: a smaller batch, activation checkpointing, or fewer \
    processes on this GPU. `flamegraph --view gpu-memory` shows who took it.";
const FOR_GROWTH: &str = "Memory grew steadily until it ran out, so a smaller batch may only delay this. \
    Look for tensors that are kept, as in a list or a running sum: the line that failed need not be theirs.";
const TREND: u64 = 30 * SECOND;
/// For so long after the error, other threads may still launch, and the process may take to exit.
const UNWINDING: u64 = SECOND / 20;
const EXITING: u64 = 30 * SECOND;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let refusals = profile.symptoms.refusals.all.iter();
    refusals
        .filter(|it| profile.is_thread_selected(it.site.thread))
        .map(|it| finding(profile, it))
        .collect()
}

/// Whether a process got no further than this refusal, and then ended.
pub fn ended_job(profile: &Profile, refusal: &Refusal) -> bool {
    let process = profile.names.processes.get(&refusal.process);
    let end = process.and_then(|process| process.end).filter(|&end| end <= profile.period().end);
    let pacing = profile.symptoms.pauses.processes.get(&refusal.process);
    let last_launch = pacing.and_then(|pacing| pacing.last_launch).unwrap_or(0);
    refusal.retry.is_none()
        && profile.is_thread_selected(refusal.site.thread)
        && last_launch <= refusal.time.saturating_add(UNWINDING)
        && end.is_some_and(|end| end <= refusal.time.saturating_add(EXITING))
}

fn finding(profile: &Profile, refusal: &Refusal) -> Finding {
    let pid = profile.names.processes.get(&refusal.process).map_or(0, |process| process.pid);
    let device = profile.locate(refusal.process, (refusal.context, None)).map(|it| it.device);
    let size = refusal.bytes.map_or("an unknown size".into(), bytes);
    let place = device.map_or(String::new(), |device| {
        let capacity = device.memory_bytes.map(|capacity| format!(" (of {})", bytes(capacity)));
        format!(" on GPU {}{}", device.number(), capacity.unwrap_or_default())
    });
    let when =
        profile.wall_clock(refusal.time).map_or(format!("{} in", time(refusal.time)), wall_clock);
    let times = counted(refusal.count, "allocation", "allocations");
    let retry = match refusal.retry {
        Some(got) if Some(got) == refusal.bytes => "A retry succeeded.".into(),
        Some(got) => format!("A retry succeeded, with {}.", bytes(got)),
        None => "No retry succeeded.".into(),
    };

    let here = refusal
        .holders
        .iter()
        .filter(|((index, _), _)| device.is_some_and(|it| it.index == *index));
    let mut holders = Vec::from_iter(here.map(|(&(_, pid), it)| (pid, it.used_bytes.unwrap_or(0))));
    holders.sort_by_key(|&(_, held)| Reverse(held));
    let whose = |other| match profile.names.with_pid(other) {
        _ if other == pid => "itself".into(),
        Some(_) => format!("pid {other} of this job"),
        None => format!("pid {other} outside it"),
    };
    let held = match short_list(
        holders.iter().map(|&(pid, held)| format!("{} {}", whose(pid), bytes(held))),
    ) {
        list if list.is_empty() => "NVML listed no holders near that time.".into(),
        list => format!("Holders near that time, by NVML: {list}."),
    };

    let trend = trend(profile, refusal);
    let has_risen = trend.as_ref().is_some_and(|&(_, is_steady)| is_steady);
    let title = format!(
        "Out of GPU memory{}",
        if refusal.retry.is_some() { ", until a retry" } else { "" }
    );
    let finding = Finding::new("out-of-memory", title, if has_risen { FOR_GROWTH } else { ADVICE })
        .at(Hotspot::of(&refusal.site.stack, &profile.ownership))
        .saying([
            format!("{times} of pid {pid} failed{place}, the last for {size} at {when}. {retry}"),
            held,
        ])
        .saying(trend.map(|(sentence, _)| sentence))
        .with("pid", pid)
        .with("bytes", refusal.bytes)
        .with("failures", refusal.count)
        .with("retry_succeeded", refusal.retry.is_some())
        .with(
            "other_pids",
            Vec::from_iter(holders.iter().map(|it| it.0).filter(|&other| other != pid)),
        );
    Finding { is_fatal: refusal.retry.is_none(), ..finding }
}

/// A sentence, and whether memory rose all through that time, as a leak makes it.
fn trend(profile: &Profile, refusal: &Refusal) -> Option<(String, bool)> {
    let traced = &profile.memory.processes.get(&refusal.process)?.traced;
    let end = refusal.time.saturating_sub(profile.period().start);
    let start = end.saturating_sub(TREND).max(traced.slices.first()?.time).min(end);
    let early = traced.during(Period { start, end: start + 1 })?;
    let late = traced.during(Period { start: end - (end - start) / 10, end: end + 1 })?;
    let from = *early.start();
    let to = *late.end();
    let span = time(end - start);
    let is_steady = steady_rise(traced, Period { start, end }).is_some();
    let sentence = match to > from + from / 10 {
        true => format!(
            "Its traced memory had risen from {} to {} in the {span} before.",
            bytes(from),
            bytes(to)
        ),
        false => {
            format!("Its traced memory was {}, and had not risen in the {span} before.", bytes(to))
        }
    };
    Some((sentence, is_steady))
}
