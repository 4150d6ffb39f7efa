//! One thread's budget: how often each kind of its events comes, and which to thin.

use gpuprof_common::thinning::{MAX_GROUPS, SWITCH_GROUP};

use super::{
    event_kind::{Class, EventCost, EventKind, KEY_OF_SWITCHES, is_typical},
    extrapolation::{Extrapolation, Reading},
    plan,
};
use crate::{
    capture::{sink::RecordBuffer, threads::CompletedCall},
    probes::Export,
    recording::{MILLISECOND, SECOND},
};

/// A thread may run ahead of its budget by this long's worth, so that a short burst is not thinned.
const BURST_TIME: f64 = SECOND as f64 / 2.0;
/// Rates are averaged over about this long.
const AVERAGING_TIME: f64 = SECOND as f64 / 2.0;
/// With no event of a kind for this long, the rest of its block may never come.
const CEASED: u64 = 50 * MILLISECOND;
/// Rarer kinds are left whole. It is events a nanosecond.
const LEAST_RATE: f64 = 200.0 / SECOND as f64;
const MOST_KINDS: usize = 64;

/// What must not be thinned in a thread.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// Whether every driver call must be sent, whatever that costs.
    pub needs_all_calls: bool,
    /// Whether its process has a thread that may run backward passes.
    pub has_autograd_thread: bool,
}

/// What to thin in one thread.
pub struct ThinningPlan {
    /// Whether to send every switch at a lock other than the GIL.
    pub sends_hand_overs: bool,
    pub rates: Vec<SamplingRate>,
}

/// One event in each `block` of this kind is to be sent.
pub struct SamplingRate {
    pub group: usize,
    pub block: u32,
    /// The kind's key and class, if the group has just been given to it.
    pub new_kind: Option<(u64, Class)>,
}

#[derive(Default)]
pub struct ThreadBudget {
    /// What the thread had cost at the last review, and when that was.
    reviewed: (u64, u64),
    /// How far its cost has run ahead of the budget.
    excess: f64,
    /// Since the last review, and lately as a share of its time: the cost of samples.
    sampling: u64,
    sampling_share: f64,
    /// The most frequent first.
    kinds: Vec<EventKind>,
    pub extrapolation: Extrapolation,
}

impl ThreadBudget {
    pub fn new(start: u64) -> Self {
        Self { reviewed: (0, start), ..Self::default() }
    }

    pub fn sampled(&mut self, cost: u64) {
        self.sampling += cost;
    }

    /// Counts an event that was sent.
    pub fn sent(&mut self, key: u64, class: Class, charge: EventCost) {
        let known = self.kinds.iter().position(|kind| kind.key == key);
        let index = known.unwrap_or_else(|| {
            // Functions are few, but a driver's requests on all its files are not.
            let is_spare =
                |kind: &EventKind| matches!(kind.class, Class::Ioctl) && kind.group.is_none();
            if self.kinds.len() >= MOST_KINDS
                && let Some(slowest) = self.kinds.iter().rposition(is_spare)
            {
                self.kinds.remove(slowest);
            }
            self.kinds.push(EventKind::new(key, class, charge.price));
            self.kinds.len() - 1
        });
        let kind = &mut self.kinds[index];
        kind.price = charge.price;
        kind.seen += u64::from(charge.is_alone);
        kind.sent += 1;
        kind.sending += charge.sending;
        kind.has_open_sample = !charge.is_alone;
    }

    /// For a function that calls another, or is called by one: a skipped call hides that.
    pub fn never_thin(&mut self, key: u64) {
        self.kinds.iter_mut().filter(|kind| kind.key == key).for_each(|kind| kind.may_thin = false);
    }

    /// Records the calls that were skipped before this one, and lets it stand for those after it.
    pub fn completed(&mut self, call: &CompletedCall, sink: &mut RecordBuffer) {
        let block_position = call.token.block_position;
        let Some(kind) = self.kinds.iter_mut().find(|kind| kind.key == call.token.key) else {
            return;
        };
        kind.has_open_sample = false;
        self.extrapolation.saw(kind.class, call, 1);
        if block_position.ordinal == 0 {
            if kind.recorded == 0 && is_typical(call) {
                kind.stand_in = Some(call.clone());
            }
            return;
        }
        let before = block_position.ordinal - 1;
        let last_block_end = before.saturating_sub(block_position.earlier.into());
        record_up_to(kind, last_block_end, None, &mut self.extrapolation, sink);
        kind.stand_in = Some(call.clone());
        record_up_to(kind, before, Some(call.start), &mut self.extrapolation, sink);
        kind.recorded = kind.recorded.max(block_position.ordinal);
    }

    /// The function of a group, and whether the last of its calls to be sent was a wait.
    pub fn function_of(&self, group: u32) -> Option<(Export, bool)> {
        let kind = self.kinds.iter().find(|kind| kind.group == Some(group as usize))?;
        let Class::Call(export) = kind.class else { return None };
        Some((export, kind.stand_in.as_ref().is_some_and(|call| call.was_wait)))
    }

