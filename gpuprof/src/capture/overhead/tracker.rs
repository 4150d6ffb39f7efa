//! Each thread's cost, and its budget if there is a limit.

use std::ops::Range;

use gpuprof_common::events::StackEvent;
use rustc_hash::FxHashMap;

use super::{
    event_kind::{Class, EventCost, KEY_OF_SWITCHES, SEND},
    extrapolation::{Extrapolation, Reading},
    thread_budget::{Policy, ThinningPlan, ThreadBudget},
    windows::Windows,
};
use crate::{
    capture::{
        bpf::{ProbeOverhead, SamplingSlot, SamplingTable},
        sink::RecordBuffer,
        symbolize::{ResolvedSample, SkippedCall},
        threads::CompletedCall,
    },
    clock::Clock,
    native::Task,
    recording::{Cost, MILLISECOND, SECOND},
};

const REVIEW_PERIOD: u64 = 100 * MILLISECOND;
/// Windows cost the exact count of launches, so a burst of this length is not worth them.
const PATIENCE: u64 = 800 * MILLISECOND;
/// Nor is a slight overrun, which may only be a slow spell of the machine.
const LEEWAY: f64 = 1.25;
/// The kernel's part of a sample, which is mostly the timer's interrupt.
const INTERRUPT: u64 = 2_000;

pub struct ThreadOverhead {
    clock: Clock,
    start: u64,
    /// In nanoseconds: on what the budget covers, and on tensors.
    spent: u64,
    spent_on_tensors: u64,
    /// `None` if there is no limit. Then only the cost is added up.
    budget: Option<ThreadBudget>,
    /// Where the eBPF program reads its sampling rates, once it has exceeded the budget.
    slot: Option<SamplingSlot>,
}

impl ThreadOverhead {
    pub fn sampled(&mut self, event: &StackEvent) {
        let cost = event.cost + SEND + INTERRUPT;
        self.spent += cost;
        self.budget.iter_mut().for_each(|budget| budget.sampled(cost));
    }

    /// Counts a call or an ioctl that was sent.
    pub fn sent(&mut self, key: u64, class: Class, event: &StackEvent, probes: ProbeOverhead) {
        let charge = EventCost::new(class.price(probes), event);
        self.spent += charge.total();
        self.budget.iter_mut().for_each(|budget| budget.sent(key, class, charge));
    }

    /// Counts a context switch that was sent. Returns how many skipped ones it stands for.
    pub fn switched(&mut self, event: &StackEvent, probes: ProbeOverhead) -> u64 {
        self.sent(KEY_OF_SWITCHES, Class::Switch, event, probes);
        let budget = self.budget.as_ref().filter(|_| event.block_position.ordinal != 0);
        budget.map_or(0, ThreadBudget::skipped_per_switch)
    }

    pub fn completed(&mut self, call: &CompletedCall, sink: &mut RecordBuffer) {
        self.budget.iter_mut().for_each(|budget| budget.completed(call, sink));
    }

    pub fn never_thin(&mut self, key: u64) {
        self.budget.iter_mut().for_each(|budget| budget.never_thin(key));
    }

    /// Whether any of its events may be skipped.
    pub fn is_thinned(&self) -> bool {
        self.slot.is_some()
    }

    /// The skipped call that an event finds the thread in, as told by its stack pointer.
    pub fn skipped_call(&self, event: &StackEvent, sample: &ResolvedSample) -> Option<SkippedCall> {
        let skipped = event.skipped;
        sample.full.driver_entry.filter(|&sp| skipped.time != 0 && sp as u32 == skipped.sp)?;
        let (export, was_wait) = self.budget.as_ref()?.function_of(skipped.group)?;
        let start = self.clock.at_monotonic(skipped.time);
        Some(SkippedCall { start, export, was_wait })
    }

    /// When the thread left the CPU, if that was skipped and it is not back.
    pub fn away_since(&self) -> Option<u64> {
        self.slot.as_ref()?.off_since().map(|time| self.clock.at_monotonic(time))
    }

