//! One line copies one size again and again, nearly as often as anything is launched.
//!
//! The contents cannot be seen. A new batch also has the same size, but is followed by many launches,
//! or by the replay of a graph.

use rustc_hash::FxHashMap;

use super::{Finding, Hotspot, IdleBreakdown, sum};
use crate::{
    analysis::{Place, Total},
    recording::{Activity, Direction, Stack},
    units::{bytes, grouped},
};

const ADVICE: &str = "If it is the same data each time, move it once, outside the loop. \
    If not, gather it and copy it in one piece.";
const FEWEST: u64 = 100;
const MOST_LAUNCHES_A_COPY: u64 = 10;
/// What a graph is taken to hold, so that each of its inputs may be copied anew for a replay.
const LAUNCHES_A_REPLAY: u64 = 100;
/// A smaller copy to the host reads a result, which is a synchronisation.
const SMALLEST_DOWNLOAD: u64 = 4 << 10;
/// About what any copy costs, in nanoseconds, and what PCIe allows.
const EACH: u64 = 10_000;
const BYTES_A_NANOSECOND: u64 = 20;
const PERCENT: u64 = 2;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let mut alike = FxHashMap::<_, Vec<(&Stack, Total)>>::default();
    for ((site, detail), &total) in &profile.symptoms.repeats.0 {
        let size = detail.bytes.unwrap_or(0);
        let way = match detail.direction() {
            Direction::HostToDevice => "to",
            Direction::DeviceToHost if size >= SMALLEST_DOWNLOAD => "from",
            _ => continue,
        };
        if profile.is_thread_selected(site.thread)
            && !account.causes.set_up.covers(site, profile.span_of(site, *detail))
        {
            let line = Place::own_line(&site.stack, account.ownership());
            alike.entry((line, size, way)).or_default().push((&site.stack, total));
        }
    }
    let launches = profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
    let replays = launches
        .filter(|calls| calls.function().contains("GraphLaunch"))
        .fold(0, |sum, calls| calls.total.count.saturating_add(sum));
    let work = account.launches.saturating_add(replays.saturating_mul(LAUNCHES_A_REPLAY - 1));
    let finding = |((_, size, way), copies): ((_, u64, &str), Vec<(&Stack, Total)>)| {
        let Total { count, bytes: moved, .. } = sum(&copies);
        let stake = count.saturating_mul(EACH).saturating_add(moved / BYTES_A_NANOSECOND);
        let stake = (stake / account.teams).min(profile.duration());
        let is_constant = count >= FEWEST && work / count < MOST_LAUNCHES_A_COPY;
        (is_constant && account.is_at_least(stake, PERCENT)).then(|| {
            Finding::new("repeated-copy", "One size is copied again and again", ADVICE)
                .costing(stake, true)
                .at(Hotspot::focus(
                    copies.iter().map(|(stack, total)| (*stack, total.count)),
                    account.ownership(),
                ))
                .saying([format!(
                    "{} copies of {} {way} the GPU, {} in all, against {} launches.",
                    grouped(count),
                    bytes(size),
                    bytes(moved),
                    grouped(account.launches)
                )])
                .with("copies", count)
                .with("bytes_each", size)
        })
    };
    let mut findings = Vec::from_iter(alike.into_iter().filter_map(finding));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.stake));
    findings.dedup_by_key(|finding| finding.spot.as_ref().map(|spot| spot.line.clone()));
    findings.truncate(3);
    findings
}