    /// How many skipped switches one that was sent from a block stands for.
    pub fn skipped_per_switch(&self) -> u64 {
        let kind = self.kinds.iter().find(|kind| kind.key == KEY_OF_SWITCHES);
        kind.map_or(0, |kind| u64::from(kind.block.max(2)) - 1)
    }

    /// Counts the events in blocks, and records those of kinds that have ceased by `now`. Returns what
    /// the new ones cost.
    ///
    /// `event_count` gives how many a group has had, and when the last was.
    pub fn count_skipped(
        &mut self,
        now: u64,
        event_count: impl Fn(usize) -> (u64, u64),
        sink: &mut RecordBuffer,
    ) -> u64 {
        let mut cost = 0;
        for kind in &mut self.kinds {
            let Some((event_count, last)) = kind.group.map(&event_count) else { continue };
            let new = event_count - std::mem::replace(&mut kind.charged, event_count);
            kind.seen += new;
            cost += new * kind.price.base;
            if last.saturating_add(CEASED) < now && !kind.has_open_sample {
                record_up_to(kind, event_count, Some(last), &mut self.extrapolation, sink);
            }
        }
        cost
    }

    /// No call that is open will complete.
    pub fn abandon_open_calls(&mut self) {
        self.kinds.iter_mut().for_each(|kind| kind.has_open_sample = false);
    }

    /// Returns what the traps of launches cost in the window.
    pub fn close_window(&mut self, reading: Reading, sink: &mut RecordBuffer) -> u64 {
        let mut trap = 0;
        for kind in self.kinds.iter_mut().filter(|kind| kind.class.is_windowed()) {
            record_up_to(kind, kind.charged, None, &mut self.extrapolation, sink);
            trap = trap.max(kind.price.base);
        }
        trap * self.extrapolation.close(reading)
    }

    /// The share of its time that the traps of kernel launches have lately taken.
    pub fn launch_traps(&self) -> f64 {
        let launches = self.kinds.iter().filter(|kind| kind.class.is_windowed());
        launches.map(|kind| kind.rate * kind.price.base as f64).sum()
    }

    /// Brings its rates up to `now`, by when it has cost `spent`. Returns whether it needs a plan.
    pub fn review(&mut self, now: u64, spent: u64, limit: f64, has_slot: bool) -> bool {
        let (spent_before, since) = std::mem::replace(&mut self.reviewed, (spent, now));
        if spent_before == spent && self.excess == 0.0 && !has_slot {
            self.kinds.iter_mut().for_each(|kind| kind.rate = 0.0);
            return false;
        }
        let elapsed = now.saturating_sub(since).max(MILLISECOND);
        let is_whole = self.kinds.iter().all(|kind| kind.block == 1);
        let weight = if is_whole { 1.0 } else { (elapsed as f64 / AVERAGING_TIME).min(1.0) };
        self.kinds.iter_mut().for_each(|kind| kind.review(elapsed, weight));
        self.kinds.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        let sampling = std::mem::take(&mut self.sampling) as f64 / elapsed as f64;
        self.sampling_share += weight * (sampling - self.sampling_share);

        let allowed = limit * BURST_TIME;
        let excess = self.excess + (spent - spent_before) as f64 - limit * elapsed as f64;
        self.excess = excess.clamp(0.0, allowed);
        excess > allowed || !is_whole
    }

    /// What to thin, for the thread to cost no more than `limit` of its time.
    pub fn plan(&mut self, limit: f64, policy: Policy) -> ThinningPlan {
        let demand = |kind: &EventKind| kind.rate * kind.sending_each;
        // It may start a backward pass, whose line is known only from the sleep that follows.
        let uses_cuda = self.kinds.iter().any(|kind| matches!(kind.class, Class::Call(_)));
        let switches = self.kinds.iter().filter(|kind| matches!(kind.class, Class::Switch));
        // Until the process has made such a pass, only what is cheap is spent on a first one.
        let is_cheap = switches.map(demand).sum::<f64>() <= limit;
        let sends_hand_overs = uses_cuda && (policy.has_autograd_thread || is_cheap);

        let last_used = self.kinds.iter().filter_map(|kind| kind.group).max();
        let mut free = last_used.unwrap_or(SWITCH_GROUP) + 1..MAX_GROUPS;
        let may_thin = |kind: &&mut EventKind| match kind.class {
            _ if kind.rate < LEAST_RATE && kind.block == 1 => false,
            Class::Switch => true,
            Class::Call(_) if policy.needs_all_calls => false,
            _ => {
                kind.may_thin
                    && kind.stand_in.is_some()
                    && (kind.group.is_some() || !free.is_empty())
            }
        };
        let (thinned, whole): (Vec<_>, Vec<_>) = self.kinds.iter_mut().partition(may_thin);
        let all = thinned.iter().chain(&whole);
        let fixed = all.map(|kind| kind.rate * kind.price.base as f64).sum::<f64>()
            + whole.iter().map(|kind| demand(kind)).sum::<f64>();
        let demands = Vec::from_iter(thinned.iter().map(|kind| demand(kind)));
        let blocks = plan::blocks(limit, fixed + self.sampling_share, &demands);

        let whole = whole.into_iter().map(|kind| (kind, 1));
        let rates = thinned.into_iter().zip(blocks).chain(whole).filter_map(|(kind, block)| {
            let mut new_kind = None;
            if block > 1 && kind.group.is_none() {
                if matches!(kind.class, Class::Switch) {
                    kind.group = Some(SWITCH_GROUP);
                } else {
                    kind.group = free.next();
                    new_kind = Some((kind.key, kind.class));
                }
            }
            let group = kind.group?;
            kind.block = block;
            Some(SamplingRate { group, block, new_kind })
        });
        ThinningPlan { sends_hand_overs, rates: rates.collect() }
    }
}