    /// Between windows, records the launches that are likely in its CPU time up to `time`.
    pub fn extrapolate(&mut self, time: u64, on_cpu: u64, sink: &mut RecordBuffer) {
        self.budget.iter_mut().for_each(|budget| budget.extrapolation.advance(time, on_cpu, sink));
    }

    /// `on_cpu` is its CPU time at `time`. `has_gap` says whether a gap will follow the window.
    pub fn open_window(&mut self, time: u64, on_cpu: u64, has_gap: bool, sink: &mut RecordBuffer) {
        self.extrapolate(time, on_cpu, sink);
        self.count_skipped(0, sink);
        let Some(budget) = &mut self.budget else { return };
        match has_gap {
            true => budget.extrapolation.open(Reading { on_cpu, spent: self.spent }),
            false => budget.extrapolation = Extrapolation::default(),
        }
    }

    /// Returns what the traps of its launches cost in the window.
    pub fn close_window(&mut self, on_cpu: u64, sink: &mut RecordBuffer) -> u64 {
        self.count_skipped(0, sink);
        let reading = Reading { on_cpu, spent: self.spent };
        self.budget.as_mut().map_or(0, |budget| budget.close_window(reading, sink))
    }

    /// Records all that has been skipped, as the thread or the recording ends.
    pub fn close(&mut self, time: u64, on_cpu: u64, sink: &mut RecordBuffer) {
        self.budget.iter_mut().for_each(ThreadBudget::abandon_open_calls);
        self.count_skipped(u64::MAX, sink);
        self.extrapolate(time, on_cpu, sink);
        sink.cost.thread_share = sink.cost.thread_share.max(self.share(time));
    }

    /// The share of its time up to `now` that gpuprof has taken.
    fn share(&self, now: u64) -> f32 {
        share_of_life(self.spent + self.spent_on_tensors, self.start, now)
    }

    fn count_skipped(&mut self, now: u64, sink: &mut RecordBuffer) {
        let Some((budget, slot)) = self.budget.as_mut().zip(self.slot.as_ref()) else { return };
        let event_count = |group| {
            let (count, last) = slot.event_count(group);
            (count, self.clock.at_monotonic(last))
        };
        self.spent += budget.count_skipped(now, event_count, sink);
    }
}

/// What tensors have cost all threads of a process, which mostly take turns.
struct TensorOverhead {
    start: u64,
    spent: u64,
}

impl TensorOverhead {
    fn share(&self, now: u64) -> f32 {
        share_of_life(self.spent, self.start, now)
    }
}

pub struct Overhead {
    clock: Clock,
    /// A share of each thread's time. `None` for no limit.
    limit: Option<f64>,
    threads: FxHashMap<Task, ThreadOverhead>,
    /// By PID.
    tensors: FxHashMap<u32, TensorOverhead>,
    /// `Some` while launches are probed only in windows.
    pub windows: Option<Windows>,
    next_review: u64,
    next_timing: u64,
    /// When the traps of launches were last within the limit.
    last_affordable: u64,
}

impl Overhead {
    pub fn new(clock: Clock, limit: Option<f64>) -> Self {
        let threads = FxHashMap::default();
        Self {
            clock,
            limit,
            threads,
            tensors: FxHashMap::default(),
            windows: None,
            next_review: 0,
            next_timing: 0,
            last_affordable: 0,
        }
    }

    pub fn has_budget(&self) -> bool {
        self.limit.is_some()
    }

    pub fn start_thread(&mut self, task: Task, start: u64) {
        self.tensors.entry(task.pid).or_insert(TensorOverhead { start, spent: 0 });
        let budget = self.limit.map(|_| ThreadBudget::new(start));
        self.threads.insert(
            task,
            ThreadOverhead {
                clock: self.clock,
                start,
                spent: 0,
                spent_on_tensors: 0,
                budget,
                slot: None,
            },
        );
    }

    pub fn remove(&mut self, task: Task) {
        self.threads.remove(&task);
    }

    pub fn end_process(&mut self, pid: u32, time: u64, sink: &mut RecordBuffer) {
        let share = self.tensors.remove(&pid).map_or(0.0, |tensors| tensors.share(time));
        sink.cost.tensor_share = sink.cost.tensor_share.max(share);
    }

