//! The rules and thresholds that choose one recording's verdict, and its sentences.

use super::kind::VerdictKind;
use crate::{
    analysis::{
        Profile, launches_by_kernel,
        report::{
            findings::{Figures, Finding, ended_process},
            gpu_load::GpuLoad,
            idle_breakdown::{IdleBreakdown, IdleTime, NVML_LAG},
        },
    },
    frameworks::collective_kernels::is_collective,
    recording::{Activity, DataKind, Origin},
    units::{bytes, counted, percent, time},
};

// All of these are in percent of the working time.
/// From this much idle time of the job's own making, its largest cause is the verdict.
const MIN_IDLE: u64 = 20;
/// From this much time in collectives and in waits for other ranks, they are the verdict, unless the
/// idle time is larger. Time in which queued work did not start is left out of the whole.
const MIN_COMMUNICATION: u64 = 30;
/// A GPU-bound job keeps its GPU busy for this much,
const MIN_BUSY: u64 = 50;
/// and has work running or queued for this much. Or it waits for the GPU for this much.
const MIN_SUPPLIED: u64 = 70;
/// With queued work that does not start for this much, there is no verdict.
const MAX_QUEUED: u64 = 50;
/// A smaller share of other processes' work, or of queued work, is not mentioned.
const MIN_MENTIONED: u64 = 5;

/// In a shorter job, NVML's lag may be why no cause of idle time stands out.
const BRIEF_JOB: u64 = 10 * NVML_LAG;

const QUEUED_FOR_UNKNOWN: &str =
    " What its queued work waited for was not seen: another process, or another GPU.";
const NOT_PROBED: &str = " To limit overhead, launches were probed only part of the time. Record \
    with `--budget off` to see why it was idle.";

/// The kind, and why.
pub fn decide(breakdown: &IdleBreakdown<'_>, findings: &[Finding]) -> (VerdictKind, String) {
    let (kind, mut text) = first_that_applies(breakdown, findings);
    if kind.rests_on_load() {
        text += &describe_left_out(breakdown);
    }
    (kind, text)
}

fn first_that_applies(
    breakdown: &IdleBreakdown<'_>,
    findings: &[Finding],
) -> (VerdictKind, String) {
    let profile = breakdown.profile;
    if let Some(text) = describe_fatal_oom(profile) {
        return (VerdictKind::OutOfMemory, text);
    }
    for finding in findings {
        match finding.figures {
            Figures::Hang(_) => return (VerdictKind::Hung, format!("{}.", finding.title)),
            Figures::LongWait(_) => return (VerdictKind::Unknown, describe_long_wait(finding)),
            _ => {}
        }
    }
    if profile.is_cut_at_start() {
        return (
            VerdictKind::Unknown,
            "The recording is cut short before its first second.".into(),
        );
    }
    if let Some(text) = describe_no_gpu(breakdown) {
        return (VerdictKind::NoGpu, text);
    }
    if breakdown.idle.requests > profile.duration() / 2 {
        let share = percent(breakdown.idle.requests, profile.duration());
        let text = format!(
            "The job waited for requests or input for {share} of the time. Record it under load."
        );
        return (VerdictKind::Waiting, text);
    }
    let whole = describe_working_time(breakdown);
    let Some(load) = &breakdown.load else {
        if !breakdown.is_at_least(breakdown.gpu_wait, 100 - MIN_IDLE) {
            let text = "The GPU's utilisation is unknown. The notes say why.";
            return (VerdictKind::Unknown, text.into());
        }
        let share = percent(breakdown.gpu_wait, breakdown.working_time());
        let text = format!(
            "The GPU's utilisation is unknown, but the job waited for it for {share} of {whole}."
        );
        return (VerdictKind::GpuBound, text);
    };
    let (kind, why) = decide_by_load(breakdown, load);
    // NVML's lag can take much of a short job's load out of the recording.
    if kind == VerdictKind::GpuBound && !is_mostly_busy(breakdown, load) {
        let share = share_of_working_time(breakdown, breakdown.gpu_wait);
        return (kind, format!("The job waited for the GPU for {share} of {whole}.{why}"));
    }
    (kind, describe_load(breakdown, load) + &why)
}

