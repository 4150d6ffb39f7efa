//! Attributes a process's busy time to the deepest frames that the evidence supports.
//!
//! | Evidence | Conclusion |
//! |---|---|
//! | What may have been running during a reading | Its time is their common caller's |
//! | A thread waited for a phase's work | The phase had at least that long |
//! | The other phases were short | The phase had at least the rest |
//! | The sizes of the copies | The kernels had at least the rest |

use std::cell::LazyCell;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{
    caller::CommonCaller,
    lag::{LAG, with_lag},
    phases::{self, Phase},
    queue::{Batch, QueuedWork},
};
use crate::{
    analysis::period::{Period, split},
    recording::{SECOND, SUM_PERIOD},
};

/// How long before an interval the time lies that its reading speaks of, on average.
const MEAN_LAG: u64 = LAG / 3;
/// Among thinned launches, a period is widened by these steps until it has this many stacks.
const MARGINS: [u64; 6] = [0, SECOND / 4, SECOND / 2, SECOND, 2 * SECOND, 4 * SECOND];
const ENOUGH_STACKS: u64 = 1000;
/// Copies that cannot have had one part in this many are ignored, and up to `MINOR_COPIES` their
/// time is set aside. Longer ones count as kernels do.
const NEGLIGIBLE_COPIES: u64 = 100;
const MINOR_COPIES: u64 = 4;
/// With more pairs of a batch and a sync, phases are not looked for.
const MAX_PAIRS: usize = 1 << 22;

/// The busy time of one interval.
pub struct Load {
    pub interval: Period,
    pub own: u64,
    /// With that of other processes.
    pub all: u64,
}

/// The `loads` must be in order. The parts of each add up to it.
pub fn attribute(work: &QueuedWork<'_>, loads: &[Load]) -> Vec<(Period, CommonCaller, u64)> {
    let Some(whole) = TotalLoad::of(loads) else { return Vec::new() };
    let (copies, kernels): (Vec<&Batch>, Vec<&Batch>) =
        work.batches.iter().partition(|batch| batch.limit.is_some());
    let limits = copies.iter().filter(|batch| batch.may_run_in(with_lag(whole.period)));
    let limit = limits.filter_map(|batch| batch.limit).fold(0, u64::saturating_add);
    let copy_share = limit as f64 / with_lag(whole.period).length().max(1) as f64
        * (whole.period.length() as f64 / whole.own.max(1) as f64);
    let are_copies_minor = copy_share < 1.0 / MINOR_COPIES as f64;
    let batches = if are_copies_minor { &kernels } else { &work.batches };
    let is_set_aside = are_copies_minor && copy_share > 1.0 / NEGLIGIBLE_COPIES as f64;
    let copy_share = if is_set_aside { copy_share } else { 0.0 };

    let phases = LazyCell::new(|| match batches.len().saturating_mul(work.syncs.len()) {
        ..MAX_PAIRS => phases::find(batches, &work.syncs, work.horizon),
        _ => Vec::new(),
    });
    let callers = loads.iter().map(|load| caller_during(batches, load.interval));
    let callers = Vec::from_iter(callers);
    let mut parts = Vec::new();
    let mut rest = loads;
    // One reading is too rough to compare with phases, so those with one caller are taken together.
    for run in callers.chunk_by(PartialEq::eq) {
        let loads = rest.split_off(..run.len()).unwrap_or_default();
        let Some(total) = TotalLoad::of(loads) else { continue };
        let caller = &run[0];
        let copying = (total.own as f64 * copy_share) as u64;
        let mut weights = match caller.is_common {
            true => by_phases(caller, &phases, total, copying, is_thinned(batches, total.period)),
            false => vec![(caller.clone(), total.own - copying)],
        };
        if copying > 0 {
            let copiers = running(&copies, with_lag(total.period)).map(|batch| &batch.caller);
            weights.extend(CommonCaller::of_all(copiers.chain([caller])).map(|all| (all, copying)));
        }
        for load in loads {
            let shares = split(load.own, weights.clone());
            parts.extend(shares.map(|(caller, time)| (load.interval, caller, time)));
        }
    }
    parts
}

/// Loads, added up.
#[derive(Clone, Copy)]
struct TotalLoad {
    period: Period,
    own: u64,
    all: u64,
}

impl TotalLoad {
    fn of(loads: &[Load]) -> Option<Self> {
        let period =
            Period { start: loads.first()?.interval.start, end: loads.last()?.interval.end };
        let own = loads.iter().map(|load| load.own).sum();
        Some(Self { period, own, all: loads.iter().map(|load| load.all).sum() })
    }
}

fn running<'a>(batches: &[&'a Batch], period: Period) -> impl Iterator<Item = &'a Batch> {
    batches.iter().copied().filter(move |batch| batch.may_run_in(period))
}

fn widened(period: Period, margin: u64) -> Period {
    Period { start: period.start.saturating_sub(margin), end: period.end.saturating_add(margin) }
}

