//! What gpuprof costs one thread, and the events that were skipped to keep that down.

use std::ops::Range;

use gpuprof_common::{
    events::Point,
    thinning::{STRATA, SWITCHES},
};

use super::{
    extrapolation::{Extrapolation, Reading},
    kind::{Class, Done, KEY_OF_SWITCHES, Kind, SEND, SampleToken},
    plan,
};
use crate::{
    capture::{
        bpf::{ProbeOverhead, SamplingSlot, SamplingTable},
        sink::RecordBuffer,
    },
    clock::Clock,
    cuda::Export,
    recording::{MILLISECOND, SECOND},
};

/// A thread may save up its budget for this long, so that a short burst is not thinned.
const SAVING_TIME: f64 = SECOND as f64 / 2.0;
/// Rates are averaged over about this long.
const MEMORY: f64 = SECOND as f64 / 2.0;
/// With no event of a kind for this long, the rest of its block may never come.
const ENDED: u64 = 50 * MILLISECOND;
/// The kernel's part of a sample, which is mostly the timer's interrupt.
const INTERRUPT: u64 = 2_000;
/// Rarer kinds are left whole. It is events a nanosecond.
const LEAST_RATE: f64 = 200.0 / SECOND as f64;
const MOST_KINDS: usize = 64;

#[derive(Default)]
pub struct ThreadOverhead {
    /// In nanoseconds.
    pub spent: u64,
    /// What `spent` was at the last review, and when that was.
    reviewed: (u64, u64),
    /// How far its spending has run ahead of the budget.
    debt: f64,
    /// Since the last review, and lately as a share of its time: the cost of samples.
    sampling: u64,
    sampling_share: f64,
    /// The most frequent first.
    kinds: Vec<Kind>,
    meter: Option<(SamplingSlot, Clock)>,
    extrapolation: Extrapolation,
}

impl ThreadOverhead {
    pub fn new(start: u64) -> Self {
        Self { reviewed: (0, start), ..Self::default() }
    }

    pub fn sampled(&mut self, point: &Point) {
        let cost = point.cost + SEND + INTERRUPT;
        (self.spent, self.sampling) = (self.spent + cost, self.sampling + cost);
    }

    /// Pays for an event that was sent.
    pub fn sent(
        &mut self,
        key: u64,
        class: Class,
        point: &Point,
        probe_overhead: ProbeOverhead,
    ) -> SampleToken {
        let known = self.kinds.iter().position(|kind| kind.key == key);
        let index = known.unwrap_or_else(|| {
            // Functions are few, but a driver's requests on all its files are not.
            let is_spare =
                |kind: &Kind| matches!(kind.class, Class::Ioctl) && kind.stratum.is_none();
            if self.kinds.len() >= MOST_KINDS
                && let Some(slowest) = self.kinds.iter().rposition(is_spare)
            {
                self.kinds.remove(slowest);
            }
            self.kinds.push(Kind::new(key, class, probe_overhead));
            self.kinds.len() - 1
        });
        let kind = &mut self.kinds[index];
        kind.price = class.price(probe_overhead);
        // Members are counted by the meter.
        let alone = u64::from(point.pick.ordinal == 0);
        // A program that lost its CPU midway cost no more for that.
        let sending = point.cost.min(MILLISECOND / 10) + kind.price.sending;
        (kind.seen, kind.sent, kind.has_open_pick) = (kind.seen + alone, kind.sent + 1, alone == 0);
        kind.sending += sending;
        self.spent += sending + alone * kind.price.base;
        SampleToken { key, pick: point.pick }
    }

    /// For a function that calls another, or is called by one: a skipped call hides that.
    pub fn never_thin(&mut self, key: u64) {
        self.kinds.iter_mut().filter(|kind| kind.key == key).for_each(|kind| kind.may_thin = false);
    }

    /// Records a call, and with it those that were skipped around it.
    pub fn book(
        &mut self,
        SampleToken { key, pick }: SampleToken,
        done: Done,
        sink: &mut RecordBuffer,
    ) {
        sink.add_call(done.site.clone(), done.detail, done.start, done.duration);
        let Some(kind) = self.kinds.iter_mut().find(|kind| kind.key == key) else { return };
        kind.has_open_pick = false;
        self.extrapolation.saw(kind.class, &done, 1);
        if pick.ordinal == 0 {
            if kind.booked == 0 && done.is_typical() {
                kind.stand_in = Some(done);
            }
            return;
        }
        let time = done.start;
        let before = pick.ordinal - 1;
        book_up_to(
            kind,
            before.saturating_sub(pick.earlier.into()),
            None,
            &mut self.extrapolation,
            sink,
        );
        kind.stand_in = Some(done);
        book_up_to(kind, before, Some(time), &mut self.extrapolation, sink);
        kind.booked = kind.booked.max(pick.ordinal);
    }

