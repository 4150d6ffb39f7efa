//! Cuts a process's time on a GPU at its syncs, and finds whose work each phase can have run.
//!
//! A sum gives the times of only its first and last calls. So where a loop is shorter than a sum's
//! period, all of its lines seem to be in most phases. But each phase that lies across the edge of
//! a period is known in full, and each first and last call is known. Together, those show which
//! lines come before a wait at one place.

use rustc_hash::FxHashMap;

use super::{caller::CommonCaller, queue::Batch, syncs::SyncPoint};
use crate::{analysis::period::Period, recording::Stack};

/// What comes before a wait is learnt from at least this many phases' worth of launches.
const LEAST_PHASES: f64 = 4.0;

pub struct Phase {
    /// The time in which its work may have been running.
    pub period: Period,
    /// The end of that, in which a thread waited for it. It may be empty.
    pub wait: Period,
    /// Of all that may have been running, unless launches were thinned.
    pub at_most: CommonCaller,
    /// Of all that has lately been seen before waits at the same place, and before this one.
    pub usually: Option<CommonCaller>,
}

/// What has been seen before the waits at one place.
#[derive(Default)]
struct Observations {
    caller: Option<CommonCaller>,
    /// A thinned phase counts by the share of its launches that were seen.
    phases: f64,
    has_whole_phase: bool,
}

/// `batches` must be in the order of their first calls, and `syncs` in that of their ends.
pub fn find(batches: &[&Batch], syncs: &[&SyncPoint], horizon: u64) -> Vec<Phase> {
    let mut observations = FxHashMap::<&Stack, Observations>::default();
    let mut phases = Vec::new();
    let mut coming = batches.iter().copied().peekable();
    let mut running = Vec::<&Batch>::new();
    let mut previous = Period::instant(horizon);
    let ends = syncs.iter().map(|sync| (sync.period, sync.long_wait.as_ref()));
    for (sync, place) in ends.chain([(Period::instant(u64::MAX), None)]) {
        let opening = std::mem::replace(&mut previous, sync);
        running.extend(std::iter::from_fn(|| coming.next_if(|batch| batch.first < sync.end)));
        running.retain(|batch| batch.done_by > opening.end);
        let Some(at_most) = CommonCaller::of_all(running.iter().map(|batch| &batch.caller)) else {
            continue;
        };
        let done_by = running.iter().fold(0, |latest, batch| batch.done_by.max(latest));
        let period =
            Period { start: running[0].first.max(opening.end), end: done_by.min(sync.end) };
        let wait = period.cut(if place.is_some() { sync.start } else { period.end }).1;

        let is_surely_inside =
            |batch: &&&Batch| batch.first >= opening.start || batch.last < sync.end;
        let inside = Vec::from_iter(running.iter().filter(is_surely_inside));
        let seen = CommonCaller::of_all(inside.iter().map(|batch| &batch.caller));
        if let Some(place) = place {
            // The first time through, a program also sets itself up.
            let add = |observations: &mut Observations| {
                observations.add(seen.as_ref(), &running, inside.len())
            };
            observations.entry(place).and_modify(add).or_default();
        }
        phases.push((Phase { period, wait, at_most, usually: None }, place, seen));
    }

    let complete = |(phase, place, seen): (Phase, Option<&Stack>, Option<CommonCaller>)| {
        let learnt = place.and_then(|place| observations[place].conclusion());
        let usually = learnt.and_then(|learnt| CommonCaller::of_all(seen.iter().chain([learnt])));
        Phase { usually, ..phase }
    };
    phases.into_iter().map(complete).collect()
}

impl Observations {
    /// `seen` is the caller of `inside` of the `running` batches.
    fn add(&mut self, seen: Option<&CommonCaller>, running: &[&Batch], inside: usize) {
        self.caller = CommonCaller::of_all(self.caller.iter().chain(seen));
        self.has_whole_phase |= inside == running.len();
        let sum = |of: fn(&Batch) -> u64| running.iter().map(|batch| of(batch) as f64).sum::<f64>();
        self.phases += sum(|batch| batch.seen) / sum(|batch| batch.count).max(1.0);
    }

    fn conclusion(&self) -> Option<&CommonCaller> {
        self.caller.as_ref().filter(|_| self.has_whole_phase && self.phases >= LEAST_PHASES)
    }
}