/// Skipped launches are recorded a little later, so it looks a little further.
fn is_thinned(batches: &[&Batch], period: Period) -> bool {
    running(batches, widened(period, LAG + SUM_PERIOD)).any(|batch| batch.seen < batch.count)
}

/// The common caller of all that the reading at the end of `interval` may include.
fn caller_during(batches: &[&Batch], interval: Period) -> CommonCaller {
    let period = with_lag(interval);
    let launched_in =
        |period| running(batches, period).filter(|batch| !batch.is_from_before_attach());
    let mut candidates =
        Vec::from_iter(batches.iter().copied().filter(|batch| batch.may_show_in(interval)));
    // A rare line may be among the skipped launches, and have the longest kernel.
    if is_thinned(batches, period) {
        let has_enough = |&wider: &Period| {
            let seen = launched_in(wider).map(|batch| batch.seen);
            seen.fold(0, u64::saturating_add) >= ENOUGH_STACKS
        };
        let [periods @ .., widest] = MARGINS.map(|margin| widened(period, margin));
        candidates.extend(launched_in(periods.into_iter().find(has_enough).unwrap_or(widest)));
    }
    // NVML is lagging more than usual, so this is the last work that ran.
    if candidates.is_empty()
        && let Some(end) =
            launched_in(Period { start: 0, ..period }).map(|batch| batch.done_by).max()
    {
        candidates.extend(launched_in(with_lag(Period::instant(end.min(period.end)))));
    }
    CommonCaller::of_all(candidates.into_iter().map(|batch| &batch.caller)).unwrap_or_default()
}

/// The least and the most time that one caller's phases can have had.
#[derive(Default)]
struct Bounds {
    least: u64,
    most: u64,
}

/// Divides the `total`, less `copying`, among `caller` and what lies under it.
fn by_phases(
    caller: &CommonCaller,
    phases: &[Phase],
    total: TotalLoad,
    copying: u64,
    is_thinned: bool,
) -> Vec<(CommonCaller, u64)> {
    // These periods follow each other without overlap, so that no wait counts twice.
    let likely = total.period.since(MEAN_LAG);
    let possible = with_lag(total.period);
    let mut bounds = IndexMap::<&CommonCaller, Bounds, FxBuildHasher>::default();
    for phase in phases.iter().filter(|phase| phase.period.clip(possible).length() > 0) {
        let under = |outer: &CommonCaller, inner: &&CommonCaller| outer.contains(inner);
        let at_most = Some(&phase.at_most).filter(|inner| !is_thinned && under(caller, inner));
        let at_most = at_most.unwrap_or(caller);
        let waited_for = phase.usually.as_ref().filter(|inner| under(at_most, inner));
        let waited = phase.wait.clip(possible).length();
        bounds.entry(at_most).or_default().most += phase.period.clip(possible).length() - waited;
        let of_wait = bounds.entry(waited_for.unwrap_or(at_most)).or_default();
        of_wait.most += waited;
        of_wait.least += phase.wait.clip(likely).length();
    }

    // A wait also lasts through other processes' turns, and through copies.
    let own_share = total.own as f64 / total.all.max(1) as f64;
    for bound in bounds.values_mut() {
        bound.least = ((bound.least as f64 * own_share) as u64).saturating_sub(copying);
    }
    let busy = total.own - copying;
    let waits = Vec::from_iter(bounds.iter().map(|(&caller, bound)| (caller.clone(), bound.least)));
    let waited: u64 = bounds.values().map(|bound| bound.least).sum();
    if waited >= busy {
        return split(busy, waits).collect();
    }

    let mut weights = waits;
    let mut rest = busy - waited;
    // With thinning, a phase may have begun long before its first launch was seen.
    if !is_thinned {
        let room = bounds.iter().map(|(&caller, bound)| (caller, bound.most - bound.least));
        let room = Vec::from_iter(room);
        let idle = room.iter().map(|&(_, room)| room).sum::<u64>().saturating_sub(rest);
        rest -= fill(room, idle, &mut weights);
    }
    weights.push((caller.clone(), rest));
    weights
}

/// Gives each frame what it has had even if all the `idle` time lay in its own `room`. Returns the
/// sum of that.
fn fill(room: Vec<(&CommonCaller, u64)>, idle: u64, weights: &mut Vec<(CommonCaller, u64)>) -> u64 {
    let sure = room.iter().map(|&(_, room)| room).sum::<u64>().saturating_sub(idle);
    let Some(common) =
        CommonCaller::of_all(room.iter().map(|&(caller, _)| caller)).filter(|_| sure > 0)
    else {
        return 0;
    };
    let mut rest = Vec::from_iter(room.into_iter().filter(|&(caller, _)| *caller != common));
    let mut given = 0;
    while let Some(&(first, _)) = rest.first() {
        let is_in_branch = |(caller, _): &mut (&CommonCaller, u64)| first.with(caller) != common;
        given += fill(rest.extract_if(.., is_in_branch).collect(), idle, weights);
    }
    weights.push((common, sure - given));
    sure
}
