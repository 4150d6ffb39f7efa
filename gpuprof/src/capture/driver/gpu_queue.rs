//! Bounds the work that a process has queued on its GPUs, which decides whether a call can have waited.
//!
//! Launches are counted as they are made. They are removed once a synchronisation, CUPTI or NVML's
//! load proves them done, so the count can only be too high.
//!
//! After an attach or lost events the queue counts as full until the first such proof.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::{
    probes::{Backlog, FULL_QUEUE, SLOW_CALL_TIME},
    recording::{DeviceReading, SECOND},
};

/// NVML's load is that of a period which ended up to this long ago.
const NVML_LAG: u64 = SECOND;
/// A GPU that is this busy has the host ahead of it, so with no synchronisation its queue fills.
const SATURATED_PERCENT: u32 = 95;
/// A GPU that is less busy has run out of work at some moment of NVML's period,
const UNSATURATED_PERCENT: u32 = 70;
/// unless what NVML does not count as load takes one part in so many of the time.
const UNCOUNTED_SHARE: u64 = 10;
/// That moment was up to this long ago: the period's length, and its lag.
const NVML_REACH: u64 = 2 * NVML_LAG;
/// One graph's replays differ by up to this factor with room in the queue.
const REPLAY_SPREAD: u64 = 4;
/// Bounds the tables of handles, whose ends are not seen.
const MOST_HANDLES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StreamId {
    /// `None` while the process is known to have only one.
    pub context: Option<u32>,
    /// As [`Detail::stream`](crate::recording::Detail::stream).
    pub key: u32,
}

#[derive(Default)]
struct Stream {
    /// When its latest operations were queued, oldest first. No more than [`FULL_QUEUE`] are kept.
    pending: VecDeque<u64>,
    /// The same, without those whose calls were slow.
    quick: VecDeque<u64>,
    last_graph: Option<u64>,
    /// All that was queued up to this time is done, seen or not.
    done_until: Option<u64>,
    /// The other streams whose events it waits for: when it was told to, and when those were recorded.
    follows: FxHashMap<StreamId, (u64, u64)>,
}

#[derive(Default)]
pub struct GpuQueue {
    streams: FxHashMap<StreamId, Stream>,
    /// Where and when each event was last recorded.
    events: FxHashMap<u64, (StreamId, u64)>,
    /// As [`Stream::done_until`], for all streams.
    done_until: Option<u64>,
    /// Up to this time, any amount of work may have been queued unseen.
    unseen_until: u64,
    /// The last launch that was counted without its stream.
    last_skipped: u64,
    /// By graph.
    fastest_replays: FxHashMap<u64, u64>,
    /// NVML's latest percentage, by device.
    loads: BTreeMap<u32, u32>,
    /// Up to this time, work that is no load to NVML may be what keeps the queue from draining.
    uncounted_until: u64,
    /// Whether the latest readings show that the queue keeps draining.
    is_draining: bool,
}

impl GpuQueue {
    /// `is_whole` says that the process was watched since before it started CUDA.
    pub fn backlog(&self, id: StreamId, is_whole: bool) -> Backlog {
        let own = self.streams.get(&id).and_then(|stream| stream.done_until);
        let done_until = own.max(self.done_until).or(is_whole.then_some(0));
        let streams = || self.streams.values();
        let pending: usize = streams().map(|stream| stream.pending.len()).sum();
        // A queue that has drained fills again only through calls that find room, and those are quick.
        let quick = || streams().map(|stream| stream.quick.len()).sum();
        let filling = if self.is_draining { quick() } else { pending };
        if done_until < Some(self.unseen_until) || filling >= FULL_QUEUE {
            Backlog::Long
        } else if streams().any(|stream| stream.last_graph.is_some()) {
            Backlog::ShortWithGraph
        } else if pending > 0 || done_until < Some(self.last_skipped) {
            Backlog::Short
        } else {
            Backlog::Empty
        }
    }

    /// `slow` of the `count` calls are known to have been slow.
    pub fn queued(&mut self, id: StreamId, time: u64, count: u64, slow: u64) {
        let Stream { pending, quick, .. } = self.stream(id);
        for (times, count) in [(pending, count), (quick, count.saturating_sub(slow))] {
            times.extend((0..count).take(FULL_QUEUE).map(|_| time));
            times.drain(..times.len().saturating_sub(FULL_QUEUE));
        }
    }

