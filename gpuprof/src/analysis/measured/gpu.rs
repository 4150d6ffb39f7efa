//! One GPU's measured operations, and the time between them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::sweep::sweep;
use crate::{
    analysis::{
        gpu_time::{GpuTime, Share, Work},
        names::Names,
        period::Period,
        prune,
        selection::SelectedKeys,
        series::{Accrual, Scope},
        tally::{Tally, Total},
        thread_states::{GapPart, Gaps, RecentThreadStates},
    },
    recording::{Detail, LONG_PAUSE, Operation, SUM_PERIOD, WithSite},
};

/// An operation starts within this time of its launch, unless something holds it up.
const LAUNCH_LATENCY: u64 = 50_000;

#[derive(Clone)]
struct PendingOperation {
    period: Period,
    queued_for: u64,
    work: Work,
}

/// One GPU's measured time.
#[derive(Clone, Default)]
pub struct MeasuredGpu {
    /// Each operation at its full length, whatever ran beside it.
    pub sums: FxHashMap<Work, Tally>,
    /// The time of operations that were reported too late to be put in their places.
    pub late: u64,
    /// The keys of the processes that have operations here.
    pub processes: BTreeSet<u32>,
    /// When its last operation ended.
    pub latest_end: u64,
    /// Operations after this may be missing.
    pub(super) known_until: Option<u64>,
    scope: Scope,
    gpu_time: GpuTime,
    starved_time: GpuTime,
    /// What was reported for a time that had been attributed already.
    late_time: GpuTime,
    pending: Vec<PendingOperation>,
    /// The thread that launched the latest operation.
    launching_thread: Option<u32>,
}

impl MeasuredGpu {
    pub(super) fn new(scope: Scope) -> Self {
        let [gpu_time, starved_time, late_time] = [scope; 3].map(GpuTime::new);
        Self { gpu_time, starved_time, late_time, scope, ..Self::default() }
    }

    /// All its time, which adds up to the length of the recording.
    pub fn gpu_time(&self) -> &GpuTime {
        &self.gpu_time
    }

    /// The part of its idle time in which it had no work for longer than [`LONG_PAUSE`].
    pub fn starved_time(&self) -> &GpuTime {
        &self.starved_time
    }

    pub(super) fn retain(&mut self, selected: &SelectedKeys) {
        self.gpu_time.replace(|share| selected.replacement(share));
        self.starved_time.replace(|share| selected.replacement(share));
        self.sums.retain(|work, _| selected.has_work(work));
    }

    /// The time before `settled` has been attributed already.
    pub(super) fn add(&mut self, WithSite { site, what }: &WithSite<Operation>, settled: u64) {
        let Detail { direction, host, bytes, .. } = what.detail;
        let detail = Detail { direction, host, ..Detail::default() };
        let work = Work { process: what.process, site: site.clone(), detail };
        let whole = Period { start: what.start, end: what.end() };
        let total = Total { count: 1, duration: what.duration, bytes: bytes.unwrap_or(0) };
        if let Some(inside) = total.within(self.scope.window, whole) {
            let tally = self.sums.entry(work.clone()).or_default();
            tally.total.add(inside);
            tally.series.add(self.scope, whole.into(), total.duration);
        }
        self.processes.insert(what.process);
        self.latest_end = self.latest_end.max(what.end());

        let (past, period) = whole.cut(settled);
        self.late_time.charge(Share::Work(work.clone()), past, past.length());
        if period.length() > 0 {
            self.pending.push(PendingOperation { period, queued_for: what.queued_for, work });
        }
    }

