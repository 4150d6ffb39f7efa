//! What holds the job back most, in a word and a sentence.

use rustc_hash::FxHashMap;

use super::{
    Finding,
    account::{IdleBreakdown, Idleness, Load, NVML_LAG},
    rules::{LONG_WAIT, ended_job},
};
use crate::{
    frameworks::collective_kernels::is_collective,
    recording::Activity,
    units::{bytes, counted, percent, time},
};

/// In percent of the working time: the idleness that a GPU-bound job may have,
const TOLERATED: u64 = 20;
/// and the time in collectives from which they are what bounds it.
const COMMUNICATION: u64 = 30;
/// A GPU-bound job keeps its GPU busy, or waits for it, for at least so much.
const MOSTLY: u64 = 70;

const NOT_SEEN: &str = " What held it back was not seen: another process, or another GPU.";
const NOT_PROBED: &str =
    " Launches were probed only in windows; `--budget off` can tell why it idled.";

/// Its name in JSON, and in words.
type Kind = (&'static str, &'static str);
const GPU_BOUND: Kind = ("gpu-bound", "GPU-bound");
const STARVED: Kind = ("starved", "Starved by input");
const LAUNCH_BOUND: Kind = ("launch-bound", "Launch-bound");
const SYNC_STALLED: Kind = ("sync-stalled", "Stalled by synchronisation");
const COMMUNICATION_BOUND: Kind = ("communication-bound", "Communication-bound");
const GIL_BOUND: Kind = ("gil-bound", "GIL-bound");
const OUT_OF_MEMORY: Kind = ("out-of-memory", "Out of memory");
const HUNG: Kind = ("hung", "Hung");
const NO_GPU: Kind = ("no-gpu", "No GPU used");
const WAITING: Kind = ("waiting", "Waiting for work");
const UNKNOWN: Kind = ("unknown", "No verdict");

pub struct Verdict {
    pub kind: &'static str,
    pub title: &'static str,
    pub text: String,
    pub is_estimated: bool,
    /// Of the whole recording, for the average GPU, whoever's the work was.
    pub busy_percent: Option<f64>,
    /// The same of the working time, which leaves out start-up and waits for requests.
    pub working_busy_percent: Option<f64>,
    pub working_time: u64,
}

impl Verdict {
    pub(super) fn new(account: &IdleBreakdown<'_>, findings: &[Finding]) -> Self {
        let duration = account.profile.duration();
        let ((kind, title), mut text) = judge(account, findings);
        if ![NO_GPU.0, HUNG.0, OUT_OF_MEMORY.0, WAITING.0].contains(&kind) {
            text += &left_out(account);
        }
        let busy = account.load.as_ref().map(|load| load.busy + load.for_others);
        Self {
            kind,
            title,
            text,
            is_estimated: account.is_estimated()
                && ![NO_GPU, HUNG, OUT_OF_MEMORY, WAITING, UNKNOWN].contains(&(kind, title)),
            busy_percent: busy.map(|busy| busy as f64 * 100.0 / duration.max(1) as f64),
            working_time: account.working(),
            working_busy_percent: busy
                .map(|busy| (busy as f64 * 100.0 / account.working() as f64).min(100.0)),
        }
    }

    /// Of several recordings, each with its length. There must be one.
    pub(super) fn prevailing(all: Vec<(Self, u64)>) -> Self {
        let mut kinds = FxHashMap::<_, (usize, u64)>::default();
        for (verdict, length) in &all {
            let (count, total) = kinds.entry(verdict.kind).or_default();
            (*count, *total) = (*count + 1, total.saturating_add(*length));
        }
        // A rank that has run out of memory is why the others hang.
        let rank = |kind| {
            (
                kind == OUT_OF_MEMORY.0,
                kind == HUNG.0,
                ![NO_GPU.0, UNKNOWN.0].contains(&kind),
                kinds[kind].1,
            )
        };
        let first = (0..all.len()).rev().max_by_key(|&index| rank(all[index].0.kind)).unwrap_or(0);
        let count = kinds[all[first].0.kind].0;
        let total = all.len();
        let (mut verdict, _) = all.into_iter().nth(first).expect("there is a recording");
        if total > 1 {
            verdict.text +=
                &format!(" That is in file {}; {count} of {total} have this verdict.", first + 1);
        }
        verdict
    }

