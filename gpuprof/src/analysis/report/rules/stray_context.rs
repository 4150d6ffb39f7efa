//! A process holds a context on a GPU that it does not work on.

use super::{Finding, Hotspot, IdleBreakdown};
use crate::{analysis::Holding, units::bytes};

const ADVICE: &str = "Choose the device before any other CUDA call: torch.cuda.set_device(local_rank), \
    map_location in torch.load, or CUDA_VISIBLE_DEVICES for each process.";

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let finding = |holding: Holding<'_>| {
        let pid = holding.process.pid;
        let gpu = holding.device.number();
        let held = holding.highest.map(|balance| balance.bytes);
        let size = held.map_or("a context".into(), |held| format!("{} (by NVML)", bytes(held)));
        let origin = match holding.was_there_before {
            true => "It was made before the attach; launch the job with gpuprof to see where.",
            false => "Where it was made was not seen.",
        };
        Finding::new("stray-context", format!("A stray context holds memory on GPU {gpu}"), ADVICE)
            .at(holding
                .made
                .and_then(|context| Hotspot::of(&context.site.stack, account.ownership())))
            .saying([format!("pid {pid} holds {size} on GPU {gpu}, but works on another.")])
            .saying(holding.made.is_none().then(|| origin.into()))
            .with("pid", pid)
            .with("gpu", gpu)
            .with("bytes", held)
    };
    account.profile.holdings().into_iter().filter(|holding| holding.is_stray).map(finding).collect()
}
