//! The checks of one process's use of the GPUs.

use std::{collections::BTreeSet, io};

use crate::{
    analysis::{GpuOccupancy, OccupiedGpu, Ordinal, ProcessOnGpu},
    check::Check,
    problem::{reason, right_to_read},
    recording::Visibility,
    units::bytes,
};

pub fn check_contexts(
    occupancy: &GpuOccupancy,
    pid: u32,
    is_descendant: impl Fn(u32) -> bool,
) -> Check {
    const SUBJECT: &str = "its contexts";
    let describe = |(gpu, process): (&OccupiedGpu, &ProcessOnGpu)| {
        let size = process.bytes.map_or("memory unknown".into(), bytes);
        let stray = if occupancy.strayed_from(process).is_some() { ", likely stray" } else { "" };
        format!("GPU {} ({size}{stray})", gpu.device.number())
    };
    let contexts = Vec::from_iter(occupancy.contexts_of(pid).map(describe)).join(", ");
    if occupancy.contexts_of(pid).any(|(_, process)| occupancy.strayed_from(process).is_some()) {
        let fix = "choose the device before any other use of CUDA, or give each rank its own CUDA_VISIBLE_DEVICES";
        return Check::warning(SUBJECT, contexts, fix);
    } else if !contexts.is_empty() {
        return Check::fine(SUBJECT, contexts);
    }

    let users =
        occupancy.gpus.iter().flat_map(|gpu| &gpu.tenants).filter_map(|process| process.pid);
    let workers = BTreeSet::from_iter(users.filter(|&user| is_descendant(user)));
    let may_miss_processes = |gpu: &OccupiedGpu| {
        let has_unknown_pids = gpu.tenants.iter().any(|process| process.pid.is_none());
        has_unknown_pids || gpu.device.may_hide_our_processes()
    };
    if !workers.is_empty() {
        let workers = Vec::from_iter(workers.iter().map(u32::to_string)).join(", ");
        Check::fine(
            SUBJECT,
            format!("none, but its descendants have some, and are recorded with it: pid {workers}"),
        )
    } else if occupancy.gpus.iter().any(may_miss_processes) {
        Check::warning(
            SUBJECT,
            "unknown: NVML cannot tell whose they are on every GPU",
            "see the warnings on metrics, or run gpuprof on the host",
        )
    } else {
        Check::warning(
            SUBJECT,
            "NVML shows it on no GPU",
            "`gpuprof ps`, for the processes that are on one",
        )
    }
}

pub fn check_numbering(
    occupancy: &GpuOccupancy,
    pid: u32,
    visibility: &io::Result<Visibility>,
) -> Check {
    const SUBJECT: &str = "its numbering";
    let visibility = match visibility {
        Ok(visibility) => visibility,
        Err(error) => {
            let fix = match error.kind() {
                io::ErrorKind::PermissionDenied => right_to_read(),
                _ => "see whether it still runs, and is not a thread of the kernel".into(),
            };
            return Check::warning(
                SUBJECT,
                format!("unknown: its variables cannot be read: {}", reason(error)),
                fix,
            );
        }
    };
    let ordinals = occupancy.ordinals(pid, visibility);
    let mut known = Vec::new();
    let mut why_unknown = None;
    for OccupiedGpu { device, .. } in &occupancy.gpus {
        match ordinals.get(&device.index) {
            Some(&Ordinal::Is(ordinal)) => known.push((ordinal, device.number())),
            Some(&Ordinal::Unknown(why)) => why_unknown = Some(why),
            _ => {}
        }
    }
    known.sort();
    let known = Vec::from_iter(
        known.iter().map(|(ordinal, number)| format!("cuda:{ordinal} is GPU {number}")),
    )
    .join(", ");
    let variables = visibility.variables();
    match why_unknown {
        None if known.is_empty() => Check::warning(
            SUBJECT,
            format!("it sees no GPU ({variables})"),
            "start it with a CUDA_VISIBLE_DEVICES that names one",
        ),
        None => Check::fine(SUBJECT, format!("{known} ({variables})")),
        Some(why) => {
            let known = if known.is_empty() { known } else { known + "; the rest is " };
            let fix = match visibility.is_from_start {
                true => right_to_read(),
                false => "start it with UUIDs in CUDA_VISIBLE_DEVICES".into(),
            };
            Check::warning(SUBJECT, format!("{known}unknown: {why} ({variables})"), fix)
        }
    }
}
