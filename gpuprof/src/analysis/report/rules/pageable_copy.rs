//! Much is copied from or to memory that the driver has to stage.

use rustc_hash::FxHashMap;

use super::{Finding, Hotspot, IdleBreakdown, sum};
use crate::{
    analysis::{
        Calls, Place, Total,
        report::{advice, loaders, spot::by_own_line},
    },
    recording::{Activity, Direction, FrameKind, HostMemory, Stack},
    units::{bytes, grouped, time},
};

/// Smaller copies cost the same from any memory.
const SMALLEST: u64 = 64 << 10;
const FEWEST: u64 = 5;
/// About what staging allows.
const BYTES_A_NANOSECOND: u64 = 10;
const PERCENT: u64 = 2;
/// From this size, staging takes far longer than queueing, even at a speed that no host reaches.
const TELLING_SIZE: u64 = 2 << 20;
const FASTEST_STAGING: u64 = 40;

/// Tells pageable uploads by their time, where memory may have been pinned before the attach.
/// An Async upload from pinned memory returns at once, unless the queue is full.
struct Staging<'a> {
    is_queue_full: bool,
    /// The time that copies waited for the GPU, by line.
    waits: FxHashMap<&'a Stack, u64>,
}

impl<'a> Staging<'a> {
    fn new(account: &IdleBreakdown<'a>) -> Self {
        let mut waits = FxHashMap::<_, u64>::default();
        let mut in_launches = 0u64;
        let all = account.profile.by_site.iter();
        for ((site, _), tally) in
            all.filter(|((site, _), _)| site.activity == Activity::WaitingForGpu)
        {
            let total = match site.stack.inner(FrameKind::Cuda).map_or("", |call| &call.name) {
                call if call.contains("Launch") => &mut in_launches,
                call if call.contains("Memcpy") => {
                    waits.entry(site.stack.to_python_line()).or_default()
                }
                _ => continue,
            };
            *total = total.saturating_add(tally.total.duration);
        }
        Self { is_queue_full: account.is_at_least(in_launches, PERCENT), waits }
    }

    fn is_shown_by(&self, calls: &Calls<'_>) -> bool {
        let Total { count, duration, bytes } = calls.total;
        let waited = || self.waits.get(calls.site.stack.to_python_line()).copied().unwrap_or(0);
        calls.site.activity == Activity::Copy
            && calls.detail.direction() == Direction::HostToDevice
            && calls.detail.host() == HostMemory::Unknown
            && calls.function().contains("Async")
            && bytes / count.max(1) >= TELLING_SIZE
            && !self.is_queue_full
            && duration.saturating_sub(waited()) >= bytes / FASTEST_STAGING
    }
}

pub fn find<'a>(account: &IdleBreakdown<'a>) -> Vec<Finding> {
    let profile = account.profile;
    let is_pageable = |activity, host, total: Total| {
        activity == Activity::Copy
            && host == HostMemory::Pageable
            && total.bytes / total.count.max(1) >= SMALLEST
    };
    let staging = Staging::new(account);
    let set_up = &account.causes.set_up;
    let calls = profile.calls().filter(|it| {
        it.detail.status == 0
            && (is_pageable(it.site.activity, it.detail.host(), it.total)
                || staging.is_shown_by(it))
            && !set_up.covers(it.site, profile.span_of(it.site, *it.detail))
    });
    let calls = Vec::from_iter(calls);
    let measured = profile.operations().filter(|(_, work, total)| {
        is_pageable(work.site.activity, work.detail.host(), *total)
            && !set_up.covers(&work.site, profile.span_of(&work.site, work.detail))
    });
    let measured = Vec::from_iter(measured.map(|(_, work, total)| (&work.site.stack, total)));
    let mut copies = Vec::from_iter(calls.iter().map(|calls| (&calls.site.stack, calls.total)));
    if copies.is_empty() {
        copies.clone_from(&measured);
    }

    let line = |stack| Place::own_line(stack, account.ownership());
    let advice = |stack: &'a Stack| {
        let own_line = |stack| Place::own_line(stack, account.ownership());
        let here = calls.iter().filter(|calls| own_line(&calls.site.stack) == own_line(stack));
        match here.max_by_key(|calls| calls.total.bytes).map(|calls| calls.detail.direction()) {
            Some(Direction::DeviceToHost) => advice::FOR_A_PAGEABLE_DOWNLOAD,
            _ if loaders::lacks_pinning(profile) => advice::FOR_A_LOADER_THAT_DOES_NOT_PIN,
            _ => advice::FOR_A_PAGEABLE_UPLOAD,
        }
    };
    let finding = |copies: Vec<(&'a Stack, Total)>| {
        let total = sum(&copies);
        let own = measured
            .iter()
            .filter(|(stack, _)| line(stack) == Place::own_line(copies[0].0, account.ownership()));
        let on_gpu = Some(sum(&Vec::from_iter(own.copied())))
            .filter(|it| it.count > 0)
            .map(|it| it.duration);
        // A call's own time may be a wait for the work before it.
        let stake = on_gpu.unwrap_or(total.bytes / BYTES_A_NANOSECOND) / account.teams;
        let stake = stake.min(profile.duration());
        (total.count >= FEWEST && account.is_at_least(stake, PERCENT)).then(|| {
            Finding::new("pageable-copy", "Large copies use pageable memory", advice(copies[0].0))
                .costing(stake, on_gpu.is_none())
                .at(Hotspot::focus(
                    copies.iter().map(|(stack, total)| (*stack, total.bytes)),
                    account.ownership(),
                ))
                .saying([format!(
                    "{} copies moved {}, and took {}.",
                    grouped(total.count),
                    bytes(total.bytes),
                    time(total.duration)
                )])
                .with("copies", total.count)
                .with("bytes", total.bytes)
        })
    };
    by_own_line(copies, account.ownership(), |copies| sum(copies).bytes)
        .into_iter()
        .take(3)
        .filter_map(finding)
        .collect()
}