    /// Notes work that holds a stream for up to `length` and is no load to NVML, such as a copy.
    /// `None` is a length that is not known.
    pub fn queued_uncounted(&mut self, time: u64, length: Option<u64>) {
        self.uncounted_until = match length {
            Some(length) => {
                let since = self.uncounted_until.max(time);
                since.saturating_add(length.saturating_mul(UNCOUNTED_SHARE))
            }
            None => self.uncounted_until.max(time + NVML_REACH),
        };
        self.is_draining &= length.is_some();
    }

    pub fn replayed(&mut self, id: StreamId, graph: u64, start: u64, end: u64) {
        self.queued(id, start, 1, 0);
        self.queued_uncounted(start, None);
        self.stream(id).last_graph = Some(start);
        if self.fastest_replays.len() >= MOST_HANDLES {
            self.fastest_replays.clear();
        }
        let fastest = self.fastest_replays.entry(graph).or_insert(u64::MAX);
        *fastest = end.saturating_sub(start).min(*fastest);
    }

    /// How long a replay of `graph` may take without waiting for room.
    ///
    /// That grows with the graph's size, which is not known. An attach to a full queue sees no quick
    /// replay to go by, but it does see a GPU that never rests.
    pub fn replay_time(&self, graph: u64) -> u64 {
        if self.loads.values().any(|&percent| percent >= SATURATED_PERCENT) {
            return 0;
        }
        let fastest = self.fastest_replays.get(&graph).copied().unwrap_or(u64::MAX);
        fastest.saturating_mul(REPLAY_SPREAD).min(SLOW_CALL_TIME)
    }

    pub fn skipped_launch(&mut self, time: u64) {
        self.last_skipped = self.last_skipped.max(time);
    }

    pub fn unseen_until(&mut self, time: u64) {
        self.unseen_until = self.unseen_until.max(time);
    }

    pub fn recorded_event(&mut self, event: u64, id: StreamId, time: u64) {
        if self.events.len() >= MOST_HANDLES {
            self.events.clear();
        }
        self.events.insert(event, (id, time));
    }

    pub fn awaited_event(&mut self, event: u64, id: StreamId, time: u64) {
        self.queued(id, time, 1, 0);
        self.queued_uncounted(time, None);
        if let Some(&(other, recorded)) = self.events.get(&event) {
            self.stream(id).follows.insert(other, (time, recorded));
        }
    }

    pub fn event_done(&mut self, event: u64) {
        if let Some(&(id, recorded)) = self.events.get(&event) {
            self.stream_done(id, recorded);
        }
    }

    /// All that was queued on this stream up to `time` is done, and so is what that waited for.
    pub fn stream_done(&mut self, id: StreamId, time: u64) {
        let mut done = vec![(id, time)];
        while let Some((id, time)) = done.pop() {
            let stream = self.stream(id);
            stream.remove_done(time);
            let followed = stream.follows.extract_if(|_, (told, _)| *told <= time);
            done.extend(followed.map(|(other, (_, recorded))| (other, recorded)));
        }
    }

    /// The same for all streams of one context, or with `None` of the process.
    pub fn context_done(&mut self, context: Option<u32>, time: u64) {
        if context.is_none() {
            self.done_until = self.done_until.max(Some(time));
        }
        self.streams.retain(|id, stream| {
            if context.is_none() || id.context == context {
                stream.remove_done(time);
            }
            !stream.pending.is_empty() || stream.done_until > self.done_until
        });
    }

    /// `gpus` are those that the process is known to be on. With none, it may be on any.
    pub fn add_reading(&mut self, reading: &DeviceReading, gpus: &BTreeSet<u32>) {
        let Some(percent) = reading.busy_percent else { return };
        self.loads.insert(reading.device, percent);
        self.loads.retain(|device, _| gpus.is_empty() || gpus.contains(device));
        let has_all = gpus.iter().all(|device| self.loads.contains_key(device));
        let Some(&highest) = self.loads.values().max().filter(|_| has_all) else { return };
        self.is_draining = highest < UNSATURATED_PERCENT && self.uncounted_until < reading.time;
        let age = match highest {
            0 => NVML_LAG,
            _ if self.is_draining => NVML_REACH,
            _ => return,
        };
        if gpus.contains(&reading.device)
            && let Some(time) = reading.time.checked_sub(age)
        {
            self.context_done(None, time);
        }
    }

