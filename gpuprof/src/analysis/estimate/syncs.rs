//! Syncs: the calls that return only once the work queued before them has run.
//!
//! A sum of calls has their context and stream, but the times of only its first and last. A long
//! wait has its own times, and no stream. They are joined by thread and stack.

use rustc_hash::FxHashMap;

use crate::{
    analysis::period::Period,
    probes::{LIBCUDA, Scope},
    recording::{
        Activity, Detail, Direction, FrameKind, HostMemory, LONG_WAIT, SUM_PERIOD, Site, Stack, Sum,
    },
};

const MAX_WAITS_IN_A_SUM: usize = (SUM_PERIOD / LONG_WAIT) as usize;

/// The work that a call waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SyncTarget {
    pub context: u32,
    /// `None` for all of the context's.
    pub stream: Option<u32>,
    /// Whether it may instead have waited for room in a full queue.
    pub may_be_backpressure: bool,
}

impl SyncTarget {
    /// A wait for an event has none, since the recording does not say which work the event follows.
    fn of(function: &str, activity: Activity, detail: &Detail) -> Option<Self> {
        let context = detail.context;
        let stream = (detail.stream != 0).then_some(detail.stream);
        let is_download = detail.direction() == Direction::DeviceToHost;
        let may_be_backpressure = match activity {
            Activity::Synchronize => match LIBCUDA.export(function)?.function.scope()? {
                Scope::Context => {
                    return Some(Self { context, stream: None, may_be_backpressure: false });
                }
                Scope::Stream => false,
                Scope::Event => return None,
            },
            _ if !function.ends_with("Async") => {
                (is_download || detail.direction() == Direction::HostToDevice).then_some(false)?
            }
            _ if is_download && detail.host() != HostMemory::Pinned => {
                detail.host() == HostMemory::Unknown
            }
            _ => return None,
        };
        Some(Self { context, stream: Some(stream?), may_be_backpressure })
    }
}

pub struct SyncPoint {
    pub period: Period,
    pub target: SyncTarget,
    /// The stack of a long wait, during which the GPU was surely busy. A short one has only a
    /// rough end.
    pub long_wait: Option<Stack>,
}

struct SyncCalls {
    first: u64,
    last: u64,
    target: Option<SyncTarget>,
    /// How long each took on average, unless their times are estimates.
    mean: Option<u64>,
}

/// The calls and waits since the last checkpoint, by thread and stack.
#[derive(Default)]
pub struct SyncMatcher(FxHashMap<(u32, Stack), (Vec<SyncCalls>, Vec<Period>)>);

impl SyncMatcher {
    pub fn add_calls(&mut self, sum: &Sum) {
        let function = sum.site.stack.inner(FrameKind::Cuda);
        let target = function
            .and_then(|function| SyncTarget::of(&function.name, sum.site.activity, &sum.detail));
        // Where returns cannot be seen, calls seem to take no time.
        let is_timed = sum.weight == 1.0 && sum.duration > 0;
        let mean = is_timed.then(|| sum.duration / sum.count.max(1));
        self.at(&sum.site).0.push(SyncCalls { first: sum.first, last: sum.last, target, mean });
    }

    pub fn add_wait(&mut self, site: &Site, period: Period) {
        self.at(site).1.push(period);
    }

    fn at(&mut self, site: &Site) -> &mut (Vec<SyncCalls>, Vec<Period>) {
        self.0.entry((site.thread, site.stack.clone())).or_default()
    }

    /// Empties it. The syncs come in the order of their ends.
    pub fn take(&mut self) -> Vec<SyncPoint> {
        let mut syncs = Vec::new();
        for ((_, stack), (calls, mut waits)) in self.0.drain() {
            waits.sort_unstable();
            let mut targets = vec![None; waits.len()];
            for call in &calls {
                let from = waits.partition_point(|wait| wait.start < call.first);
                let to = waits.partition_point(|wait| wait.start <= call.last).max(from);
                // One line may wait for several streams, and which wait was for which is not known.
                for target in targets[from..to].iter_mut().take(MAX_WAITS_IN_A_SUM) {
                    let agrees = target.is_none_or(|other| other == call.target);
                    *target = Some(call.target.filter(|_| agrees));
                }
                syncs.extend(call.short_syncs(&waits[from..to]));
            }
            syncs.extend(waits.into_iter().zip(targets).filter_map(|(period, target)| {
                Some(SyncPoint { period, target: target??, long_wait: Some(stack.clone()) })
            }));
        }
        syncs.sort_by_key(|sync| (sync.period.end, sync.period.start));
        syncs
    }
}

impl SyncCalls {
    /// The first and the last, unless they are among its long `waits`.
    fn short_syncs(&self, waits: &[Period]) -> impl Iterator<Item = SyncPoint> {
        let starts = [(self.first, waits.first()), (self.last, waits.last())];
        let starts = starts.into_iter().take(if self.first == self.last { 1 } else { 2 });
        let short = starts.filter(|(start, wait)| wait.is_none_or(|wait| wait.start != *start));
        short.filter_map(|(start, _)| {
            let period = Period { start, end: start.saturating_add(self.mean?.min(LONG_WAIT)) };
            let target = self.target.filter(|target| !target.may_be_backpressure)?;
            Some(SyncPoint { period, target, long_wait: None })
        })
    }
}
