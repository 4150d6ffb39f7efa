//! The GPU finishes each kernel before the host has launched the next.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        driver_calls,
        report::{hotspot::Hotspot, idle_breakdown::IdleBreakdown},
    },
    recording::Activity,
    units::{grouped, time},
};

/// The idle time in gaps of under 1 ms, which is put down to the cost of launching.
const MIN_PERCENT: u64 = 10;
/// With fewer launches there is nothing to batch or fuse.
const MIN_LAUNCHES: u64 = 20;

const ADVICE: &str = "Launch fewer and larger kernels: a larger batch, fused operations \
    (torch.compile), or a CUDA graph.";

/// Its line is where most launches are.
#[derive(Serialize)]
pub struct LaunchBound {
    /// Of the whole job.
    pub launches: u64,
}

impl Rule for LaunchBound {
    const KIND: &'static str = "launch-bound";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let stake = breakdown.idle.between_launches;
        let launches = breakdown.launches;
        if launches < MIN_LAUNCHES
            || !breakdown.is_at_least(stake, MIN_PERCENT)
            || breakdown.is_stalled_by_syncs()
        {
            return Vec::new();
        }
        let title = "The GPU runs kernels faster than the host launches them";
        let finding = Finding::new(Self { launches }, title, ADVICE)
            .with_stake(stake)
            .estimated_if(breakdown.is_estimated())
            .at(launching_line(breakdown))
            .with_evidence([describe_launches(breakdown)]);
        vec![finding]
    }
}

fn describe_launches(breakdown: &IdleBreakdown<'_>) -> String {
    let launches = breakdown.launches;
    let rate = format!(
        "{} launches, {} a second",
        grouped(launches),
        grouped(breakdown.per_second(launches))
    );
    let each = |total: u64| time(total.saturating_mul(breakdown.gpus.len() as u64) / launches);
    match breakdown.load.as_ref().filter(|load| !load.is_estimated) {
        Some(load) => format!(
            "{rate}. On average, the GPU was busy for {} and idle for {} per launch.",
            each(load.busy),
            each(breakdown.idle.between_launches)
        ),
        None => format!("{rate}. The GPU is idle between them."),
    }
}

/// By the probed calls, or without those by the measured kernels.
fn launching_line(breakdown: &IdleBreakdown<'_>) -> Option<Hotspot> {
    let profile = breakdown.profile;
    let calls = driver_calls(profile).filter(|calls| calls.site.activity == Activity::Launch);
    let probed = calls.map(|calls| (calls.site, calls.total.count));
    Hotspot::among_sites(probed, &profile.ownership).or_else(|| {
        let measured = profile.operations().map(|(_, work, total)| (&work.site, total.count));
        Hotspot::among_sites(measured, &profile.ownership)
    })
}