    fn stream(&mut self, id: StreamId) -> &mut Stream {
        if self.streams.len() >= FULL_QUEUE && !self.streams.contains_key(&id) {
            let dropped = self.streams.drain().filter_map(|(_, mut old)| old.pending.pop_back());
            self.unseen_until = dropped.fold(self.unseen_until, u64::max);
        }
        self.streams.entry(id).or_default()
    }
}

impl Stream {
    fn remove_done(&mut self, time: u64) {
        for times in [&mut self.pending, &mut self.quick] {
            times.drain(..times.partition_point(|&queued| queued <= time));
        }
        self.last_graph.take_if(|queued| *queued <= time);
        self.done_until = self.done_until.max(Some(time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIN: StreamId = StreamId { context: None, key: 1 };
    const SIDE: StreamId = StreamId { key: 7, ..MAIN };

    #[test]
    fn after_an_attach_the_backlog_is_unknown_until_the_stream_is_drained() {
        let mut queue = GpuQueue::default();
        assert_eq!(queue.backlog(MAIN, true), Backlog::Empty);
        assert_eq!(queue.backlog(MAIN, false), Backlog::Long);
        queue.stream_done(MAIN, 10);
        assert_eq!(queue.backlog(MAIN, false), Backlog::Empty);
        assert_eq!(queue.backlog(SIDE, false), Backlog::Long);
        queue.unseen_until(20);
        assert_eq!(queue.backlog(MAIN, true), Backlog::Long);
    }

    #[test]
    fn draining_a_stream_drains_another_only_as_far_as_it_waited_for_it() {
        let mut queue = GpuQueue::default();
        queue.queued(SIDE, 1, 1000, 0);
        queue.recorded_event(5, SIDE, 2);
        queue.queued(SIDE, 3, 1, 0);
        queue.stream_done(MAIN, 4);
        assert_eq!(queue.backlog(MAIN, true), Backlog::Long);
        queue.awaited_event(5, MAIN, 5);
        queue.stream_done(MAIN, 6);
        assert_eq!(queue.backlog(MAIN, true), Backlog::Short);
        queue.context_done(None, 7);
        assert_eq!(queue.backlog(MAIN, true), Backlog::Empty);
    }

    #[test]
    fn slow_launches_fill_no_queue_that_keeps_draining_unless_copies_may_hold_it_up() {
        let backlog = |percent, slow, copy_time| {
            let mut queue = GpuQueue::default();
            for time in (0..4000).map(|step| step * SECOND / 1000) {
                queue.queued(MAIN, time, 1, slow);
                queue.queued_uncounted(time, Some(copy_time));
            }
            let busy_percent = Some(percent);
            let reading = DeviceReading { time: 4 * SECOND, busy_percent, ..Default::default() };
            queue.add_reading(&reading, &[0].into());
            queue.backlog(MAIN, false)
        };
        assert_eq!(backlog(50, 1, 10_000), Backlog::Short);
        assert_eq!(backlog(90, 1, 10_000), Backlog::Long);
        assert_eq!(backlog(50, 0, 10_000), Backlog::Long);
        assert_eq!(backlog(50, 1, 500_000), Backlog::Long);
    }

    #[test]
    fn an_idle_reading_says_nothing_of_the_launches_that_nvml_has_yet_to_show() {
        let mut queue = GpuQueue::default();
        let idle_at = |time| DeviceReading { time, busy_percent: Some(0), ..Default::default() };
        queue.queued(MAIN, 5 * SECOND, 1000, 0);
        queue.add_reading(&idle_at(5 * SECOND + NVML_LAG / 2), &[0].into());
        assert_eq!(queue.backlog(MAIN, false), Backlog::Long);
        queue.add_reading(&idle_at(5 * SECOND + NVML_LAG), &[0, 1].into());
        assert_eq!(queue.backlog(MAIN, false), Backlog::Long);
        queue.add_reading(&idle_at(5 * SECOND + NVML_LAG), &[0].into());
        assert_eq!(queue.backlog(MAIN, false), Backlog::Empty);
    }
}
