//! The job is in one long wait as the recording ends, but something harmless would look the same.
//! The advice says what would tell the two apart. `final_wait` has the thresholds.

use serde_derive::Serialize;

use super::{
    rule::{Finding, Rule},
    stuck::{self, HarmlessCause, MAX_GROUPS, StuckJob},
};
use crate::{
    analysis::report::{final_wait::FinalWait, ranks::Run},
    units::time,
};

const ADVICE_FOR_A_QUEUE: &str =
    "Record for longer than several steps take, or with `--kernel-times`.";
const ADVICE_FOR_A_SERVER: &str = "If it is a server, record it under load. If not, \
    `gpuprof dump -p PID` shows its other threads.";

/// Its line is the wait.
#[derive(Serialize)]
pub struct LongWait {
    /// The largest group that waits.
    pub pids: Vec<u32>,
    /// Only in a distributed job.
    #[serde(flatten)]
    pub among_ranks: Option<WaitingRanks>,
}

/// Whose ranks those are.
#[derive(Serialize)]
pub struct WaitingRanks {
    /// The scheduler's or the launcher's id.
    pub job: Option<String>,
}

impl Rule for LongWait {
    const KIND: &'static str = "long-wait";

    fn detect_at_end(waits: &[FinalWait]) -> Option<Finding<Self>> {
        finding(&StuckJob::among_processes(waits)?, None)
    }

    /// No rank is blamed.
    fn compare_ranks(run: &Run) -> Option<(Finding<Self>, Vec<usize>)> {
        let ranks = WaitingRanks { job: run.job().map(String::from) };
        Some((finding(&StuckJob::among_ranks(run)?, Some(ranks))?, Vec::new()))
    }
}

fn finding(job: &StuckJob<'_>, among_ranks: Option<WaitingRanks>) -> Option<Finding<LongWait>> {
    let (look_alike, advice) = match job.look_alike()? {
        HarmlessCause::IdleServer => ("a server with no requests", ADVICE_FOR_A_SERVER),
        HarmlessCause::LongQueue => ("a long queue of GPU work", ADVICE_FOR_A_QUEUE),
    };
    let length = time(job.length);
    let title = format!("The job has been in one wait for {length}: a hang, or {look_alike}");
    let figures = LongWait { pids: stuck::pids(&job.groups[0]), among_ranks };
    let finding = Finding::new(figures, title, advice)
        .with_stake(job.length)
        .at(job.groups[0][0].wait.hotspot.clone())
        .with_evidence(job.groups.iter().take(MAX_GROUPS).map(stuck::describe));
    Some(finding)
}
