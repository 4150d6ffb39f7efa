//! The job's main bottleneck, as a kind and a sentence or two.

use rustc_hash::FxHashMap;

use super::{
    findings::{Figures, Finding, ended_process},
    gpu_load::GpuLoad,
    idle_breakdown::{IdleBreakdown, IdleTime, NVML_LAG},
};
use crate::{
    analysis::{Profile, launches_by_kernel},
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

/// What holds a job back most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VerdictKind {
    /// The GPU is kept busy.
    GpuBound,
    /// The GPU is idle in long gaps, while the job works or waits on the host.
    Starved,
    /// The GPU is idle in short gaps between launches.
    LaunchBound,
    /// The GPU is idle because the job keeps synchronising with it.
    SyncStalled,
    /// Collectives and waits for other ranks take the time.
    CommunicationBound,
    /// The GPU is idle while a launching thread waits for the GIL.
    GilBound,
    /// An allocation failed, and that process ended.
    OutOfMemory,
    /// The job is stuck.
    Hung,
    /// The job is on no GPU, and launched nothing.
    NoGpu,
    /// The job waited for requests for over half the recording.
    Waiting,
    /// The evidence does not decide.
    Unknown,
}

impl VerdictKind {
    /// As in `report --json`, such as `gpu-bound`.
    pub fn name(self) -> &'static str {
        self.name_and_title().0
    }

    /// The same in words.
    pub fn title(self) -> &'static str {
        self.name_and_title().1
    }

    fn name_and_title(self) -> (&'static str, &'static str) {
        match self {
            Self::GpuBound => ("gpu-bound", "GPU-bound"),
            Self::Starved => ("starved", "Starved by input"),
            Self::LaunchBound => ("launch-bound", "Launch-bound"),
            Self::SyncStalled => ("sync-stalled", "Stalled by synchronisation"),
            Self::CommunicationBound => ("communication-bound", "Communication-bound"),
            Self::GilBound => ("gil-bound", "GIL-bound"),
            Self::OutOfMemory => ("out-of-memory", "Out of memory"),
            Self::Hung => ("hung", "Hung"),
            Self::NoGpu => ("no-gpu", "No GPU used"),
            Self::Waiting => ("waiting", "Waiting for work"),
            Self::Unknown => ("unknown", "No verdict"),
        }
    }

    /// Whether its text gives shares of the working time.
    fn rests_on_load(self) -> bool {
        !matches!(self, Self::NoGpu | Self::Hung | Self::OutOfMemory | Self::Waiting)
    }
}

/// The main bottleneck, and the figures behind it.
pub struct Verdict {
    verdict_kind: VerdictKind,
    pub kind: &'static str,  // OLD
    pub title: &'static str, // OLD
    /// Why, in a sentence or two.
    pub text: String,
    /// Whether it rests on NVML's readings.
    pub is_estimated: bool,
    /// Of the whole recording, for the average GPU, including other processes' work.
    pub busy_percent: Option<f64>,
    /// The same of the working time.
    pub working_busy_percent: Option<f64>,
    /// In nanoseconds, without start-up, exit and waits for requests.
    pub working_time: u64,
}

impl Verdict {
    /// What holds the job back most.
    pub fn kind(&self) -> VerdictKind {
        self.verdict_kind
    }

    /// The same in words.
    pub fn title(&self) -> &'static str {
        self.verdict_kind.title()
    }

    pub(super) fn new(breakdown: &IdleBreakdown<'_>, findings: &[Finding]) -> Self {
        let (kind, mut text) = decide(breakdown, findings);
        if kind.rests_on_load() {
            text += &describe_left_out(breakdown);
        }
        let busy = breakdown.load.as_ref().map(GpuLoad::busy_for_anyone);
        let share_of = |whole: u64| busy.map(|busy| busy as f64 * 100.0 / whole as f64);
        Self {
            verdict_kind: kind,
            kind: kind.name(),   // OLD
            title: kind.title(), // OLD
            text,
            is_estimated: breakdown.is_estimated()
                && kind.rests_on_load()
                && kind != VerdictKind::Unknown,
            busy_percent: share_of(breakdown.profile.duration().max(1)),
            working_busy_percent: share_of(breakdown.working_time()).map(|share| share.min(100.0)),
            working_time: breakdown.working_time(),
        }
    }

    /// Of several recordings, each with its duration: the verdict on most of the time, unless one
    /// has failed or hung. There must be one.
    pub(super) fn prevailing(mut all: Vec<(Self, u64)>) -> Self {
        let mut kinds = FxHashMap::<_, (usize, u64)>::default();
        for (verdict, duration) in &all {
            let (count, total) = kinds.entry(verdict.kind()).or_default();
            *count += 1;
            *total = total.saturating_add(*duration);
        }
        // A rank that has run out of memory is why the others hang.
        let priority = |kind| {
            let is_informative = !matches!(kind, VerdictKind::NoGpu | VerdictKind::Unknown);
            (
                kind == VerdictKind::OutOfMemory,
                kind == VerdictKind::Hung,
                is_informative,
                kinds[&kind].1,
            )
        };
        let files = all.len();
        let first =
            (0..files).rev().max_by_key(|&index| priority(all[index].0.kind())).unwrap_or(0);
        let (mut verdict, _) = all.swap_remove(first);
        if files > 1 {
            let (count, _) = kinds[&verdict.kind()];
            let number = first + 1;
            verdict.text += &format!(
                " This describes file {number}; {count} of {files} files have this verdict."
            );
        }
        verdict
    }

    /// Corrects it by the findings that come from comparing ranks.
    pub(super) fn given(self, among_ranks: &[Finding]) -> Self {
        let worst = among_ranks.iter().max_by_key(|finding| (finding.is_fatal, finding.stake));
        let Some(worst) = worst else { return self };
        let (kind, text) = match (self.kind(), &worst.figures) {
            (VerdictKind::OutOfMemory, _) | (VerdictKind::Hung, Figures::LongWait(_)) => {
                return self;
            }
            (_, Figures::Hang(_)) => {
                let odd = worst.rank.map(|rank| format!(" Look at rank {rank}."));
                (VerdictKind::Hung, format!("{}.{}", worst.title, odd.unwrap_or_default()))
            }
            (_, Figures::LongWait(_)) => (VerdictKind::Unknown, describe_long_wait(worst)),
            _ => return Self { text: format!("{}. {}", worst.title, self.text), ..self },
        };
        Self {
            verdict_kind: kind,
            kind: kind.name(),   // OLD
            title: kind.title(), // OLD
            text,
            is_estimated: false,
            ..self
        }
    }
}

fn decide(breakdown: &IdleBreakdown<'_>, findings: &[Finding]) -> (VerdictKind, String) {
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

fn describe_long_wait(wait: &Finding) -> String {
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
