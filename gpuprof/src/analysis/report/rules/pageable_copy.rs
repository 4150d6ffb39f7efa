//! Much is copied from or to memory that the driver has to stage.

use super::{Account, Finding, Spot, sum};
use crate::{
    analysis::{
        Place, Total,
        report::{advice, loaders, spot::by_own_line},
    },
    recording::{Activity, Direction, HostMemory, Stack},
    units::{bytes, grouped, time},
};

/// Smaller copies cost the same from any memory.
const SMALLEST: u64 = 64 << 10;
const FEWEST: u64 = 5;
/// About what staging allows.
const BYTES_A_NANOSECOND: u64 = 10;
const PERCENT: u64 = 2;

pub fn find<'a>(account: &Account<'a>) -> Vec<Finding> {
    let profile = account.profile;
    let is_pageable = |activity, host, total: Total| {
        activity == Activity::Copy
            && host == HostMemory::Pageable
            && total.bytes / total.count.max(1) >= SMALLEST
    };
    let set_up = &account.causes.set_up;
    let calls = profile.calls().filter(|it| {
        it.detail.status == 0
            && is_pageable(it.site.activity, it.detail.host(), it.total)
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
                .at(Spot::focus(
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
