//! Processes outside the job keep its GPU busy too.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{Gpu, report::idle_breakdown::IdleBreakdown},
    text::short_list,
    units::{bytes, percent},
};

/// The time for which they keep it busy.
const MIN_PERCENT: u64 = 10;

const ADVICE: &str = "Move one of the jobs to a free GPU with CUDA_VISIBLE_DEVICES; `gpuprof ps` lists \
    the processes on each GPU. The line shown is only where this job waits for the GPU.";

/// Its line is where the job waits for the GPU.
#[derive(Serialize)]
pub struct SharedGpu {
    /// Its number.
    pub gpu: String,
    /// The other processes, where they can be named.
    pub pids: Vec<u32>,
}

impl Rule for SharedGpu {
    const KIND: &'static str = "shared-gpu";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        breakdown.gpus.iter().filter_map(|gpu| finding(breakdown, gpu)).collect()
    }
}

fn finding(breakdown: &IdleBreakdown<'_>, gpu: &Gpu) -> Option<Finding<SharedGpu>> {
    let stake = gpu.busy_for_others();
    if !breakdown.is_at_least(stake, MIN_PERCENT)
        || !breakdown.profile.is_shared(gpu)
        || breakdown.launches == 0
    {
        return None;
    }
    let others = || gpu.outsiders.iter().filter(|(pid, _)| **pid != 0);
    let names = short_list(others().map(|(pid, &held)| match held {
        0 => format!("pid {pid}"),
        _ => format!("pid {pid} ({})", bytes(held)),
    }));
    let share = percent(stake, gpu.observed());
    let number = gpu.device.number();
    let title = format!("GPU {number} is shared with other processes");
    let figures = SharedGpu { gpu: number, pids: others().map(|(&pid, _)| pid).collect() };
    let finding = Finding::new(figures, title, ADVICE)
        .with_estimated_stake(stake)
        .at(breakdown.gpu_wait_hotspot())
        .with_evidence([format!("According to NVML, they used it for {share} of the time.")])
        .with_evidence((!names.is_empty()).then(|| format!("Also on this GPU: {names}.")));
    Some(finding)
}