    /// Marks a period that has been counted as idle as not measured after all.
    pub(super) fn mark_unmeasured(&mut self, period: Period) {
        self.late_time.charge(Share::NotMeasured, period, period.length());
    }

    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Attributes the time in `window`.
    pub(super) fn settle(
        &mut self,
        window: Period,
        mut holes: Vec<Period>,
        states: &RecentThreadStates,
        names: &Names,
    ) {
        holes.extend(self.known_until.map(|start| Period { start, end: u64::MAX }));
        holes.sort_unstable();
        holes.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        self.pending.sort_by_key(|run| run.period.start);
        let swept = sweep(&Vec::from_iter(self.pending.iter().map(|run| run.period)), window);
        for (run, time) in self.pending.iter().zip(swept.times).filter(|(_, time)| *time > 0) {
            self.gpu_time.charge(Share::Work(run.work.clone()), run.period.clip(window), time);
        }

        let launching_thread_of = |run: &PendingOperation| {
            let known = Some(run.work.site.thread).filter(|&thread| thread != 0);
            known.or_else(|| names.main_thread(run.work.process))
        };
        self.launching_thread =
            self.pending.iter().rev().find_map(launching_thread_of).or(self.launching_thread);
        // The GPU is waiting for the thread that launches its next operation.
        let mut groups = BTreeMap::<(u32, u64, bool), Gaps>::new();
        for (gap, next) in swept.gaps {
            let next = next.map(|index| &self.pending[index]);
            let queued_from = next.filter(|run| run.queued_for > 0).and_then(|run| {
                let launched = run.period.start.saturating_sub(run.queued_for);
                (launched <= gap.start || run.queued_for > LAUNCH_LATENCY).then_some(launched)
            });
            let thread = next
                .and_then(launching_thread_of)
                .or(self.launching_thread)
                .or_else(|| names.leading_thread());
            let known = gap.outside(&holes[holes.partition_point(|hole| hole.end <= gap.start)..]);
            let known_time: u64 = known.iter().map(|part| part.length()).sum();
            self.gpu_time.charge(Share::NotMeasured, gap, gap.length() - known_time);
            for part in known {
                let (starved, queued) = part.cut(queued_from.unwrap_or(u64::MAX));
                if let Some(run) = next.filter(|_| queued.length() > 0) {
                    self.gpu_time.charge(Share::Queued(run.work.clone()), queued, queued.length());
                }
                for piece in by_sum_period(starved) {
                    let key = (
                        thread.unwrap_or(0),
                        piece.start / SUM_PERIOD,
                        starved.length() > LONG_PAUSE,
                    );
                    groups.entry(key).or_default().push(piece);
                }
            }
        }
        for ((thread, _, are_long), gaps) in groups {
            for GapPart { site, period, time } in states.explain(&gaps, thread, names) {
                let when = Accrual { period, measure: &|part| gaps.within(part) };
                if are_long {
                    self.starved_time.charge(Share::Idle(site.clone()), when, time);
                }
                self.gpu_time.charge(Share::Idle(site), when, time);
            }
        }
        self.pending.retain(|run| run.period.end > window.end);
    }

    /// What came late has been counted as idle time, or as that of other operations.
    pub(super) fn finish(&mut self) {
        let late_time = std::mem::take(&mut self.late_time);
        self.late = late_time.time_of(Share::is_busy);
        self.gpu_time.displace(Share::is_idle, late_time);
    }

    /// Returns whether it merged any stacks.
    pub(super) fn prune(&mut self) -> bool {
        let lightest = prune::take_lightest(
            &mut self.sums,
            |work| work.site.stack.depth(),
            |tally| tally.total.duration,
        );
        let has_merged = !lightest.is_empty();
        for (mut work, tally) in lightest {
            work.site.stack = prune::placeholder();
            self.sums.entry(work).or_default().absorb(tally);
        }
        self.starved_time.prune();
        self.gpu_time.prune() | has_merged
    }
}

/// Cuts a period where sums begin. Beyond some hours the pieces get longer, to bound their number.
fn by_sum_period(mut rest: Period) -> impl Iterator<Item = Period> {
    let step = SUM_PERIOD * (1 + rest.length() / SUM_PERIOD / 100_000);
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = rest.cut((rest.start / step + 1).saturating_mul(step));
        (piece.length() > 0).then_some(piece)
    })
}