/// With what follows the sentence on the load.
fn decide_by_load(breakdown: &IdleBreakdown<'_>, load: &GpuLoad) -> (VerdictKind, String) {
    let idle = breakdown.idle.of_own_making();
    let communication = load.collectives + breakdown.idle.other_ranks;
    // Queued work may be waiting for anything, so that time says nothing either way.
    let whole = breakdown.working_time().saturating_sub(load.queued).max(1);
    let share = communication as f64 * 100.0 / whole as f64;
    if share >= MIN_COMMUNICATION as f64 && communication >= idle {
        let why = format!(" Collectives and waits for other ranks took {}.", time(communication));
        return (VerdictKind::CommunicationBound, why);
    }
    if breakdown.is_at_least(idle, MIN_IDLE) {
        return decide_by_largest_cause(breakdown);
    }
    if let Some(why) = why_not_gpu_bound(breakdown, load) {
        return (VerdictKind::Unknown, why);
    }
    let kernels = launches_by_kernel(breakdown.profile).into_iter();
    let collectives = kernels.filter(|(kernel, _)| is_collective(kernel));
    let collectives = collectives.map(|(_, count)| count).fold(0, u64::saturating_add);
    if load.is_estimated && collectives > 0 {
        let count = counted(collectives, "launch was a collective", "launches were collectives");
        if collectives > breakdown.launches / 2 {
            return (
                VerdictKind::CommunicationBound,
                format!(" {count}, over half of all launches."),
            );
        }
        let why = format!(" {count}. The GPU counts as busy while those wait for other ranks.");
        return (VerdictKind::GpuBound, why);
    }
    let why = breakdown
        .is_at_least(load.collectives, 1)
        .then(|| format!(" Of its busy time, {} was in collectives.", time(load.collectives)));
    (VerdictKind::GpuBound, why.unwrap_or_default())
}

fn decide_by_largest_cause(breakdown: &IdleBreakdown<'_>) -> (VerdictKind, String) {
    use VerdictKind::*;
    let IdleTime { host, stalls, gil, between_launches, .. } = breakdown.idle;
    let (kind, part, why) = match (host + stalls).max(between_launches) {
        most if gil > most => (GilBound, gil, " while the job waited for the GIL"),
        _ if breakdown.is_stalled_by_syncs() && stalls < breakdown.idle.of_own_making() / 2 => {
            (SyncStalled, breakdown.lost_to_syncs(), " after the job had synchronised with it")
        }
        most if most == between_launches => (LaunchBound, most, " in short gaps between launches"),
        most if stalls > host => (Starved, most, ", mostly in a few long pauses between launches"),
        most => (Starved, most, " while the job ran CPU code or waited"),
    };
    if breakdown.unprobed > part {
        return (Unknown, NOT_PROBED.into());
    }
    (kind, format!(" It was idle for {}{why}.", time(part)))
}

/// For a job with little idle time of known cause. `None` if it is GPU-bound.
fn why_not_gpu_bound(breakdown: &IdleBreakdown<'_>, load: &GpuLoad) -> Option<String> {
    const TOO_BRIEF: &str = " That is too short to judge from NVML's samples; record for longer.";
    let sees_calls = breakdown.profile.can_hold(DataKind::DriverCalls);
    let is_shorter_than = |length| load.is_estimated && breakdown.working_time() < length;
    let idle = breakdown.idle.of_own_making();
    let other_ranks = breakdown.idle.other_ranks;
    Some(if breakdown.is_at_least(load.queued, MAX_QUEUED) {
        QUEUED_FOR_UNKNOWN.into()
    } else if is_shorter_than(NVML_LAG) {
        TOO_BRIEF.into()
    } else if is_mostly_busy(breakdown, load)
        || breakdown.is_at_least(breakdown.gpu_wait, MIN_SUPPLIED)
    {
        return None;
    } else if !sees_calls {
        " Only eBPF or `--kernel-times` can tell why it was idle.".into()
    } else if is_shorter_than(BRIEF_JOB) {
        TOO_BRIEF.into()
    } else if load.queued > load.idle {
        QUEUED_FOR_UNKNOWN.into()
    } else if other_ranks > idle {
        format!(" The job waited {} for other ranks.", time(other_ranks))
    } else if breakdown.unprobed > idle {
        NOT_PROBED.into()
    } else {
        " No single cause explains why it was idle.".into()
    })
}

