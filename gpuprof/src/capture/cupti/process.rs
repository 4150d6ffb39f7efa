//! One process that uses CUDA, and how far its measuring has got.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use gpuprof_cupti::ring::state;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    gpus::Gpus,
    inbox::{Inbox, MOST_DEVICES},
    join,
    listener::SharedRing,
    recent_calls::{RecentCalls, RecentCallsByThread},
};
use crate::{
    capture::{processes::Process, sink::RecordBuffer},
    clock::Clock,
    recording::{self, Hole, LossCause, Record, SECOND, Stack, Topic},
};

/// Calls are remembered for this long before the latest that CUPTI has told of.
const MEMORY: u64 = 30 * SECOND;
/// NVML may show a process busy for so long after its last kernel.
const NVML_LAG: u64 = 2 * SECOND;
/// A library that has nothing to deliver says so more often than this.
const TICKS: u64 = SECOND / 5;

#[derive(Default)]
pub struct CuptiProcess {
    pub key: u32,
    pub pid: u32,
    start: u64,
    /// Whether a probe has seen it launch, and when NVML last showed it busy.
    pub has_launched: bool,
    pub busy_at: Option<u64>,
    pub link: Link,
    pub histories: RecentCallsByThread,
    inbox: Inbox,
    /// [`Device::index`](crate::recording::Device::index) by CUDA's number.
    devices: FxHashMap<u32, u32>,
    /// A graph's operations all have one call.
    last_origin: Option<(u32, (u32, Stack))>,
    /// How many operations have had no times, and when the earliest of them was launched.
    untimed: (u64, Option<u64>),
}

#[derive(Default)]
pub enum Link {
    #[default]
    Silent,
    Open(SharedRing),
    Closed,
}

/// What a [`CuptiProcess`] needs of its surroundings.
pub struct CuptiState<'a> {
    pub sink: &'a mut RecordBuffer,
    pub gpus: &'a mut Gpus,
    /// Of the GPU that has a number in the process that has a PID.
    pub uuid_of: &'a dyn Fn(u32, u32) -> Option<String>,
    pub clock: Clock,
    /// All probes and samples up to here have been taken in.
    pub reached: u64,
    pub sample_period: u64,
    pub has_probes: bool,
}

impl CuptiProcess {
    pub fn new(process: &recording::Process) -> Self {
        Self { key: process.key, pid: process.pid, start: process.start, ..Self::default() }
    }

    pub fn uses_gpu(&self) -> bool {
        self.has_launched || self.busy_at.is_some()
    }

    /// Whether its library may still write.
    pub fn is_measuring(&self) -> bool {
        matches!(&self.link, Link::Open(ring)
            if ring.state.load(Acquire) <= state::MEASURING && !ring.is_overwritten())
    }

    /// Up to when all that it launched is known to have ended, since CUPTI has told of it.
    pub fn done_until(&self, reached: u64) -> Option<u64> {
        let oldest = self.histories.iter().filter_map(RecentCalls::oldest_unreported).min();
        let time = oldest.map_or(reached, |launched| launched.saturating_sub(1));
        self.is_measuring().then_some(time.min(self.inbox.newest))
    }

    /// `process` is `None` once it has ended. With `is_last`, nothing is left for later.
    pub fn catch_up(
        &mut self,
        process: Option<&Process>,
        is_last: bool,
        context: &mut CuptiState<'_>,
    ) {
        let has_ended = !self.is_measuring();
        let Link::Open(ring) = &self.link else { return };
        ring.heartbeat.fetch_add(1, Relaxed);
        let mut is_all = self.inbox.fill(ring, context.clock);
        // A job that is still writing could keep this going for ever.
        for _ in 0..if is_last { 16 } else { 0 } {
            self.write_operations(process, u64::MAX, context);
            let Link::Open(ring) = &self.link else { return };
            is_all = is_all || self.inbox.fill(ring, context.clock);
        }

        // A guess needs the samples and the calls that follow.
        let lag = if context.has_probes { 2 * context.sample_period } else { SECOND };
        if context.gpus.is_listed || context.reached > 10 * SECOND {
            self.write_operations(process, context.reached.saturating_sub(lag), context);
        }
        self.count_dropped(context);
        if is_last || has_ended && is_all && self.inbox.paired.is_empty() {
            self.inbox.expire(u64::MAX);
            self.write_operations(process, u64::MAX, context);
            self.conclude(process.is_some(), context);
        }
    }

