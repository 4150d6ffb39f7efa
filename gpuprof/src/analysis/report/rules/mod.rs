//! A rule for each kind of finding.

mod allocation_churn;
mod frequent_sync;
mod gil_contention;
mod gpu_starved;
mod hang;
mod launch_bound;
mod memory_growth;
mod out_of_memory;
mod pageable_copy;
mod repeated_copy;
mod shared_gpu;
mod stall;
mod straggler;
mod stray_context;
mod throttled;

pub use hang::LONG_WAIT;
pub use out_of_memory::ended_job;
pub use throttled::Slowdown;

use super::{Finding, Hotspot, Run, account::IdleBreakdown};
use crate::{
    analysis::Total,
    recording::{Activity, Stack},
};

/// In percent of the working time, the idleness that is worth a finding.
const WORTH_SAYING: u64 = 10;

const RULES: [fn(&IdleBreakdown<'_>) -> Vec<Finding>; 13] = [
    allocation_churn::find,
    frequent_sync::find,
    gil_contention::find,
    gpu_starved::find,
    launch_bound::find,
    memory_growth::find,
    out_of_memory::find,
    pageable_copy::find,
    repeated_copy::find,
    shared_gpu::find,
    stall::find,
    stray_context::find,
    throttled::find,
];

/// Ranks are held against each other later, with those of other files.
pub fn apply(account: &IdleBreakdown<'_>, has_ranks: bool) -> Vec<Finding> {
    let mut findings = Vec::from_iter(RULES.iter().flat_map(|rule| rule(account)));
    findings.extend((!has_ranks).then(|| hang::find(account)).flatten());
    findings
}

/// It marks the ranks that it names.
pub fn apply_to_ranks(run: &mut Run) -> Option<Finding> {
    let (finding, named) = hang::find_among(run).or_else(|| straggler::find(run))?;
    run.finding = Some(finding.kind);
    named.into_iter().for_each(|index| run.ranks[index].is_named = true);
    let job = Some(run.ranks[0].rank.job.as_str()).filter(|job| !job.is_empty());
    Some(finding.with("job", job))
}

/// A hang idles the GPU too, but that is no second fault.
pub fn drop_consequences(findings: &mut Vec<Finding>) {
    if findings.iter().any(|finding| ["hang", LONG_WAIT].contains(&finding.kind)) {
        findings.retain(|finding| finding.kind != "gpu-starved");
    }
}

fn sum(calls: &[(&Stack, Total)]) -> Total {
    let mut sum = Total::default();
    calls.iter().for_each(|(_, total)| sum.add(*total));
    sum
}

/// Where the job feels a slow GPU.
fn longest_gpu_wait(account: &IdleBreakdown<'_>) -> Option<Hotspot> {
    let waits = account
        .profile
        .by_site
        .iter()
        .filter(|((site, _), _)| site.activity == Activity::WaitingForGpu);
    Hotspot::focus(
        waits.map(|((site, _), tally)| (&site.stack, tally.total.duration)),
        account.ownership(),
    )
}
