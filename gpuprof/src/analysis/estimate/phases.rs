//! Cuts a process's time on a GPU at its drains, and finds whose work each phase can have run.
//!
//! A sum gives the times of only its first and last calls. So where a loop is shorter than a sum's
//! period, all of its lines seem to be in most phases. But each phase that lies across the edge of
//! a period is known in full, and each first and last call is known. Together, those show which
//! lines come before a wait at one place.

use rustc_hash::FxHashMap;

use super::{caller::Caller, queue::Batch, syncs::Drain};
use crate::{analysis::period::Period, recording::Stack};

/// What comes before a wait is learnt from at least this many phases' worth of launches.
const LEAST_PHASES: f64 = 4.0;

pub struct Phase {
    /// The time in which its work may have been running.
    pub period: Period,
    /// The end of that, in which a thread waited for it. It may be empty.
    pub wait: Period,
    /// Of all that may have been running, unless launches were thinned.
    pub at_most: Caller,
    /// Of all that has lately been seen before waits at the same place, and before this one.
    pub usually: Option<Caller>,
}

/// What has been seen before the waits at one place.
#[derive(Default)]
struct Examples {
    caller: Option<Caller>,
    /// A thinned phase counts by the share of its launches that were seen.
    phases: f64,
    has_whole_phase: bool,
}

/// `batches` must be in the order of their first calls, and `drains` in that of their ends.
pub fn find(batches: &[&Batch], drains: &[&Drain], horizon: u64) -> Vec<Phase> {
    let mut examples = FxHashMap::<&Stack, Examples>::default();
    let mut phases = Vec::new();
    let mut coming = batches.iter().copied().peekable();
    let mut running = Vec::<&Batch>::new();
    let mut previous = Period::instant(horizon);
    let ends = drains.iter().map(|drain| (drain.period, drain.long_wait.as_ref()));
    for (drain, place) in ends.chain([(Period::instant(u64::MAX), None)]) {
        let opening = std::mem::replace(&mut previous, drain);
        running.extend(std::iter::from_fn(|| coming.next_if(|batch| batch.first < drain.end)));
        running.retain(|batch| batch.done_by > opening.end);
        let Some(at_most) = Caller::of_all(running.iter().map(|batch| &batch.caller)) else {
            continue;
        };
        let done_by = running.iter().fold(0, |latest, batch| batch.done_by.max(latest));
        let period =
            Period { start: running[0].first.max(opening.end), end: done_by.min(drain.end) };
        let wait = period.cut(if place.is_some() { drain.start } else { period.end }).1;

        let is_surely_inside =
            |batch: &&&Batch| batch.first >= opening.start || batch.last < drain.end;
        let inside = Vec::from_iter(running.iter().filter(is_surely_inside));
        let seen = Caller::of_all(inside.iter().map(|batch| &batch.caller));
        if let Some(place) = place {
            // The first time through, a program also sets itself up.
            let add = |examples: &mut Examples| examples.add(seen.as_ref(), &running, inside.len());
            examples.entry(place).and_modify(add).or_default();
        }
        phases.push((Phase { period, wait, at_most, usually: None }, place, seen));
    }

    let complete = |(phase, place, seen): (Phase, Option<&Stack>, Option<Caller>)| {
        let learnt = place.and_then(|place| examples[place].conclusion());
        let usually = learnt.and_then(|learnt| Caller::of_all(seen.iter().chain([learnt])));
        Phase { usually, ..phase }
    };
    phases.into_iter().map(complete).collect()
}

impl Examples {
    /// `seen` is the caller of `inside` of the `running` batches.
    fn add(&mut self, seen: Option<&Caller>, running: &[&Batch], inside: usize) {
        self.caller = Caller::of_all(self.caller.iter().chain(seen));
        self.has_whole_phase |= inside == running.len();
        let sum = |of: fn(&Batch) -> u64| running.iter().map(|batch| of(batch) as f64).sum::<f64>();
        self.phases += sum(|batch| batch.seen) / sum(|batch| batch.count).max(1.0);
    }

    fn conclusion(&self) -> Option<&Caller> {
        self.caller.as_ref().filter(|_| self.has_whole_phase && self.phases >= LEAST_PHASES)
    }
}
