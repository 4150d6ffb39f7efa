//! Processes outside the job keep its GPU busy too.

use super::{Finding, IdleBreakdown, WORTH_SAYING, longest_gpu_wait};
use crate::{
    analysis::Gpu,
    text::short_list,
    units::{bytes, percent},
};

const ADVICE: &str = "Move one of them to a free GPU with CUDA_VISIBLE_DEVICES; `gpuprof ps` says who \
    is where. The line shown is only where the job waits for it.";

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let finding = |gpu: &&Gpu| {
        let lent = gpu.busy_for_others();
        let number = gpu.device.number();
        if !account.is_at_least(lent, WORTH_SAYING)
            || !account.profile.is_shared(gpu)
            || account.launches == 0
        {
            return None;
        }
        let known = || gpu.outsiders.iter().filter(|(pid, _)| **pid != 0);
        let names = short_list(known().map(|(pid, &held)| match held {
            0 => format!("pid {pid}"),
            _ => format!("pid {pid} ({})", bytes(held)),
        }));
        let finding = Finding::new(
            "shared-gpu",
            format!("GPU {number} also works for other processes"),
            ADVICE,
        )
        .costing(lent, true)
        .at(longest_gpu_wait(account))
        .saying([format!("NVML credits them with {} of its time.", percent(lent, gpu.observed()))])
        .saying((!names.is_empty()).then(|| format!("Also on it: {names}.")))
        .with("gpu", number)
        .with("pids", Vec::from_iter(known().map(|(&pid, _)| pid)));
        Some(finding)
    };
    account.gpus.iter().filter_map(finding).collect()
}
