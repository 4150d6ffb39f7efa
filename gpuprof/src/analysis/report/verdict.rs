//! What holds the job back most, in a word and a sentence.

use rustc_hash::FxHashMap;

use super::{
    Finding,
    account::{Account, Idleness, Load, NVML_LAG},
    hardware::is_collective,
};
use crate::{
    recording::Activity,
    units::{counted, percent, time},
};

/// In percent of the working time: the idleness that a GPU-bound job may have,
const TOLERATED: u64 = 20;
/// and the time in collectives from which they are what bounds it.
const COMMUNICATION: u64 = 30;

/// Its name in JSON, and in words.
type Kind = (&'static str, &'static str);
const GPU_BOUND: Kind = ("gpu-bound", "GPU-bound");
const STARVED: Kind = ("starved", "Starved by input");
const LAUNCH_BOUND: Kind = ("launch-bound", "Launch-bound");
const SYNC_STALLED: Kind = ("sync-stalled", "Stalled by synchronisation");
const COMMUNICATION_BOUND: Kind = ("communication-bound", "Communication-bound");
const GIL_BOUND: Kind = ("gil-bound", "GIL-bound");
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
}

impl Verdict {
    pub(super) fn new(account: &Account<'_>, findings: &[Finding]) -> Self {
        let duration = account.profile.duration();
        let ((kind, title), mut text) = judge(account, findings);
        if account.idleness.start_up > duration / 10 && ![NO_GPU.0, HUNG.0].contains(&kind) {
            let start_up = time(account.idleness.start_up);
            text += &format!(
                " Starting up and importing took {start_up}, which is not held against it."
            );
        }
        let busy = account.load.as_ref().map(|load| load.busy + load.for_others);
        Self {
            kind,
            title,
            text,
            is_estimated: account.is_estimated()
                && ![NO_GPU, HUNG, WAITING, UNKNOWN].contains(&(kind, title)),
            busy_percent: busy.map(|busy| busy as f64 * 100.0 / duration.max(1) as f64),
        }
    }

    /// Of several recordings, each with its length. There must be one.
    pub(super) fn prevailing(all: Vec<(Self, u64)>) -> Self {
        let mut kinds = FxHashMap::<_, (usize, u64)>::default();
        for (verdict, length) in &all {
            let (count, total) = kinds.entry(verdict.kind).or_default();
            (*count, *total) = (*count + 1, total.saturating_add(*length));
        }
        let rank = |kind| (kind == HUNG.0, ![NO_GPU.0, UNKNOWN.0].contains(&kind), kinds[kind].1);
        let first = (0..all.len()).rev().max_by_key(|&index| rank(all[index].0.kind)).unwrap_or(0);
        let (count, total) = (kinds[all[first].0.kind].0, all.len());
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
            Some(straggler) => Self { text: format!("{}. {}", straggler.title, self.text), ..self },
            None => self,
        }
    }
}

fn judge(account: &Account<'_>, findings: &[Finding]) -> (Kind, String) {
    let (profile, idleness) = (account.profile, &account.idleness);
    if let Some(hang) = findings.iter().find(|finding| finding.kind == "hang") {
        return (HUNG, format!("{}.", hang.title));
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
            (kind, format!("{}{why}", how_busy(account, load)))
        }
        None if account.is_at_least(account.gpu_wait, 100 - TOLERATED) => {
            let share = percent(account.gpu_wait, account.working());
            (
                GPU_BOUND,
                format!(
                    "The GPU's load is unknown, but the job waited for it for {share} of the time."
                ),
            )
        }
        None => (UNKNOWN, "The GPU's load is unknown. The notes below say why.".into()),
    }
}

fn how_busy(account: &Account<'_>, load: &Load) -> String {
    let share = |time| percent(time, account.profile.duration());
    let subject = match account.gpus.len() {
        1 => "The GPU was".into(),
        count => format!("The {count} GPUs were on average"),
    };
    let mut text = format!("{subject} busy for {} of the time", share(load.busy + load.for_others));
    if account.is_at_least(load.for_others, 5) {
        text += &format!(" ({} for other processes)", share(load.for_others));
    }
    if account.is_at_least(load.queued, 5) {
        text += &format!(", and had work queued but held back for {}", share(load.queued));
    }
    text + "."
}

fn by_load(account: &Account<'_>, load: &Load) -> (Kind, String) {
    let Idleness { start_up, requests, host, stalls, gil, peers, between_launches } =
        account.idleness;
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
        return (kind, format!(" It idled for {} {why}.", time(part)));
    }
    if account.is_at_least(load.queued, 50) {
        return (
            UNKNOWN,
            " What held it back was not seen: another process, or another GPU.".into(),
        );
    }
    // NVML's lag alone makes for some idle time that nothing explains.
    let unexplained = load.idle.saturating_sub(start_up + requests + lost + peers);
    let is_too_brief = load.is_estimated && account.working() < NVML_LAG;
    if is_too_brief
        || account.is_at_least(unexplained, 50) && !account.is_at_least(account.gpu_wait, 50)
    {
        return (
            UNKNOWN,
            match account.profile.lacks_ebpf() && !is_too_brief {
                true => " Only eBPF or `--kernel-times` can tell why it idled.".into(),
                false => " That is too little to go by; record for longer.".into(),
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