    /// With what only a comparison of ranks can tell.
    pub(super) fn given(self, of_runs: &[Finding]) -> Self {
        let worst = of_runs.iter().max_by_key(|finding| (finding.is_fatal, finding.stake));
        match worst {
            _ if self.kind == OUT_OF_MEMORY.0 => self,
            Some(hang) if hang.is_fatal => {
                let (kind, title) = HUNG;
                let odd =
                    hang.rank.map(|rank| format!(" Look at rank {rank}.")).unwrap_or_default();
                Self {
                    kind,
                    title,
                    text: format!("{}.{odd}", hang.title),
                    is_estimated: false,
                    ..self
                }
            }
            Some(wait) if wait.kind == LONG_WAIT => {
                if self.kind == HUNG.0 {
                    return self;
                }
                let (kind, title) = UNKNOWN;
                Self { kind, title, text: undecided(wait), is_estimated: false, ..self }
            }
            Some(straggler) => Self { text: format!("{}. {}", straggler.title, self.text), ..self },
            None => self,
        }
    }
}

fn judge(account: &IdleBreakdown<'_>, findings: &[Finding]) -> (Kind, String) {
    let profile = account.profile;
    let idleness = &account.idleness;
    let refusals = profile.symptoms.refusals.all.iter();
    if let Some(refusal) = refusals.filter(|it| ended_job(profile, it)).min_by_key(|it| it.time) {
        let pid = profile.names.processes.get(&refusal.process).map_or(0, |process| process.pid);
        let size = refusal.bytes.map_or("more".into(), bytes);
        return (
            OUT_OF_MEMORY,
            format!("pid {pid} ended after the GPU refused it {size} of memory."),
        );
    }
    if let Some(hang) = findings.iter().find(|finding| finding.kind == "hang") {
        return (HUNG, format!("{}.", hang.title));
    }
    if let Some(wait) = findings.iter().find(|finding| finding.kind == LONG_WAIT) {
        return (UNKNOWN, undecided(wait));
    }
    if profile.is_cut_at_start() {
        return (UNKNOWN, "The recording is cut short before its first second.".into());
    }
    let has_driver = profile.names.processes.values().any(|process| process.has_driver);
    let may_use_gpu =
        account.launches > 0 || account.gpu_wait > 0 || profile.lacks_ebpf() && has_driver;
    if account.gpus.is_empty() && !may_use_gpu {
        let cpu = profile.total(Activity::Running).duration;
        return (
            NO_GPU,
            match profile.trace_note() {
                Some(_) => "The trace has no GPU events.".into(),
                None => format!("The job launched nothing, and used {} of CPU time.", time(cpu)),
            },
        );
    }
    if idleness.requests > profile.duration() / 2 {
        let share = percent(idleness.requests, profile.duration());
        return (
            WAITING,
            format!(
                "The job waited for requests or input for {share} of the time. Record it under load."
            ),
        );
    }
    match &account.load {
        Some(load) => {
            let (kind, why) = by_load(account, load);
            // NVML's lag can take much of a short job's load out of the recording.
            if kind == GPU_BOUND && !is_mostly_busy(account, load) {
                let share = percent(account.gpu_wait.min(account.working()), account.working());
                return (
                    kind,
                    format!("The job waited for the GPU for {share} of {}.{why}", whole(account)),
                );
            }
            (kind, format!("{}{why}", how_busy(account, load)))
        }
        None if account.is_at_least(account.gpu_wait, 100 - TOLERATED) => {
            let share = percent(account.gpu_wait, account.working());
            (
                GPU_BOUND,
                format!(
                    "The GPU's load is unknown, but the job waited for it for {share} of {}.",
                    whole(account)
                ),
            )
        }
        None => (UNKNOWN, "The GPU's load is unknown. The notes below say why.".into()),
    }
}

fn undecided(wait: &Finding) -> String {
    format!("{}. {}", wait.title, wait.advice)
}

/// Whether enough is left out of the working time for a reader to notice.
fn leaves_time_out(account: &IdleBreakdown<'_>) -> bool {
    account.working() < account.profile.duration() / 50 * 49
}

/// What the verdict's shares are of.
fn whole(account: &IdleBreakdown<'_>) -> String {
    match leaves_time_out(account) {
        true => format!("the {} in which the job worked", time(account.working())),
        false => "the time".into(),
    }
}

fn left_out(account: &IdleBreakdown<'_>) -> String {
    let Idleness { start_up, requests, .. } = account.idleness;
    let is_much = |part: u64| leaves_time_out(account) && part >= (start_up + requests) / 10;
    match (is_much(start_up).then(|| time(start_up)), is_much(requests).then(|| time(requests))) {
        (Some(start_up), Some(requests)) => {
            format!(
                " Start-up and exit ({start_up}) and waiting for input ({requests}) are left out."
            )
        }
        (Some(start_up), None) => format!(" Start-up and exit ({start_up}) are left out."),
        (None, Some(requests)) => format!(" Waiting for input ({requests}) is left out."),
        (None, None) => String::new(),
    }
}