    /// For those whose calls had returned by `time`.
    fn write_operations(
        &mut self,
        process: Option<&Process>,
        time: u64,
        context: &mut CuptiState<'_>,
    ) {
        while let Some((operation, call)) =
            self.inbox.paired.pop_front_if(|(_, call)| call.is_none_or(|call| call.end <= time))
        {
            let origin = call.map(|call| {
                self.last_origin.take_if(|last| last.0 != call.correlation);

                let find =
                    || (call.correlation, join::origin(&call, &mut self.histories, &self.inbox));
                self.last_origin.get_or_insert_with(find).1.clone()
            });
            if operation.end == 0 {
                let launched = call.map_or(self.inbox.newest, |call| call.start);
                self.untimed =
                    (self.untimed.0 + 1, self.untimed.1.or(Some(launched)).min(Some(launched)));
                continue;
            }
            let ordinal = operation.device.min(MOST_DEVICES);
            let device = *self.devices.entry(ordinal).or_insert_with(|| {
                let mut identity = self.inbox.gpus.get(&ordinal).cloned().unwrap_or_default();
                identity.uuid =
                    identity.uuid.or_else(|| (context.uuid_of)(process?.record.pid, ordinal));
                context.gpus.key(ordinal, &identity, context.sink)
            });
            let mut record = join::record(&operation, call.as_ref(), origin, &mut self.inbox);
            (record.what.process, record.what.device) = (self.key, device);
            context.sink.push(Record::Operation(record));
        }
    }

    fn count_dropped(&self, context: &mut CuptiState<'_>) {
        let Link::Open(ring) = &self.link else { return };
        let Some((count, start, end)) = ring.take_dropped() else { return };
        context.sink.lose(LossCause::OperationsDropped, count.min(u32::MAX.into()));
        let [start, end] =
            [start, end].map(|time| context.clock.at_monotonic(time).min(context.clock.now()));
        if start < end {
            context.sink.push(Record::Hole(Hole { process: self.key, start, end: Some(end) }));
        }
    }

    /// Bounds its memory. Call about once a second.
    pub fn trim(&mut self, process: &Process, context: &mut CuptiState<'_>) {
        self.inbox.expire(context.reached);
        let is_measuring = self.is_measuring();
        let told = if is_measuring { self.last_heard(context) } else { context.reached };
        let waiting = self.inbox.paired.front().and_then(|(_, call)| Some(call.as_ref()?.start));
        let needed = waiting.unwrap_or(told);
        self.inbox.call_times.forget_before(needed.saturating_sub(2 * SECOND));
        let living = FxHashSet::from_iter(process.threads.values().map(|thread| thread.record.key));
        self.histories.retain(|history| {
            history.forget_before(needed.saturating_sub(MEMORY), is_measuring);
            history.life.1 >= history.horizon || living.contains(&history.thread)
        });

        // With more coming, those were not the last operations, cut off by the end.
        if is_measuring {
            context.sink.lose(LossCause::OperationsUntimed, std::mem::take(&mut self.untimed).0);
        }
    }

    /// The latest time that CUPTI has told of, or was found with nothing to tell.
    fn last_heard(&self, context: &CuptiState<'_>) -> u64 {
        let Link::Open(ring) = &self.link else { return self.inbox.newest };
        self.inbox
            .newest
            .max(context.clock.at_monotonic(ring.drained_at.load(Acquire)))
            .min(context.reached)
    }

