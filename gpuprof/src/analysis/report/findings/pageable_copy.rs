//! Large copies go from or to pageable memory, which the driver has to stage.

use rustc_hash::FxHashMap;
use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        Calls, Place, Total, driver_calls,
        report::{
            data_loaders,
            hotspot::{Hotspot, group_by_own_line, total_of},
            idle_breakdown::IdleBreakdown,
        },
    },
    recording::{Activity, Direction, FrameKind, HostMemory, Stack},
    units::{bytes, grouped, time},
};

/// The mean size. Smaller copies cost the same from any memory.
const MIN_BYTES: u64 = 64 << 10;
/// At one line.
const MIN_COPIES: u64 = 5;
/// The time that one line's copies take, measured or at [`STAGING_SPEED`].
const MIN_PERCENT: u64 = 2;
/// In GB/s: about what staging allows.
const STAGING_SPEED: u64 = 10;
/// From this size, staging takes far longer than queueing,
const MIN_BYTES_TO_INFER: u64 = 2 << 20;
/// even at this speed in GB/s, which no host reaches.
const FASTEST_STAGING: u64 = 40;
/// Launches that wait for the GPU this much show a full queue, in which pinned copies are slow too.
const FULL_QUEUE_PERCENT: u64 = 2;
/// Each gets a finding of its own.
const MAX_LINES: usize = 3;

const ADVICE_FOR_A_LOADER: &str = "The DataLoader does not pin its batches. Give it \
    pin_memory=True, and copy with .to(device, non_blocking=True).";
const ADVICE_FOR_AN_UPLOAD: &str = "Copy from pinned memory, which is faster and overlaps with \
    kernels: make the tensor with pin_memory=True, and copy with .to(device, non_blocking=True).";
const ADVICE_FOR_A_DOWNLOAD: &str = "Copy into pinned memory, which is faster and overlaps with \
    kernels: make a buffer once with pin_memory=True, and fill it with .copy_(tensor, non_blocking=True).";

/// Its line is the one that copies.
#[derive(Serialize)]
pub struct PageableCopy {
    /// At that line.
    pub copies: u64,
    /// Of them all.
    pub bytes: u64,
}

impl Rule for PageableCopy {
    const KIND: &'static str = "pageable-copy";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let copies = Copies::find(breakdown);
        let all = if copies.probed.is_empty() {
            copies.measured.clone()
        } else {
            copies.probed.iter().map(|calls| (&calls.site.stack, calls.total)).collect()
        };
        let lines = group_by_own_line(all, breakdown.ownership(), |line| total_of(line).bytes);
        lines.iter().take(MAX_LINES).filter_map(|line| finding(breakdown, &copies, line)).collect()
    }
}

