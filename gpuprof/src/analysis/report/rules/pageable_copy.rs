//! Much is copied from or to memory that the driver has to stage.

use super::{Account, Finding, Spot, sum};
use crate::{
    analysis::{Place, Total, report::spot::by_own_line},
    recording::{Activity, HostMemory, Stack},
    units::{bytes, grouped, time},
};

const ADVICE: &str = "Copy through pinned memory, so that it is faster and overlaps with kernels: \
    pin_memory=True in the data loader, and .to(device, non_blocking=True).";
/// Smaller copies cost the same from any memory.
const SMALLEST: u64 = 64 << 10;
const FEWEST: u64 = 5;
/// About what staging allows.
const BYTES_A_NANOSECOND: u64 = 10;
const PERCENT: u64 = 2;

pub fn find(account: &Account<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let is_pageable = |activity, host, total: Total| {
        activity == Activity::Copy
            && host == HostMemory::Pageable
            && total.bytes / total.count.max(1) >= SMALLEST
    };
    let calls = profile.calls().filter(|it| {
        it.detail.status == 0 && is_pageable(it.site.activity, it.detail.host(), it.total)
    });
    let measured = profile
        .operations()
        .filter(|(_, work, total)| is_pageable(work.site.activity, work.detail.host(), *total));
    let measured = Vec::from_iter(measured.map(|(_, work, total)| (&work.site.stack, total)));
    let mut copies = Vec::from_iter(calls.map(|calls| (&calls.site.stack, calls.total)));
    if copies.is_empty() {
        copies.clone_from(&measured);
    }

    let line = |stack| Place::of(stack).map(Place::own);
    let finding = |copies: Vec<(&Stack, Total)>| {
        let total = sum(&copies);
        let own = measured
            .iter()
            .filter(|(stack, _)| line(stack) == Place::of(copies[0].0).map(Place::own));
        let on_gpu = Some(sum(&Vec::from_iter(own.copied())))
            .filter(|it| it.count > 0)
            .map(|it| it.duration);
        // A call's own time may be a wait for the work before it.
        let stake = on_gpu.unwrap_or(total.bytes / BYTES_A_NANOSECOND) / account.teams;
        let stake = stake.min(profile.duration());
        (total.count >= FEWEST && account.is_at_least(stake, PERCENT)).then(|| {
            Finding::new("pageable-copy", "Large copies use pageable memory", ADVICE)
                .costing(stake, on_gpu.is_none())
                .at(Spot::focus(copies.iter().map(|(stack, total)| (*stack, total.bytes))))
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
    by_own_line(copies, |copies| sum(copies).bytes)
        .into_iter()
        .take(3)
        .filter_map(finding)
        .collect()
}