    /// Says what is missing at the end of its measuring, and why.
    fn conclude(&mut self, is_alive: bool, context: &mut CuptiState<'_>) {
        let newest = self.inbox.newest;
        let last_heard = self.last_heard(context);
        let Link::Open(ring) = std::mem::replace(&mut self.link, Link::Closed) else { return };
        if self.inbox.lacks_names {
            let pid = self.pid;
            context
                .sink
                .note(format!("kernels in pid {pid} lack names: those come to over 256 MiB"));
        }
        if ring.is_overwritten() {
            let start = newest.max(self.start);
            context.sink.push(Record::Hole(Hole { process: self.key, start, end: None }));
            return self
                .explain("it overwrote the memory that it shares with gpuprof", context.sink);
        }
        let ending = ring.state.load(Acquire);
        let is_cut_by_us = ending == state::STOPPED || is_alive && ending == state::MEASURING;
        let has_died = !is_alive && ending == state::MEASURING;
        let held_records = ring.lent.load(Acquire) > 0;

        // What probes and NVML have seen of it, and CUPTI has not.
        let (untimed, untimed_since) = self.untimed;
        let unreported =
            self.histories.iter().filter_map(RecentCalls::unreported_since).chain(untimed_since);
        let unexplained = self.busy_at.filter(|&time| time > newest + NVML_LAG).map(|_| newest);
        let otherwise = match ending {
            state::EXITED => None,
            _ if has_died && context.has_probes && !held_records => None,
            state::TAKEN | state::DISPLACED => Some(newest),
            _ => Some(last_heard),
        };
        let missing_from =
            unreported.chain(unexplained).chain(otherwise).min().map(|time| time.max(self.start));
        if ending == state::EXITED || has_died {
            context.sink.lose(
                LossCause::LaunchesUnmeasured,
                self.histories.iter().map(RecentCalls::unreported).sum(),
            );
            context.sink.lose(LossCause::OperationsUntimed, untimed);
        }

        let Some(start) = missing_from else { return };
        context.sink.push(Record::Hole(Hole { process: self.key, start, end: None }));
        let length = context.reached.saturating_sub(start);
        // CUPTI holds back the record of a kernel that is running, and had none to hold.
        let fell_silent = untimed == 0 && last_heard > start + SECOND;
        let why = match ending {
            state::FAILED => self.inbox.failure.as_deref().unwrap_or("it is out of memory"),
            state::TAKEN => {
                "another profiler, such as torch.profiler or Nsight, has CUPTI; use one at a time"
            }
            state::FULL => {
                "CUPTI needed over 128 MiB for queued work, or memory ran out, and before CUDA 12.9 \
                 it must then be stopped; queue less at once, or use a newer CUPTI"
            }
            state::DISPLACED => {
                "it loaded a libcupti of its own after CUDA had started, and only one can work; \
                 give that one's path in GPUPROF_LIBCUPTI"
            }
            state::ABANDONED => "gpuprof was held up for 10 s, so its library in the job gave up",
            0 if !is_alive => "it ended while CUPTI was starting",
            _ if fell_silent => "CUPTI fell silent, as it does when another profiler takes it over",
            _ if is_cut_by_us && length > SECOND => {
                "a kernel was still running when the recording ended"
            }
            _ if has_died
                && (context.has_probes
                    || held_records
                    || length > TICKS
                    || !self.devices.is_empty()) =>
            {
                "it ended by a signal or an exec, so CUPTI's last records may be missing; \
                 let it exit by itself, as a pool's workers do after `close` and `join`"
            }
            state::EXITED if length > SECOND => "CUPTI told nothing of its last launches",
            _ => return,
        };
        self.explain(why, context.sink);
    }

    /// For a process whose library never got to work.
    pub fn mark_unmeasured(&self, why: &str, sink: &mut RecordBuffer) {
        sink.push(Record::Hole(Hole { process: self.key, start: self.start, end: None }));
        self.explain(why, sink);
    }

    fn explain(&self, why: &str, sink: &mut RecordBuffer) {
        let which = if self.devices.is_empty() { "no" } else { "not all" };
        let text = format!("{which} kernels were measured in pid {}: {why}", self.pid);
        sink.note_on(Topic::NotMeasured, text);
    }
}