fn finding<'a>(
    breakdown: &IdleBreakdown<'a>,
    copies: &Copies<'a>,
    line: &[(&'a Stack, Total)],
) -> Option<Finding<PageableCopy>> {
    let ownership = breakdown.ownership();
    let own_line = Place::own_line(line[0].0, ownership);
    let is_here = |stack: &Stack| Place::own_line(stack, ownership) == own_line;
    let total = total_of(line);
    let measured = total_of(copies.measured.iter().filter(|(stack, _)| is_here(stack)));
    let on_gpu = (measured.count > 0).then_some(measured.duration);
    // A call's own time is no guide, as it may be a wait for the work before it.
    let stake = on_gpu.unwrap_or(total.bytes / STAGING_SPEED) / breakdown.parallelism;
    let stake = stake.min(breakdown.profile.duration());
    if total.count < MIN_COPIES || !breakdown.is_at_least(stake, MIN_PERCENT) {
        return None;
    }

    let probed = copies.probed.iter().filter(|calls| is_here(&calls.site.stack));
    let largest = probed.max_by_key(|calls| calls.total.bytes);
    let advice = match largest.map(|calls| calls.detail.direction()) {
        Some(Direction::DeviceToHost) => ADVICE_FOR_A_DOWNLOAD,
        _ if data_loaders::lacks_pinning(breakdown.profile) => ADVICE_FOR_A_LOADER,
        _ => ADVICE_FOR_AN_UPLOAD,
    };
    let moved = format!(
        "{} copies moved {}, and took {}.",
        grouped(total.count),
        bytes(total.bytes),
        time(total.duration)
    );
    let figures = PageableCopy { copies: total.count, bytes: total.bytes };
    let finding = Finding::new(figures, "Large copies use pageable memory", advice)
        .with_stake(stake)
        .estimated_if(on_gpu.is_none())
        .at(Hotspot::among(line.iter().map(|(stack, total)| (*stack, total.bytes)), ownership))
        .with_evidence([moved]);
    Some(finding)
}

/// The large pageable copies after start-up, as the probes and as CUPTI saw them.
struct Copies<'a> {
    probed: Vec<Calls<'a>>,
    measured: Vec<(&'a Stack, Total)>,
}

impl<'a> Copies<'a> {
    fn find(breakdown: &IdleBreakdown<'a>) -> Self {
        let profile = breakdown.profile;
        let is_pageable = |activity, host, total: Total| {
            activity == Activity::Copy
                && host == HostMemory::Pageable
                && total.bytes / total.count.max(1) >= MIN_BYTES
        };
        let staging = StagedUploadDetector::new(breakdown);
        let startup = &breakdown.causes.startup;
        let probed = driver_calls(profile).filter(|calls| {
            calls.detail.status == 0
                && (is_pageable(calls.site.activity, calls.detail.host(), calls.total)
                    || staging.is_shown_by(calls))
                && !startup.covers(calls.site, profile.span_of(calls.site, *calls.detail))
        });
        let measured = profile.operations().filter(|(_, work, total)| {
            is_pageable(work.site.activity, work.detail.host(), *total)
                && !startup.covers(&work.site, profile.span_of(&work.site, work.detail))
        });
        Self {
            probed: probed.collect(),
            measured: measured.map(|(_, work, total)| (&work.site.stack, total)).collect(),
        }
    }
}

/// Recognises pageable uploads by their time, where memory may have been pinned before the attach.
/// An `Async` upload from pinned memory returns at once, unless the queue is full.
struct StagedUploadDetector<'a> {
    is_queue_full: bool,
    /// The time that copies waited for the GPU, by line.
    waits: FxHashMap<&'a Stack, u64>,
}

impl<'a> StagedUploadDetector<'a> {
    fn new(breakdown: &IdleBreakdown<'a>) -> Self {
        let mut waits = FxHashMap::<_, u64>::default();
        let mut in_launches = 0u64;
        for (site, waited) in breakdown.times_in(Activity::WaitingForGpu) {
            let total = match site.stack.inner(FrameKind::Cuda).map_or("", |call| &call.name) {
                call if call.contains("Launch") => &mut in_launches,
                call if call.contains("Memcpy") => {
                    waits.entry(site.stack.to_plain_line()).or_default()
                }
                _ => continue,
            };
            *total = total.saturating_add(waited);
        }
        Self { is_queue_full: breakdown.is_at_least(in_launches, FULL_QUEUE_PERCENT), waits }
    }

    fn is_shown_by(&self, calls: &Calls<'_>) -> bool {
        let Total { count, duration, bytes } = calls.total;
        let waited = || self.waits.get(calls.site.stack.to_plain_line()).copied().unwrap_or(0);
        calls.site.activity == Activity::Copy
            && calls.detail.direction() == Direction::HostToDevice
            && calls.detail.host() == HostMemory::Unknown
            && calls.function().contains("Async")
            && bytes / count.max(1) >= MIN_BYTES_TO_INFER
            && !self.is_queue_full
            && duration.saturating_sub(waited()) >= bytes / FASTEST_STAGING
    }
}
