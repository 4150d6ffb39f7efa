//! Measured GPU operations: a tab-separated table, and notes on what it lacks.

use super::{labels, rows::host_and_rank};
use crate::{
    analysis::{GpuTimeSource, Profile, Share, Total, Work},
    recording::{Activity, Device, FrameKind},
    text::printable,
    units::time,
};

pub const COLUMNS: &str =
    "gpu\tpid\ttid\tkind\tkernel\tcall\tcount\tmicroseconds\tbytes\tstack\tfull_name\thost\trank";

pub fn rows(profile: &Profile) -> Vec<String> {
    let row = |(device, work, total)| {
        cells(profile, device, work, total).map(|cell| printable(&cell)).join("\t")
    };
    let mut rows = Vec::from_iter(profile.operations().map(row));
    rows.sort_unstable();
    rows
}

fn cells(profile: &Profile, device: &Device, work: &Work, total: Total) -> [String; 13] {
    let names = &profile.names;
    let stack = &work.site.stack;
    let kind = match work.site.activity {
        Activity::Copy => "copy",
        Activity::Set => "memset",
        _ => "kernel",
    };
    let kernel = stack.inner(FrameKind::Kernel);
    let mut caller = stack;
    while let Some((frame, outer)) = caller.split()
        && matches!(frame.kind, FrameKind::Kernel | FrameKind::Cuda)
    {
        caller = outer;
    }
    let [host, rank] = host_and_rank(profile, names.processes.get(&work.process));
    [
        device.number(),
        names
            .processes
            .get(&work.process)
            .map(|process| process.pid.to_string())
            .unwrap_or_default(),
        names
            .threads
            .get(&work.site.thread)
            .map(|thread| thread.tid.to_string())
            .unwrap_or_default(),
        kind.into(),
        kernel.map(labels::kernel).unwrap_or_default(),
        stack.inner(FrameKind::Cuda).map(|call| call.name.to_string()).unwrap_or_default(),
        total.count.to_string(),
        format!("{}.{:03}", total.duration / 1000, total.duration % 1000),
        if kind == "kernel" { String::new() } else { total.bytes.to_string() },
        labels::stack(&profile.shown(caller)),
        kernel.map(|kernel| kernel.file.to_string()).unwrap_or_default(),
        host,
        rank,
    ]
}

/// Notes on operations that were not measured, or came late.
pub fn caveats(profile: &Profile) -> Vec<String> {
    let mut text = Vec::new();
    for (gpu, measured) in profile.gpus().filter_map(|gpu| Some((gpu, profile.measured(gpu)?))) {
        let number = gpu.device.number();
        if profile.gpu_time(gpu).1 == GpuTimeSource::Estimated {
            text.push(format!(
                "Note: GPU {number}: only part of the job's work was measured, so its GPU time is \
                 NVML's estimate; `--view kernels` has that part."
            ));
            continue;
        }
        let holes = measured.gpu_time().time_of(|share| *share == Share::NotMeasured);
        if holes > measured.gpu_time().total() / 50 {
            text.push(format!("Note: GPU {number}: operations may be missing during {}, which is [not measured] and \
                 counts as neither busy nor idle.", time(holes)));
        }
        if measured.late > 0 {
            text.push(format!(
                "Note: GPU {number}: {} of operations were reported too late to be placed in time, \
                 so they were subtracted evenly from its idle time.",
                time(measured.late)
            ));
        }
    }
    text
}
