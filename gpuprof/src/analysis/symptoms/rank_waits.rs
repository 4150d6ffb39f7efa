//! When each rank waited for its GPU or for the others, and where it was last.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{
        collectives::is_in_collective,
        names::Names,
        period::Period,
        series::{Scope, Series},
    },
    recording::{Activity, Record, Site, Stack, Wait, WithSite},
};

const MAX_CACHED_STACKS: usize = 1 << 16;

/// What a main thread was last seen doing.
pub struct LatestState {
    pub site: Site,
    /// From when it has been seen doing nothing else.
    pub period: Period,
}

/// The lengths of the waits for other ranks that a thread has come out of.
#[derive(Default)]
pub struct CompletedWaits {
    /// The last is left out, since it may be the hang itself, ended by a timeout.
    pub longest_before_last: u64,
    last: u64,
}

#[derive(Default)]
pub struct RankWaits {
    /// This and the next two are by thread.
    pub waits: FxHashMap<u32, Series>,
    pub latest: FxHashMap<u32, LatestState>,
    pub completed: FxHashMap<u32, CompletedWaits>,
    /// By process: from the end of its first wait to the start of its last, and the same of its measured
    /// operations. Ranks that move in step have that in common, however they start and end.
    pub between_waits: FxHashMap<u32, Period>,
    pub between_operations: FxHashMap<u32, Period>,
    open: FxHashMap<u32, Wait>,
    /// Whether each stack is in a collective.
    in_collective: FxHashMap<Stack, bool>,
}

impl RankWaits {
    pub(super) fn add(&mut self, record: &Record, window: Period, names: &Names) {
        let (site, period, time) = match record {
            Record::Operation(WithSite { what, .. }) if names.has_ranks => {
                let period = Period { start: what.start, end: what.end() };
                return widen(&mut self.between_operations, what.process, period, window);
            }
            Record::Sum(sum) if sum.site.activity.is_state() => {
                (&sum.site, Period::of_sum(sum).0, sum.weighted_duration())
            }
            Record::Wait(wait @ Wait { site, start, end: Some(end) }) => {
                self.open.remove(&wait.site.thread);
                (site, Period { start: *start, end: *end }, end.saturating_sub(*start))
            }
            Record::Wait(wait) => return drop(self.open.insert(wait.site.thread, wait.clone())),
            _ => return,
        };
        if self.is_waiting(site, names) {
            let process = names.threads.get(&site.thread).map_or(0, |thread| thread.process);
            widen(&mut self.between_waits, process, period, window);
            let scope = Scope { window, keeps_slices: true };
            self.waits.entry(site.thread).or_default().add(scope, period.into(), time);
        }
        if site.activity == Activity::WaitingForRanks && period.end < window.end {
            let waits = self.completed.entry(site.thread).or_default();
            waits.longest_before_last = waits.longest_before_last.max(waits.last);
            waits.last = time;
        }
        if names.has_ranks
            && period.start < window.end
            && site.activity != Activity::WaitingForCpu
            && names.is_main_thread(site.thread)
        {
            self.update_latest(site, period);
        }
    }

    /// Waits that are still open end with the recording.
    pub(in crate::analysis) fn finish(&mut self, end: u64, window: Period, names: &Names) {
        for (_, wait) in std::mem::take(&mut self.open) {
            self.add(&Record::Wait(Wait { end: Some(end), ..wait }), window, names);
        }
    }

    fn is_waiting(&mut self, site: &Site, names: &Names) -> bool {
        match site.activity {
            Activity::WaitingForGpu | Activity::WaitingForRanks => true,
            activity
                if names.has_ranks && (activity.is_blocked() || activity == Activity::Traced) =>
            {
                if self.in_collective.len() > MAX_CACHED_STACKS {
                    self.in_collective.clear();
                }
                *self
                    .in_collective
                    .entry(site.stack.clone())
                    .or_insert_with(|| is_in_collective(site))
            }
            _ => false,
        }
    }

    fn update_latest(&mut self, site: &Site, period: Period) {
        let latest = self
            .latest
            .entry(site.thread)
            .or_insert_with(|| LatestState { site: site.clone(), period });
        if latest.site.activity == site.activity
            && latest.site.stack.to_plain_line() == site.stack.to_plain_line()
        {
            latest.period.end = latest.period.end.max(period.end);
        } else if period.end >= latest.period.end {
            *latest = LatestState { site: site.clone(), period };
        } else {
            latest.period.start = latest.period.start.max(period.end);
        }
    }
}

fn widen(spans: &mut FxHashMap<u32, Period>, process: u32, period: Period, window: Period) {
    let Period { start, end } = period.clip(window);
    if start < end {
        let span = spans.entry(process).or_insert(Period { start: end, end: start });
        *span = Period { start: span.start.min(end), end: span.end.max(start) };
    }
}
