//! A GPU runs below its clock while it has work.
//!
//! The table of ranks also marks throttled GPUs, so the thresholds for the clock are in `slowdown`.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        Gpu, Share,
        report::{idle_breakdown::IdleBreakdown, slowdown::Slowdown},
    },
    units::grouped,
};

/// The time for which the job keeps that GPU busy. With less, its clock hardly matters.
const MIN_BUSY_PERCENT: u64 = 10;

const ADVICE: &str = "See `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE`, and check the cooling, \
    the power limit and the clock settings. The line shown is only where the job waits for the GPU.";

/// Its line is where the job waits for the GPU.
#[derive(Serialize)]
pub struct Throttled {
    /// Its number.
    pub gpu: String,
    /// NVML's reason, in words.
    pub reason: &'static str,
}

impl Rule for Throttled {
    const KIND: &'static str = "throttled";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        breakdown.gpus.iter().filter_map(|gpu| finding(breakdown, gpu)).collect()
    }
}

fn finding(breakdown: &IdleBreakdown<'_>, gpu: &Gpu) -> Option<Finding<Throttled>> {
    let Slowdown { reason, share, speeds, lost, lowered } = Slowdown::of(gpu)?;
    let busy = breakdown.profile.gpu_time(gpu).0.time_of(Share::is_jobs);
    if !breakdown.is_at_least(busy, MIN_BUSY_PERCENT) {
        return None;
    }
    let readings =
        format!("NVML gave that reason in {:.0}% of its readings under load.", share * 100.0);
    let clock = speeds.map(|(mean, top)| {
        let [mean, top] = [mean as u64, top.into()].map(grouped);
        format!("Its clock averaged {mean} of {top} MHz.")
    });
    let limit = lowered.map(|limit| {
        let [now, default] = [limit.milliwatts, limit.default_milliwatts].map(|power| power / 1000);
        format!("Its power limit is set to {now} W, and its default is {default} W.")
    });
    let number = gpu.device.number();
    let title = format!("GPU {number} is throttled by {reason}");
    let finding = Finding::new(Throttled { gpu: number, reason }, title, ADVICE)
        .at(breakdown.gpu_wait_hotspot())
        .with_evidence([readings])
        .with_evidence(clock)
        .with_evidence(limit);
    let stake = lost.map(|lost| (busy as f64 * lost) as u64);
    Some(Finding { stake, is_estimated: true, ..finding })
}
