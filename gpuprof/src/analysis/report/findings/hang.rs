//! The job has been in one wait for long, still is as the recording ends, and nothing harmless
//! explains that. `stuck` groups its processes, and `final_wait` has the thresholds.

use serde_derive::Serialize;

use super::{
    rule::{Finding, Rule},
    stuck::{self, MAX_GROUPS, Member, StuckJob},
};
use crate::{
    analysis::report::{final_wait::FinalWait, ranks::Run},
    recording::Activity,
    text::short_ranges,
    units::{seconds, time},
};

/// Above this utilisation, in percent, a reader may take the GPU to be making progress.
const SEEMS_BUSY: u32 = 50;

const ADVICE_FOR_A_GPU_WAIT: &str = "Check that every rank calls the same collectives in the same \
    order, and look at any rank that is somewhere else. A very long kernel looks the same, so run \
    `gpuprof dump` again later to see whether the job has moved.";
const ADVICE_FOR_A_COLLECTIVE: &str = "Check that every rank calls the same collectives in the same \
    order, and look at any rank that is somewhere else: `gpuprof dump -p PID` on its host shows all \
    its threads.";
const ADVICE_FOR_A_HOST_WAIT: &str =
    "Find what it waits for: `gpuprof dump -p PID` shows where all the other threads are.";

/// Its line is that of the odd one out, or else the wait.
#[derive(Serialize)]
pub struct Hang {
    /// The largest group that waits.
    pub pids: Vec<u32>,
    /// The processes that it waits for.
    pub odd_pids: Vec<u32>,
    /// Since the last launch of any process.
    pub seconds_since_launch: Option<f64>,
    /// Only in a distributed job.
    #[serde(flatten)]
    pub among_ranks: Option<HungRanks>,
}

/// The same by rank.
#[derive(Serialize)]
pub struct HungRanks {
    /// The scheduler's or the launcher's id.
    pub job: Option<String>,
    /// The largest group that waits.
    pub ranks: Vec<u32>,
    /// The ranks that it waits for.
    pub odd_ranks: Vec<u32>,
    /// The ranks by state and stack.
    pub groups: Vec<Vec<u32>>,
    /// One for each rank.
    pub last_launches: Vec<LastLaunch>,
}

/// When a rank last launched.
#[derive(Serialize)]
pub struct LastLaunch {
    /// Its number.
    pub rank: u32,
    /// Before the end of its recording.
    pub seconds_since_launch: Option<f64>,
}

impl Rule for Hang {
    const KIND: &'static str = "hang";
    const RANK_LABEL: &'static str = "odd one out";

    fn detect_at_end(waits: &[FinalWait]) -> Option<Finding<Self>> {
        let job = StuckJob::among_processes(waits).filter(|job| job.look_alike().is_none())?;
        Some(finding(&job, None))
    }

    fn compare_ranks(run: &Run) -> Option<(Finding<Self>, Vec<usize>)> {
        let job = StuckJob::among_ranks(run).filter(|job| job.look_alike().is_none())?;
        let odd = job.odd_ones();
        let last_launches = run.ranks.iter().map(|row| LastLaunch {
            rank: row.rank.number,
            seconds_since_launch: row.since_launch().map(seconds),
        });
        let ranks = HungRanks {
            job: run.job().map(String::from),
            ranks: stuck::rank_numbers(&job.groups[0]),
            odd_ranks: stuck::rank_numbers(&odd),
            groups: job.groups.iter().map(|group| stuck::rank_numbers(group)).collect(),
            last_launches: last_launches.collect(),
        };
        let missing = (odd.is_empty() && !run.missing().is_empty())
            .then_some("The rank that they wait for may be one of those that are in no file.");
        let unrecorded = (!job.unrecorded.is_empty()).then(|| {
            let ranks = short_ranges(job.unrecorded.iter().map(|row| row.rank.number));
            format!(
                "By their hosts' clocks, recording stopped before the hang for these ranks: {ranks}."
            )
        });
        let oddest = job.oddest().and_then(|member| member.rank);
        let finding = Finding {
            rank: oddest.map(|row| row.rank.number),
            host: oddest.and_then(|row| row.known_host()),
            ..finding(&job, Some(ranks)).with_evidence(missing).with_evidence(unrecorded)
        };
        Some((finding, odd.iter().map(|member| member.index).collect()))
    }

    fn merges_with(&self, other: &Self) -> bool {
        let ranks = [self, other].map(|hang| hang.among_ranks.as_ref().map(|hung| &hung.ranks));
        ranks[0] == ranks[1]
    }
}

fn finding(job: &StuckJob<'_>, among_ranks: Option<HungRanks>) -> Finding<Hang> {
    let odd = job.odd_ones();
    let first = job.groups[0][0].wait;
    let advice = match first.activity() {
        _ if !job.is_in_collective => ADVICE_FOR_A_HOST_WAIT,
        Some(Activity::WaitingForGpu) => ADVICE_FOR_A_GPU_WAIT,
        _ => ADVICE_FOR_A_COLLECTIVE,
    };
    let blamed = job.oddest().map(|member| member.wait).filter(|wait| wait.site.is_some());
    let (waiting, others) = job.groups.split_at(job.first_odd);
    let listed = waiting.iter().take(MAX_GROUPS).chain(others.iter().rev().take(MAX_GROUPS));
    let unlisted = job.groups.len() - listed.clone().count();
    let since_launch = job.members.iter().filter_map(|member| member.wait.since_launch).min();
    let figures = Hang {
        pids: stuck::pids(&job.groups[0]),
        odd_pids: stuck::pids(&odd),
        seconds_since_launch: since_launch.map(seconds),
        among_ranks,
    };
    let title = format!("The job has been stuck for {}", time(job.length));
    let finding = Finding::new(figures, title, advice)
        .with_stake(job.length)
        .at(blamed.unwrap_or(first).hotspot.clone())
        .with_evidence(name_odd_ones(&odd))
        .with_evidence(listed.map(stuck::describe))
        .with_evidence((unlisted > 0).then(|| format!("The rest are in {unlisted} other places.")))
        .with_evidence(explain_utilisation(first));
    Finding { is_fatal: true, ..finding }
}

fn name_odd_ones(odd: &[Member<'_>]) -> Option<String> {
    match odd.len() {
        0 => None,
        1 => Some(format!("The odd one out is {}.", stuck::name(odd))),
        _ => Some(format!("The odd ones out are {}.", stuck::name(odd))),
    }
}

fn explain_utilisation(wait: &FinalWait) -> Option<String> {
    let (percent, milliwatts) = wait.gpu?;
    let power = milliwatts.map(|power| format!(" at {} W", power / 1000)).unwrap_or_default();
    (percent > SEEMS_BUSY && wait.activity() == Some(Activity::WaitingForGpu)).then(|| {
        format!(
            "NVML reports {percent}% busy{power}, but a collective that only waits also counts as busy."
        )
    })
}
