//! One line copies one size again and again, nearly as often as anything is launched.
//!
//! The contents are not compared. A new batch also has the same size, but is followed by many
//! launches, or by the replay of a graph.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        Place, Total, driver_calls,
        report::{
            hotspot::{Hotspot, total_of},
            idle_breakdown::IdleBreakdown,
        },
    },
    recording::{Activity, Direction, Stack},
    units::{bytes, grouped},
};

/// Of one size at one line.
const MIN_COPIES: u64 = 100;
/// With this many launches for each copy, it may well be a new batch.
const MAX_LAUNCHES_PER_COPY: u64 = 10;
/// What a graph is taken to hold, so that each of its inputs may be copied anew for a replay.
const LAUNCHES_PER_REPLAY: u64 = 100;
/// A smaller copy to the host reads a result, which `frequent-sync` covers.
const MIN_DOWNLOAD_BYTES: u64 = 4 << 10;
/// The time that the copies take, at [`NANOSECONDS_PER_COPY`] and [`PCIE_SPEED`].
const MIN_PERCENT: u64 = 2;
/// About what any copy costs.
const NANOSECONDS_PER_COPY: u64 = 10_000;
/// In GB/s.
const PCIE_SPEED: u64 = 20;
/// Each gets a finding of its own.
const MAX_LINES: usize = 3;

const ADVICE: &str = "If it is the same data each time, copy it once, outside the loop. \
    If not, collect the pieces and copy them together.";

/// Its line is the one that copies.
#[derive(Serialize)]
pub struct RepeatedCopy {
    /// Of that size, at that line.
    pub copies: u64,
    /// The size.
    pub bytes_each: u64,
}

/// The copies of one size and direction at one line.
struct IdenticalCopies<'a> {
    size: u64,
    preposition: &'static str,
    stacks: Vec<(&'a Stack, Total)>,
}

impl Rule for RepeatedCopy {
    const KIND: &'static str = "repeated-copy";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let kernels = launches_with_replays(breakdown);
        let found = repeats(breakdown).filter_map(|repeats| finding(breakdown, &repeats, kernels));
        let mut findings = Vec::from_iter(found);
        findings.sort_by_key(|finding| Reverse(finding.stake));
        findings
            .dedup_by_key(|finding| finding.hotspot.as_ref().map(|hotspot| hotspot.line.clone()));
        findings.truncate(MAX_LINES);
        findings
    }
}

fn repeats<'a>(breakdown: &IdleBreakdown<'a>) -> impl Iterator<Item = IdenticalCopies<'a>> {
    let profile = breakdown.profile;
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    for ((site, detail), &total) in &profile.symptoms.copy_sizes.0 {
        let size = detail.bytes.unwrap_or(0);
        let preposition = match detail.direction() {
            Direction::HostToDevice => "to",
            Direction::DeviceToHost if size >= MIN_DOWNLOAD_BYTES => "from",
            _ => continue,
        };
        if profile.is_thread_selected(site.thread)
            && !breakdown.causes.startup.covers(site, profile.span_of(site, *detail))
        {
            let line = Place::own_line(&site.stack, &profile.ownership);
            groups.entry((line, size, preposition)).or_default().push((&site.stack, total));
        }
    }
    groups.into_iter().map(|((_, size, preposition), stacks)| IdenticalCopies {
        size,
        preposition,
        stacks,
    })
}

fn launches_with_replays(breakdown: &IdleBreakdown<'_>) -> u64 {
    let replays = driver_calls(breakdown.profile).filter(|calls| {
        calls.site.activity == Activity::Launch && calls.function().contains("GraphLaunch")
    });
    let replays = replays.map(|calls| calls.total.count).fold(0, u64::saturating_add);
    breakdown.launches.saturating_add(replays.saturating_mul(LAUNCHES_PER_REPLAY - 1))
}

fn finding(
    breakdown: &IdleBreakdown<'_>,
    repeats: &IdenticalCopies<'_>,
    kernels: u64,
) -> Option<Finding<RepeatedCopy>> {
    let Total { count, bytes: moved, .. } = total_of(&repeats.stacks);
    let stake = count.saturating_mul(NANOSECONDS_PER_COPY).saturating_add(moved / PCIE_SPEED);
    let stake = (stake / breakdown.parallelism).min(breakdown.profile.duration());
    let is_constant = count >= MIN_COPIES && kernels / count < MAX_LAUNCHES_PER_COPY;
    if !is_constant || !breakdown.is_at_least(stake, MIN_PERCENT) {
        return None;
    }
    let copies = format!(
        "{} copies of {} {} the GPU, {} in all. The job made {} launches.",
        grouped(count),
        bytes(repeats.size),
        repeats.preposition,
        bytes(moved),
        grouped(breakdown.launches)
    );
    let stacks = repeats.stacks.iter().map(|(stack, total)| (*stack, total.count));
    let figures = RepeatedCopy { copies: count, bytes_each: repeats.size };
    let finding = Finding::new(figures, "Data of the same size is copied repeatedly", ADVICE)
        .with_estimated_stake(stake)
        .at(Hotspot::among(stacks, breakdown.ownership()))
        .with_evidence([copies]);
    Some(finding)
}