    /// The function of a stratum, and whether the last of its calls to be sent was a wait.
    pub fn function_of(&self, stratum: u32) -> Option<(Export, bool)> {
        let kind = self.kinds.iter().find(|kind| kind.stratum == Some(stratum as usize))?;
        let Class::Call(export) = kind.class else { return None };
        Some((export, kind.stand_in.as_ref().is_some_and(|it| it.was_wait)))
    }

    /// How many skipped switches a sent one stands for.
    pub fn switches_stood_for(&self, point: &Point) -> u64 {
        let kind = self.kinds.iter().find(|kind| kind.key == KEY_OF_SWITCHES);
        kind.filter(|_| point.pick.ordinal != 0).map_or(0, |kind| u64::from(kind.block.max(2)) - 1)
    }

    /// Whether any of its events may be skipped.
    pub fn is_thinned(&self) -> bool {
        self.meter.is_some()
    }

    /// When the thread left the CPU, if that was skipped and it is not back.
    pub fn away_since(&self) -> Option<u64> {
        let (meter, clock) = self.meter.as_ref()?;
        meter.off_since().map(|time| clock.at_monotonic(time))
    }

    /// Pays for the events that were skipped, and books those of kinds that have ceased by `now`.
    pub fn read_meter(&mut self, now: u64, sink: &mut RecordBuffer) {
        let Some((meter, clock)) = &self.meter else { return };
        for kind in &mut self.kinds {
            let Some((members, last)) = kind.stratum.map(|it| meter.members(it)) else { continue };
            let new = members - std::mem::replace(&mut kind.charged, members);
            kind.seen += new;
            self.spent += new * kind.price.base;
            let last = clock.at_monotonic(last);
            if last.saturating_add(ENDED) < now && !kind.has_open_pick {
                book_up_to(kind, members, Some(last), &mut self.extrapolation, sink);
            }
        }
    }

    /// Records all that has been skipped.
    pub fn flush(&mut self, sink: &mut RecordBuffer) {
        self.kinds.iter_mut().for_each(|kind| kind.has_open_pick = false);
        self.read_meter(u64::MAX, sink);
    }

    pub fn is_between_windows(&self) -> bool {
        self.extrapolation.is_between_windows()
    }

    pub fn extrapolate(&mut self, time: u64, on_cpu: u64, sink: &mut RecordBuffer) {
        self.extrapolation.advance(time, on_cpu, sink);
    }

    /// `on_cpu` is the thread's CPU time, or `None` if no gap is to follow.
    pub fn open_window(&mut self, on_cpu: Option<u64>, sink: &mut RecordBuffer) {
        self.read_meter(0, sink);
        match on_cpu {
            Some(on_cpu) => self.extrapolation.open(Reading { on_cpu, spent: self.spent }),
            None => self.extrapolation = Extrapolation::default(),
        }
    }

    /// Returns what the traps of launches cost in the window.
    pub fn close_window(&mut self, on_cpu: u64, sink: &mut RecordBuffer) -> u64 {
        self.read_meter(0, sink);
        let mut trap = 0;
        for kind in self.kinds.iter_mut().filter(|kind| kind.class.is_windowed()) {
            book_up_to(kind, kind.charged, None, &mut self.extrapolation, sink);
            trap = trap.max(kind.price.base);
        }
        trap * self.extrapolation.close(Reading { on_cpu, spent: self.spent })
    }

    /// The share of its time that the traps of kernel launches have lately taken.
    pub fn launch_traps(&self) -> f64 {
        let launches = self.kinds.iter().filter(|kind| kind.class.is_windowed());
        launches.map(|kind| kind.rate * kind.price.base as f64).sum()
    }

