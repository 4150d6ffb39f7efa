//! The lines that stop until the GPU has caught up.

use rustc_hash::FxHashMap;

use super::{Spot, spot::by_own_line};
use crate::{
    analysis::Profile,
    recording::{Activity, Direction, FrameKind, HostMemory, Stack},
};

/// Calls that each wait, and the time waited in any call of that function.
struct Waiting<'a> {
    function: &'a str,
    count: u64,
    time: u64,
}

pub struct SyncLine<'a> {
    pub spot: Option<Spot>,
    pub function: &'a str,
    pub count: u64,
    pub time: u64,
}

/// The most frequent first.
pub fn find(profile: &Profile) -> Vec<SyncLine<'_>> {
    let calls = profile.by_site.iter().filter_map(|((site, detail), tally)| {
        let function = &*site.stack.inner(FrameKind::Cuda)?.name;
        let reads_back = detail.direction() == Direction::DeviceToHost
            && (detail.host() == HostMemory::Pageable || !function.contains("Async"));
        let (count, time) = match site.activity {
            _ if detail.status != 0 => return None,
            Activity::Synchronize => (tally.total.count, 0),
            Activity::Copy if reads_back => (tally.total.count, 0),
            Activity::WaitingForGpu if function.ends_with("Query") => {
                (tally.total.count, tally.total.duration)
            }
            Activity::WaitingForGpu if !function.contains("Launch") => (0, tally.total.duration),
            _ => return None,
        };
        Some((&site.stack, Waiting { function, count, time }))
    });
    let lines = by_own_line(calls, |calls| commonest(calls).1).into_iter().map(|calls| {
        let (function, count) = commonest(&calls);
        let spot = Spot::focus(calls.iter().map(|(stack, it)| (*stack, it.count)));
        let time = calls.iter().fold(0, |sum, (_, it)| it.time.saturating_add(sum));
        SyncLine { spot, function, count, time }
    });
    lines.filter(|line| line.count > 0).collect()
}

/// `.item()` copies and then synchronises, which is one stop and not two.
fn commonest<'a>(calls: &[(&Stack, Waiting<'a>)]) -> (&'a str, u64) {
    let mut counts = FxHashMap::<_, u64>::default();
    for (_, Waiting { function, count, .. }) in calls {
        let total = counts.entry(*function).or_default();
        *total = total.saturating_add(*count);
    }
    counts.into_iter().max_by_key(|&(function, count)| (count, function)).unwrap_or_default()
}