    /// Counts a tensor's event outside the budget, so that it does not take the stacks of calls.
    pub fn sent_tensor(
        &mut self,
        task: Task,
        class: Class,
        event: &StackEvent,
        probes: ProbeOverhead,
    ) {
        let cost = EventCost::new(class.price(probes), event).total();
        self.of(task).spent_on_tensors += cost;
        self.tensors.entry(task.pid).and_modify(|tensors| tensors.spent += cost);
    }

    /// The thread must have been started.
    pub fn of(&mut self, task: Task) -> &mut ThreadOverhead {
        self.threads.get_mut(&task).expect("a thread is started before its first event")
    }

    /// No stream is being captured at `now`, so calls may be thinned.
    pub fn allow_thinning(&self, now: u64, table: &SamplingTable) {
        // We know of a capture only once the call that begins it has returned.
        table.end_captures(self.clock.monotonic_at(now.saturating_sub(REVIEW_PERIOD)));
    }

    /// Returns whether a review is due. If so, review each thread, and then the launches.
    pub fn start_review(&mut self, now: u64) -> bool {
        let is_due = now >= self.next_review;
        if is_due {
            self.next_review = now + REVIEW_PERIOD;
        }
        is_due
    }

    /// Thins a thread's events as far as the budget needs. `gil` is where its GIL's futexes lie.
    pub fn review_thread(
        &mut self,
        task: Task,
        now: u64,
        policy: Policy,
        gil: Option<&Range<u64>>,
        table: &SamplingTable,
        sink: &mut RecordBuffer,
    ) {
        let Some(limit) = self.limit else { return };
        let thread = self.of(task);
        thread.count_skipped(now, sink);
        let Some(budget) = &mut thread.budget else { return };
        if budget.review(now, thread.spent, limit, thread.slot.is_some()) {
            thread.slot = thread.slot.take().or_else(|| table.claim(task.tid));
            if let Some(slot) = &thread.slot {
                write_rates(slot, budget.plan(limit, policy), gil);
            }
        }
    }

    /// Starts windows if the traps of launches have been too costly for long. Returns whether traps
    /// should be timed again.
    pub fn review_launches(&mut self, now: u64, may_use_windows: bool) -> bool {
        let Some(limit) = self.limit else { return false };
        let budgets = self.threads.values().filter_map(|thread| thread.budget.as_ref());
        let load = budgets.map(ThreadBudget::launch_traps).fold(0.0, f64::max);
        if load <= limit * LEEWAY || self.windows.is_some() {
            self.last_affordable = now;
        } else if now > self.last_affordable + PATIENCE && may_use_windows {
            self.windows = Some(Windows::new(load, limit));
        }
        // Their price wanders, and the more they matter, the less will one timing do.
        let wants_timing = load > limit / 4.0 && now >= self.next_timing;
        if wants_timing {
            self.next_timing = now + SECOND / 2;
        }
        wants_timing
    }

    /// What the probes have cost up to `now`. `so_far` is [`RecordBuffer::cost`].
    pub fn cost(&self, now: u64, so_far: Cost) -> Cost {
        let shares = self.threads.values().map(|thread| thread.share(now));
        let thread_share = shares.fold(so_far.thread_share, f32::max);
        let shares = self.tensors.values().map(|tensors| tensors.share(now));
        let tensor_share = shares.fold(so_far.tensor_share, f32::max);
        Cost { budget: self.limit.map(|limit| limit as f32), thread_share, tensor_share, ..so_far }
    }
}

/// A short life counts as a second.
fn share_of_life(spent: u64, start: u64, now: u64) -> f32 {
    spent as f32 / now.saturating_sub(start).max(SECOND.min(now)).max(1) as f32
}

fn write_rates(slot: &SamplingSlot, thinning: ThinningPlan, gil: Option<&Range<u64>>) {
    slot.thin_only_gil_futexes(gil.filter(|_| thinning.sends_hand_overs).unwrap_or(&(0..0)));
    for rate in thinning.rates {
        if let Some((key, class)) = rate.new_kind {
            slot.assign(rate.group, key, class.size_argument().unwrap_or(0), class.is_windowed());
        }
        slot.set_block(rate.group, rate.block);
    }
}