fn is_mostly_busy(account: &IdleBreakdown<'_>, load: &Load) -> bool {
    let busy = load.busy + load.for_others;
    account.is_at_least(busy, 50) && account.is_at_least(busy + load.queued, MOSTLY)
}

fn how_busy(account: &IdleBreakdown<'_>, load: &Load) -> String {
    let share = |time: u64| percent(time.min(account.working()), account.working());
    let subject = match account.gpus.len() {
        1 => "The GPU was".into(),
        count => format!("The {count} GPUs were on average"),
    };
    let mut text =
        format!("{subject} busy for {} of {}", share(load.busy + load.for_others), whole(account));
    if account.is_at_least(load.for_others, 5) {
        text += &format!(" ({} for other processes)", share(load.for_others));
    }
    if account.is_at_least(load.queued, 5) {
        text += &format!(", and had work queued but held back for {}", share(load.queued));
    }
    text + "."
}

fn by_load(account: &IdleBreakdown<'_>, load: &Load) -> (Kind, String) {
    let Idleness { host, stalls, gil, peers, between_launches, .. } = account.idleness;
    let lost = host + stalls + gil + between_launches;
    let communication = load.collectives + peers;
    let collectives = account.profile.kernels().into_iter().filter(|it| is_collective(it.0));
    let collectives = collectives.fold(0, |sum, it| it.1.saturating_add(sum));

    // Work that is held back may be waiting for anything, so that time says nothing either way.
    let telling = account.working().saturating_sub(load.queued) as f64;
    let share = communication as f64 * 100.0 / telling.max(1.0);
    if share >= COMMUNICATION as f64 && communication >= lost {
        let why = format!(" Collectives and waits for other ranks took {}.", time(communication));
        return (COMMUNICATION_BOUND, why);
    }
    if account.is_at_least(lost, TOLERATED) {
        let (kind, why, part) = match (host + stalls).max(between_launches) {
            most if gil > most => (GIL_BOUND, "while the job waited for the GIL", gil),
            _ if account.is_stalled_by_syncs() && stalls < lost / 2 => {
                (SYNC_STALLED, "after the job had waited for its results", account.lost_to_syncs())
            }
            most if most == between_launches => {
                (LAUNCH_BOUND, "in short gaps between launches", most)
            }
            most if stalls > host => (STARVED, "mostly in a few long pauses", most),
            most => (STARVED, "while the job worked or waited on the host", most),
        };
        if account.unprobed > part {
            return (UNKNOWN, NOT_PROBED.into());
        }
        return (kind, format!(" It idled for {} {why}.", time(part)));
    }
    if account.is_at_least(load.queued, 50) {
        return (UNKNOWN, NOT_SEEN.into());
    }
    let is_too_brief = load.is_estimated && account.working() < NVML_LAG;
    if is_too_brief
        || !is_mostly_busy(account, load) && !account.is_at_least(account.gpu_wait, MOSTLY)
    {
        let is_brief =
            load.is_estimated && !account.profile.lacks_ebpf() && account.working() < 10 * NVML_LAG;
        return (
            UNKNOWN,
            match account.profile.lacks_ebpf() {
                _ if is_too_brief || is_brief => {
                    " That is too little to go by; record for longer.".into()
                }
                true => " Only eBPF or `--kernel-times` can tell why it idled.".into(),
                false if load.queued > load.idle => NOT_SEEN.into(),
                false if peers > lost => format!(" It waited {} for other ranks.", time(peers)),
                false if account.unprobed > lost => NOT_PROBED.into(),
                false => " No one cause explains why it idled.".into(),
            },
        );
    }
    let launches =
        counted(collectives, "launch was of a collective", "launches were of collectives");
    match load.is_estimated && collectives > 0 {
        true if collectives > account.launches / 2 => {
            (COMMUNICATION_BOUND, format!(" {launches}, which is most of them."))
        }
        true => {
            (GPU_BOUND, format!(" {launches}, which look busy while they wait for other ranks."))
        }
        false if account.is_at_least(load.collectives, 1) => (
            GPU_BOUND,
            format!(" Of its busy time, {} was in collectives.", time(load.collectives)),
        ),
        false => (GPU_BOUND, String::new()),
    }
}
