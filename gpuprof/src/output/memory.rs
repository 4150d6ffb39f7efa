//! What the summary and the picture say of GPU memory and contexts.

use std::cmp::Reverse;

use super::{cuda::paragraph, labels};
use crate::{
    analysis::{self, MemoryBalance, Place, ProcessGpuUsage, Profile, TensorRow},
    recording::{DataKind, LossCause},
    units::bytes,
};

const MAX_USAGES: usize = 8;
const MAX_LINES: usize = 4;
const MAX_TENSOR_LINES: usize = 6;

const UNEXPLAINED: &str = "Unexplained memory is the context's own, what was allocated before the \
    attach, and what the driver keeps in reserve.";
const CACHING: &str = "A caching allocator, such as PyTorch's, shows where its pool grew, not \
    where its tensors were made.";

pub fn summary(profile: &Profile) -> Vec<String> {
    let mut usages = analysis::gpu_usage(profile);
    let mut text = Vec::new();
    usages.sort_by_key(|usage| !usage.is_stray);
    for usage in usages.iter().take(MAX_USAGES) {
        text.push(usage_line(profile, usage));
        text.extend(context(profile, usage));
    }
    if let Some(more @ 1..) = usages.len().checked_sub(MAX_USAGES) {
        text.push(format!("And {more} more, in --view gpu-memory."));
    }

    // The tensors say more than the lines at which their pool grew.
    let mut lines = analysis::memory_by_line(profile);
    lines.retain(|line| !line.is_cached || profile.tensors.devices.is_empty());
    if !lines.is_empty() {
        let processes = profile.memory.processes.values().filter(|memory| memory.peak > 0);
        let whose = if processes.count() > 1 { ", in the process with the most" } else { "" };
        text.push(format!("{:>9} {:>9}  GPU memory, traced{whose}", "at peak", "at end"));
    }
    for line in lines.iter().take(MAX_LINES) {
        let peak = bytes(line.at_peak);
        let live = bytes(line.live);
        text.push(format!("{peak:>9} {live:>9}  {}", labels::place(line.place)));
    }
    let pinned = profile.memory.processes.values().map(|memory| memory.pinned_peak);
    if let Some(pinned) = pinned.max().filter(|&pinned| pinned > 0) {
        text.push(format!("Pinned host memory, traced: up to {} in one process.", bytes(pinned)));
    }
    text.extend(
        (profile.can_hold(DataKind::Allocations)
            && usages.iter().any(|usage| usage.highest.is_some()))
        .then(|| UNEXPLAINED.into()),
    );
    text.extend((!lines.is_empty() && profile.tensors.devices.is_empty()).then(|| CACHING.into()));
    paragraph(text)
}

pub fn tensor_summary(profile: &Profile, rows: &[TensorRow]) -> Vec<String> {
    let has_lost_events = profile.losses.contains_key(&LossCause::RingFull);
    let caveat = if has_lost_events { ", or more while events were lost" } else { "" };
    let mut text = Vec::from_iter(rows.iter().take(MAX_USAGES).map(|row| {
        format!(
            "Tensors of pid {} on cuda:{}: {} allocated and {} reserved at most{caveat}.",
            row.process.pid,
            row.ordinal,
            bytes(row.peak_allocated),
            bytes(row.peak_reserved),
        )
    }));
    if let Some(more @ 1..) = rows.len().checked_sub(MAX_USAGES) {
        text.push(format!("And {more} more, in --view tensors."));
    }
    let lines = analysis::tensors_by_line(profile).into_iter().take(MAX_TENSOR_LINES);
    let mut lines = Vec::from_iter(lines.map(|(place, size)| (size, labels::place(place))));
    let unattributed = rows.iter().map(|row| row.unattributed).max().filter(|&size| size > 0);
    let name = format!("[{}]", analysis::unattributed_name(profile));
    lines.extend(unattributed.map(|size| (size, name)));
    lines.sort_by_key(|&(size, _)| Reverse(size));
    if !lines.is_empty() {
        let whose = if rows.len() > 1 { ", in the process with the most" } else { "" };
        text.push(format!("{:>9}  live tensors, by the line that made them{whose}", "at peak"));
    }
    text.extend(lines.iter().map(|(size, label)| format!("{:>9}  {label}", bytes(*size))));
    paragraph(text)
}

/// A few lines to stand under a picture.
pub fn caption(profile: &Profile) -> Vec<String> {
    let mut usages = analysis::gpu_usage(profile);
    usages.sort_by_key(|usage| Reverse(usage.highest.map(|breakdown| breakdown.bytes)));
    let mut text =
        Vec::from_iter(usages.iter().take(MAX_LINES).map(|usage| usage_line(profile, usage)));
    if let Some(&(place, size)) = analysis::tensors_by_line(profile).first() {
        let line = labels::place(place);
        text.push(format!(
            "Of the tensors at the peak, the most, {}, are from {line}.",
            bytes(size)
        ));
    } else if let Some(line) = analysis::memory_by_line(profile).first() {
        let size = bytes(line.at_peak);
        let line = labels::place(line.place);
        text.extend([format!("The largest traced part is {size}, from {line}."), CACHING.into()]);
    }
    text
}

fn usage_line(profile: &Profile, usage: &ProcessGpuUsage<'_>) -> String {
    let ordinal =
        usage.ordinal.map_or("CUDA's number unknown".into(), |ordinal| format!("cuda:{ordinal}"));
    let figures = match usage.highest {
        None => "NVML, which is asked once a second, gave no figure".into(),
        Some(breakdown) if !profile.can_hold(DataKind::Allocations) => {
            format!("{} at most by NVML; only eBPF can trace it to lines", bytes(breakdown.bytes))
        }
        Some(breakdown) => {
            format!("{} at most by NVML{}", bytes(breakdown.bytes), parts(breakdown))
        }
    };
    let pid = usage.process.pid;
    let gpu = usage.device.number();
    format!("Memory of pid {pid} on GPU {gpu} ({ordinal}): {figures}.")
}

fn parts(breakdown: MemoryBalance) -> String {
    let mark = if breakdown.is_inferred { " (GPU inferred)" } else { "" };
    let traced = bytes(breakdown.traced);
    let rest = bytes(breakdown.unexplained());
    let mut text = match breakdown.traced > breakdown.bytes {
        true => format!(", while {traced} were traced{mark}"),
        false => format!(" = {traced} traced{mark} + {rest} unexplained"),
    };
    if breakdown.unplaced > 0 {
        text +=
            &format!(", which may include {} traced to an unknown GPU", bytes(breakdown.unplaced));
    }
    text
}

fn context(profile: &Profile, usage: &ProcessGpuUsage<'_>) -> Option<String> {
    let origin = match usage.context {
        Some(context) => {
            format!("made at {}", labels::place(Place::of(&context.site.stack, &profile.ownership)))
        }
        None if usage.was_there_before => "made before attach".into(),
        None if usage.is_stray => "made at an unknown line".into(),
        None => return None,
    };
    Some(match usage.is_stray {
        true => format!("  Likely a stray context, as the process works on another GPU: {origin}."),
        false => format!("  Its context was {origin}."),
    })
}