/// Puts a group's events up to this one under its stand-in, at `time` or else at the stand-in's.
fn record_up_to(
    kind: &mut EventKind,
    member: u64,
    time: Option<u64>,
    extrapolation: &mut Extrapolation,
    sink: &mut RecordBuffer,
) {
    let count = member.saturating_sub(kind.recorded);
    kind.recorded += count;
    let Some(call) = kind.stand_in.as_ref().filter(|_| count > 0) else { return };
    let time = time.unwrap_or(call.start);
    sink.add_estimate(call.site.clone(), call.detail, time, count, count * call.duration);
    sink.cost.skipped_calls += count;
    extrapolation.saw(kind.class, call, count);
}

#[cfg(test)]
mod tests {
    use gpuprof_common::thinning::BlockPosition;

    use super::{super::event_kind::UnitCost, *};
    use crate::{
        capture::threads::SampleToken,
        probes::LIBCUDA,
        recording::{Activity, Detail, Site, Stack},
    };

    const KEY: u64 = 0x1234;
    const LIMIT: f64 = 0.03;
    const CHARGE: EventCost =
        EventCost { price: UnitCost { base: 100, sending: 0 }, sending: 4_900, is_alone: true };

    fn launch(budget: &mut ThreadBudget, block_position: BlockPosition, sink: &mut RecordBuffer) {
        budget.sent(KEY, Class::Call(LIBCUDA.export("cuLaunchKernel").unwrap()), CHARGE);
        let call = CompletedCall {
            site: Site { thread: 1, stack: Stack::default(), activity: Activity::Launch },
            detail: Detail::default(),
            start: 0,
            duration: 1,
            was_wait: false,
            token: SampleToken { key: KEY, block_position },
        };
        budget.completed(&call, sink);
    }

    /// Whether it needs a plan after a second with so many launches, each of which costs 5 µs.
    fn after_a_second_of(launches: u64) -> (ThreadBudget, bool) {
        let mut budget = ThreadBudget::new(0);
        let sink = &mut RecordBuffer::default();
        (0..launches).for_each(|_| launch(&mut budget, BlockPosition::default(), sink));
        let needs_plan = budget.review(SECOND, launches * CHARGE.total(), LIMIT, false);
        (budget, needs_plan)
    }

    #[test]
    fn a_short_burst_is_not_thinned() {
        assert!(!after_a_second_of(8_000).1);
        assert!(after_a_second_of(10_000).1);
    }

    #[test]
    fn calls_are_thinned_to_the_limit_unless_all_are_needed() {
        let (mut budget, _) = after_a_second_of(40_000);
        let all_calls = Policy { needs_all_calls: true, ..Policy::default() };
        assert!(budget.plan(LIMIT, all_calls).rates.is_empty());
        // Sending all takes 19.6%, and 2% is left beside the traps.
        let [rate] = &budget.plan(LIMIT, Policy::default()).rates[..] else { panic!("one kind") };
        assert_eq!((rate.block, rate.new_kind.map(|(key, _)| key)), (10, Some(KEY)));
    }

    #[test]
    fn every_skipped_call_is_recorded_once() {
        let (mut budget, _) = after_a_second_of(40_000);
        budget.plan(LIMIT, Policy::default());
        let sink = &mut RecordBuffer::default();
        for (ordinal, earlier) in [(4, 3), (17, 6)] {
            launch(&mut budget, BlockPosition { ordinal, earlier, group: 1 }, sink);
        }
        assert_eq!(sink.cost.skipped_calls, 15);
        assert_eq!(budget.count_skipped(2 * SECOND, |_| (23, SECOND), sink), 23 * 100);
        assert_eq!(sink.cost.skipped_calls, 21);
    }
}