    /// Brings its rates up to `now`, and thins its events as far as `budget` needs.
    pub fn review(&mut self, now: u64, budget: f64, claim: Claim<'_>, sink: &mut RecordBuffer) {
        self.read_meter(now, sink);
        let (spent, since) = std::mem::replace(&mut self.reviewed, (self.spent, now));
        if spent == self.spent && self.debt == 0.0 && self.meter.is_none() {
            return self.kinds.iter_mut().for_each(|kind| kind.rate = 0.0);
        }
        let elapsed = now.saturating_sub(since).max(MILLISECOND);
        let is_new = self.kinds.iter().all(|kind| kind.block == 1);
        let weight = if is_new { 1.0 } else { (elapsed as f64 / MEMORY).min(1.0) };
        self.kinds.iter_mut().for_each(|kind| kind.review(elapsed, weight));
        self.kinds.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        let sampling = std::mem::take(&mut self.sampling) as f64 / elapsed as f64;
        self.sampling_share += weight * (sampling - self.sampling_share);

        let limit = budget * SAVING_TIME;
        let debt = self.debt + (self.spent - spent) as f64 - budget * elapsed as f64;
        self.debt = debt.clamp(0.0, limit);
        if debt > limit || !is_new {
            self.meter =
                self.meter.take().or_else(|| Some((claim.meters.claim(claim.tid)?, claim.clock)));
            self.thin(budget, claim);
        }
    }

    fn thin(&mut self, budget: f64, Claim { spares_calls, gil, has_engine, .. }: Claim<'_>) {
        let Some((meter, _)) = &self.meter else { return };
        // It may start a backward pass, whose line is known only from the sleep that follows.
        let uses_cuda = self.kinds.iter().any(|kind| matches!(kind.class, Class::Call(_)));
        let switches = self.kinds.iter().filter(|kind| matches!(kind.class, Class::Switch));
        // Until the process has made such a pass, only what is cheap is spent on a first one.
        let is_cheap = switches.map(|kind| kind.rate * kind.sending_each).sum::<f64>() <= budget;
        meter.send_hand_overs(
            gil.filter(|_| uses_cuda && (has_engine || is_cheap)).unwrap_or(&(0..0)),
        );
        let mut free = self.kinds.iter().filter_map(|it| it.stratum).max().unwrap_or(SWITCHES) + 1;
        let demand = |kind: &Kind| kind.rate * kind.sending_each;
        let may_thin = |kind: &Kind| match kind.class {
            _ if kind.rate < LEAST_RATE && kind.block == 1 => false,
            Class::Switch => true,
            Class::Call(_) if spares_calls => false,
            _ => {
                kind.may_thin
                    && kind.stand_in.is_some()
                    && (kind.stratum.is_some() || free < STRATA)
            }
        };
        let (thinned, whole): (Vec<_>, Vec<_>) = self.kinds.iter_mut().partition(|it| may_thin(it));
        let all = thinned.iter().chain(&whole);
        let fixed = all.map(|kind| kind.rate * kind.price.base as f64).sum::<f64>()
            + whole.iter().map(|kind| demand(kind)).sum::<f64>();
        let demands = Vec::from_iter(thinned.iter().map(|kind| demand(kind)));
        let blocks = plan::blocks(budget, fixed + self.sampling_share, &demands);

        let planned = thinned.into_iter().zip(blocks).chain(whole.into_iter().map(|it| (it, 1)));
        for (kind, block) in planned {
            if block > 1 && kind.stratum.is_none() {
                kind.stratum = match kind.class {
                    Class::Switch => Some(SWITCHES),
                    _ => (free < STRATA).then(|| assign(meter, kind, &mut free)),
                };
            }
            if let Some(stratum) = kind.stratum {
                meter.set_block(stratum, block);
                kind.block = block;
            }
        }
    }
}

/// What it takes to give a thread a meter.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub meters: &'a SamplingTable,
    pub tid: u32,
    pub clock: Clock,
    /// Whether every driver call must be sent, whatever that costs.
    pub spares_calls: bool,
    /// Where the futexes of its process's GIL lie.
    pub gil: Option<&'a Range<u64>>,
    /// Whether its process has a thread that may run backward passes.
    pub has_engine: bool,
}

fn assign(meter: &SamplingSlot, kind: &Kind, free: &mut usize) -> usize {
    meter.assign(
        *free,
        kind.key,
        kind.class.size_argument().unwrap_or(0),
        kind.class.is_windowed(),
    );
    *free += 1;
    *free - 1
}

/// Puts a stratum's members up to this one under its stand-in, at `time` or else at the stand-in's.
fn book_up_to(
    kind: &mut Kind,
    member: u64,
    time: Option<u64>,
    extrapolation: &mut Extrapolation,
    sink: &mut RecordBuffer,
) {
    let count = member.saturating_sub(kind.booked);
    kind.booked += count;
    let Some(done) = kind.stand_in.as_ref().filter(|_| count > 0) else { return };
    let time = time.unwrap_or(done.start);
    sink.add_estimate(done.site.clone(), done.detail, time, count, count * done.duration);
    sink.cost.skipped_calls += count;
    extrapolation.saw(kind.class, done, count);
}
