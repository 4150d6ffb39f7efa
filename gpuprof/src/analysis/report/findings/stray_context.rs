//! A process holds a CUDA context on a GPU that it does not work on.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        ProcessGpuUsage, gpu_usage,
        report::{hotspot::Hotspot, idle_breakdown::IdleBreakdown},
    },
    frameworks::Ownership,
    units::bytes,
};

const ADVICE: &str = "Choose the device before any other CUDA call: torch.cuda.set_device(local_rank), \
    map_location in torch.load, or CUDA_VISIBLE_DEVICES for each process.";

/// Its line is where the context was created.
#[derive(Serialize)]
pub struct StrayContext {
    /// The process.
    pub pid: u32,
    /// The number of the GPU that it does not work on.
    pub gpu: String,
    /// The most that it held there, according to NVML.
    pub bytes: Option<u64>,
}

impl Rule for StrayContext {
    const KIND: &'static str = "stray-context";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let usages = gpu_usage(breakdown.profile);
        let stray = usages.iter().filter(|usage| usage.is_stray);
        stray.map(|usage| finding(usage, breakdown.ownership())).collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

fn finding(usage: &ProcessGpuUsage<'_>, ownership: &Ownership) -> Finding<StrayContext> {
    let pid = usage.process.pid;
    let gpu = usage.device.number();
    let held = usage.highest.map(|balance| balance.bytes);
    let size =
        held.map_or("a context".into(), |held| format!("{} (according to NVML)", bytes(held)));
    let holds = format!("pid {pid} holds {size} on GPU {gpu}, but works on another GPU.");
    let origin = match usage.context {
        Some(_) => None,
        None if usage.was_there_before => Some(
            "The context was created before gpuprof attached. Start the job under gpuprof to see where.",
        ),
        None => Some("The call that created the context was not recorded."),
    };
    let title = format!("A stray CUDA context holds memory on GPU {gpu}");
    Finding::new(StrayContext { pid, gpu, bytes: held }, title, ADVICE)
        .at(usage.context.and_then(|context| Hotspot::of(&context.site.stack, ownership)))
        .with_evidence([holds])
        .with_evidence(origin)
}
