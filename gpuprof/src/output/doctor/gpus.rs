//! The checks of the driver and its GPUs.

use std::collections::BTreeMap;

use crate::{
    analysis::{GpuOccupancy, OccupiedGpu},
    check::Check,
    problem::Problem,
    recording::{COMPUTE_MODES, Gap, Metric, Role},
    text::short_list,
    units::{bytes, counted},
};

pub fn check_gpus(survey: &Result<GpuOccupancy, Problem>) -> Vec<Check> {
    let gpus = match survey {
        Ok(occupancy) => &occupancy.gpus,
        Err(problem) => {
            let finding = format!("no GPU load or memory: {}", problem.what_and_why());
            return vec![Check::warning("NVML", finding, &problem.fix)];
        }
    };
    // A Jetson is read without NVML, and elsewhere a gap says why there is no version.
    let version = gpus.iter().map(|gpu| &gpu.device.driver).find(|version| !version.is_empty());
    let mut checks = Vec::from_iter(
        version.map(|version| Check::fine("driver", format!("{version}, and NVML answers"))),
    );
    checks
        .extend(gpus.iter().filter(|gpu| gpu.device.gap(Metric::Access).is_none()).map(check_gpu));

    let mut by_finding = BTreeMap::<_, Vec<String>>::new();
    for OccupiedGpu { device, .. } in gpus {
        for (finding, gap) in Gap::by_cause(&device.gaps) {
            let is_serious = device
                .gaps
                .iter()
                .any(|other| other.cause == gap.cause && other.metric().is_essential());
            by_finding.entry((finding, &gap.fix, is_serious)).or_default().push(device.number());
        }
    }
    checks.extend(by_finding.into_iter().map(|((finding, fix, is_serious), numbers)| {
        let finding = format!("GPU {}: {finding}", short_list(numbers));
        match (fix.as_str(), is_serious) {
            ("", false) => Check::fine("metrics", finding),
            ("", true) => Check::warning(
                "metrics",
                finding,
                "use the recorded waits and launches, which do not need NVML",
            ),
            (fix, _) => Check::warning("metrics", finding, fix),
        }
    }));
    checks
}

fn check_gpu(gpu: &OccupiedGpu) -> Check {
    let OccupiedGpu { device, reading, tenants } = gpu;
    let mode = device
        .compute_mode
        .map(|mode| COMPUTE_MODES.get(mode as usize).copied().unwrap_or("unknown"));
    let whose = if device.gap(Metric::Outsiders).is_some() { " of this container" } else { "" };
    let parts = [
        Some(device.name.clone()),
        device.memory_bytes.map(bytes),
        mode.map(|mode| format!("{mode} compute mode")),
        device.is_partitioned.then(|| "split into MIG instances".into()),
        device.serves_mps.then(|| "shared through MPS".into()),
        reading.busy_percent.map(|percent| format!("{percent}% busy")),
        gpu.is_listed().then(|| counted(tenants.len() as u64, "process", "processes") + whose),
    ];
    let subject = format!("GPU {}", device.number());
    let finding = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    // A gap with no fix is only something that the card does not offer.
    let is_fault = |gap: &&Gap| !gap.fix.is_empty() && !gap.is_partial;
    let mut basics =
        [Metric::Name, Metric::Load].into_iter().filter_map(|metric| device.gap(metric));
    if let Some(gap) = basics.find(is_fault) {
        return Check::warning(subject, format!("{finding}; {}", gap.cause), &gap.fix);
    }
    let is_taken =
        !device.serves_mps && tenants.iter().any(|process| process.role != Role::Graphics);
    let fix = format!("if that is not intended, `sudo nvidia-smi -i {} -c DEFAULT`", gpu.card());
    match mode {
        Some("prohibited") => Check::warning(subject, format!("{finding}; no job can use it"), fix),
        Some("exclusive process") if is_taken => {
            Check::warning(subject, format!("{finding}; no other process can use it now"), fix)
        }
        _ => Check::fine(subject, finding),
    }
}
