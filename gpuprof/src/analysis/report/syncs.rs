//! The lines that stop until the GPU has caught up.

use rustc_hash::FxHashMap;

use super::{Hotspot, advice, set_up::SetUp, spot::by_own_line};
use crate::{
    analysis::Profile,
    frameworks::SyncSource,
    recording::{Activity, Direction, FrameKind, HostMemory, Stack},
};

/// Calls that each wait, and the time waited in any call of that function.
struct Waiting<'a> {
    function: &'a str,
    count: u64,
    time: u64,
    /// `None` for what is no copy between the host and a GPU.
    uploads: Option<bool>,
}

pub struct SyncLine<'a> {
    pub spot: Option<Hotspot>,
    pub function: &'a str,
    pub count: u64,
    pub time: u64,
    pub advice: String,
}

/// The most frequent first, and without those that only set the job up.
pub fn find<'a>(profile: &'a Profile, set_up: &SetUp<'_>) -> Vec<SyncLine<'a>> {
    let calls = profile.by_site.iter().filter_map(|((site, detail), tally)| {
        let function = &*site.stack.inner(FrameKind::Cuda)?.name;
        let reads_back = detail.direction() == Direction::DeviceToHost
            && (detail.host() == HostMemory::Pageable || !function.contains("Async"));
        let (count, time) = match site.activity {
            _ if detail.status != 0 => return None,
            Activity::Synchronize => (tally.total.count, 0),
            Activity::Copy if reads_back => (tally.total.count, 0),
            // The wait that follows it is counted, and this tells what that is for.
            Activity::Copy if detail.direction() == Direction::HostToDevice => (0, 0),
            Activity::WaitingForGpu if function.ends_with("Query") => {
                (tally.total.count, tally.total.duration)
            }
            Activity::WaitingForGpu if !function.contains("Launch") => (0, tally.total.duration),
            _ => return None,
        };
        let uploads = (site.activity == Activity::Copy).then_some(!reads_back);
        let waiting = Waiting { function, count, time, uploads };
        (!set_up.covers(site, tally.span)).then_some((&site.stack, waiting))
    });
    let lines = by_own_line(calls, &profile.ownership, |calls| commonest(calls).1).into_iter().map(
        |calls| {
            let (function, count) = commonest(&calls);
            let spot = Hotspot::focus(
                calls.iter().map(|(stack, it)| (*stack, it.count)),
                &profile.ownership,
            );
            let time = calls.iter().fold(0, |sum, (_, it)| it.time.saturating_add(sum));
            SyncLine { spot, function, count, time, advice: advice_for(&calls, profile) }
        },
    );
    let mut lines = Vec::from_iter(lines.filter(|line| line.count > 0));
    // An event that is long past stops nothing, as with those by which DDP times itself.
    let all = lines.iter().fold(0, |sum, line| line.time.saturating_add(sum));
    lines.retain(|line| !line.function.ends_with("EventSynchronize") || line.time >= all / 20);
    lines
}

fn advice_for(calls: &[(&Stack, Waiting<'_>)], profile: &Profile) -> String {
    let most_frequent = calls.iter().max_by_key(|(_, waiting)| waiting.count);
    let line = most_frequent.map(|(stack, _)| stack.to_python_line());
    let here = calls.iter().filter(|(stack, _)| Some(stack.to_python_line()) == line);
    let uploads = here.filter_map(|(_, waiting)| waiting.uploads).reduce(|a, b| a && b);
    let source = line.map_or(SyncSource::Caller, |line| SyncSource::of(line, &profile.ownership));
    advice::for_sync(source, uploads == Some(true))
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