fn is_mostly_busy(breakdown: &IdleBreakdown<'_>, load: &GpuLoad) -> bool {
    let busy = load.busy_for_anyone();
    breakdown.is_at_least(busy, MIN_BUSY) && breakdown.is_at_least(busy + load.queued, MIN_SUPPLIED)
}

fn describe_fatal_oom(profile: &Profile) -> Option<String> {
    let events = profile.symptoms.oom_events.all.iter();
    let first =
        events.filter(|event| ended_process(profile, event)).min_by_key(|event| event.time)?;
    let pid = profile.names.processes.get(&first.process).map_or(0, |process| process.pid);
    let size = first.bytes.map(|size| format!("{} of ", bytes(size))).unwrap_or_default();
    Some(format!("pid {pid} ended after it failed to allocate {size}GPU memory."))
}

/// `None` if the job may use a GPU.
fn describe_no_gpu(breakdown: &IdleBreakdown<'_>) -> Option<String> {
    let profile = breakdown.profile;
    let has_driver = profile.names.processes.values().any(|process| process.has_driver);
    let may_use_gpu = !breakdown.gpus.is_empty()
        || breakdown.launches > 0
        || breakdown.gpu_wait > 0
        || has_driver && !profile.can_hold(DataKind::DriverCalls);
    let cpu = time(profile.total(Activity::Running).duration);
    (!may_use_gpu).then(|| match profile.origin() {
        Origin::Trace => "The trace has no GPU events.".into(),
        _ => format!("The job launched no kernels, and used {cpu} of CPU time."),
    })
}

pub fn describe_long_wait(wait: &Finding) -> String {
    format!("{}. {}", wait.title, wait.advice)
}

fn describe_load(breakdown: &IdleBreakdown<'_>, load: &GpuLoad) -> String {
    let share = |part| share_of_working_time(breakdown, part);
    let subject = match breakdown.gpus.len() {
        1 => "The GPU was".into(),
        count => format!("The {count} GPUs were on average"),
    };
    let whole = describe_working_time(breakdown);
    let mut text = format!("{subject} busy for {} of {whole}", share(load.busy_for_anyone()));
    if breakdown.is_at_least(load.for_others, MIN_MENTIONED) {
        text += &format!(" ({} for other processes)", share(load.for_others));
    }
    if breakdown.is_at_least(load.queued, MIN_MENTIONED) {
        text += &format!(", and idle with work queued for {}", share(load.queued));
    }
    text + "."
}

fn share_of_working_time(breakdown: &IdleBreakdown<'_>, part: u64) -> String {
    percent(part.min(breakdown.working_time()), breakdown.working_time())
}

/// Whether enough is left out of the working time for a reader to notice: 2%.
fn leaves_time_out(breakdown: &IdleBreakdown<'_>) -> bool {
    breakdown.working_time() < breakdown.profile.duration() / 50 * 49
}

/// What the verdict's shares are of.
fn describe_working_time(breakdown: &IdleBreakdown<'_>) -> String {
    match leaves_time_out(breakdown) {
        true => format!("the {} in which the job worked", time(breakdown.working_time())),
        false => "the time".into(),
    }
}

fn describe_left_out(breakdown: &IdleBreakdown<'_>) -> String {
    let IdleTime { startup, requests, .. } = breakdown.idle;
    let mention = |part: u64| {
        (leaves_time_out(breakdown) && part >= (startup + requests) / 10).then(|| time(part))
    };
    match (mention(startup), mention(requests)) {
        (Some(startup), Some(requests)) => {
            format!(
                " Start-up and exit ({startup}) and waiting for input ({requests}) are left out."
            )
        }
        (Some(startup), None) => format!(" Start-up and exit ({startup}) are left out."),
        (None, Some(requests)) => format!(" Waiting for input ({requests}) is left out."),
        (None, None) => String::new(),
    }
}
