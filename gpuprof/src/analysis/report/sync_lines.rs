//! The lines that synchronise: they wait until the GPU has caught up.

use rustc_hash::FxHashMap;

use super::{
    hotspot::{Hotspot, group_by_own_line},
    startup::Startup,
};
use crate::{
    analysis::{Profile, Total},
    frameworks::{Ownership, SyncSource},
    recording::{Activity, Detail, Direction, FrameKind, HostMemory, Site, Stack},
};

/// A line that waits for events counts only with one part in so many of all lines' waiting. An event
/// that is long past delays nothing, as with those by which DDP times itself.
const EVENT_SHARE: u64 = 20;

/// Calls that each synchronise, or the time waited in any call of that function.
struct SyncCalls<'a> {
    function: &'a str,
    count: u64,
    time: u64,
    /// `None` unless it is a copy between the host and a GPU.
    is_upload: Option<bool>,
}

pub struct SyncLine<'a> {
    pub hotspot: Option<Hotspot>,
    /// The CUDA function that it synchronises in most often, and how often.
    pub function: &'a str,
    pub count: u64,
    /// In any function.
    pub time: u64,
    calls: Vec<(&'a Stack, SyncCalls<'a>)>,
}

/// The most frequent first, and without those of start-up.
pub fn find<'a>(profile: &'a Profile, startup: &Startup<'_>) -> Vec<SyncLine<'a>> {
    let calls = profile.by_site.iter().filter_map(|((site, detail), tally)| {
        let calls = SyncCalls::at(site, detail, tally.total)?;
        (!startup.covers(site, tally.span)).then_some((&site.stack, calls))
    });
    let lines = group_by_own_line(calls, &profile.ownership, |calls| commonest_function(calls).1);
    let lines = lines.into_iter().map(|calls| SyncLine::new(calls, &profile.ownership));
    let mut lines = Vec::from_iter(lines.filter(|line| line.count > 0));
    let all = lines.iter().map(|line| line.time).fold(0, u64::saturating_add);
    lines.retain(|line| {
        !line.function.ends_with("EventSynchronize") || line.time >= all / EVENT_SHARE
    });
    lines
}

impl<'a> SyncCalls<'a> {
    fn at(site: &'a Site, detail: &Detail, total: Total) -> Option<Self> {
        let function = &*site.stack.inner(FrameKind::Cuda)?.name;
        let reads_back = detail.direction() == Direction::DeviceToHost
            && (detail.host() == HostMemory::Pageable || !function.contains("Async"));
        let (count, time) = match site.activity {
            _ if detail.status != 0 => return None,
            Activity::Synchronize => (total.count, 0),
            Activity::Copy if reads_back => (total.count, 0),
            // The wait that follows an upload is counted. The upload only says what that is for.
            Activity::Copy if detail.direction() == Direction::HostToDevice => (0, 0),
            Activity::WaitingForGpu if function.ends_with("Query") => (total.count, total.duration),
            Activity::WaitingForGpu if !function.contains("Launch") => (0, total.duration),
            _ => return None,
        };
        let is_upload = (site.activity == Activity::Copy).then_some(!reads_back);
        Some(Self { function, count, time, is_upload })
    }
}

impl<'a> SyncLine<'a> {
    fn new(calls: Vec<(&'a Stack, SyncCalls<'a>)>, ownership: &Ownership) -> Self {
        let (function, count) = commonest_function(&calls);
        let hotspot =
            Hotspot::among(calls.iter().map(|(stack, calls)| (*stack, calls.count)), ownership);
        let time = calls.iter().map(|(_, calls)| calls.time).fold(0, u64::saturating_add);
        Self { hotspot, function, count, time, calls }
    }

    /// The stacks of the calls in [`Self::count`].
    pub fn counted_stacks(&self) -> impl Iterator<Item = &'a Stack> {
        let calls = self.calls.iter();
        let counted = calls.filter(|(_, calls)| calls.function == self.function && calls.count > 0);
        counted.map(|(stack, _)| *stack)
    }

    /// Whose code asks for most of its synchronisations.
    pub fn source(&self, ownership: &Ownership) -> SyncSource<'a> {
        self.busiest_stack().map_or(SyncSource::Caller, |stack| SyncSource::of(stack, ownership))
    }

    /// Whether those follow copies to the GPU, and none from it.
    pub fn is_upload(&self) -> bool {
        let busiest = self.busiest_stack();
        let here = self.calls.iter().filter(|(stack, _)| Some(stack.to_plain_line()) == busiest);
        here.filter_map(|(_, calls)| calls.is_upload).reduce(|all, next| all && next) == Some(true)
    }

    /// Only its Python frames.
    fn busiest_stack(&self) -> Option<&'a Stack> {
        let &(stack, _) = self.calls.iter().max_by_key(|(_, calls)| calls.count)?;
        Some(stack.to_plain_line())
    }
}

/// With its count. `.item()` copies and then synchronises, which is one wait and not two.
fn commonest_function<'a>(calls: &[(&Stack, SyncCalls<'a>)]) -> (&'a str, u64) {
    let mut counts = FxHashMap::<_, u64>::default();
    for (_, SyncCalls { function, count, .. }) in calls {
        let total = counts.entry(*function).or_default();
        *total = total.saturating_add(*count);
    }
    counts.into_iter().max_by_key(|&(function, count)| (count, function)).unwrap_or_default()
}
