//! Finds where in each thread's timeline events were dropped.
//!
//! Every event carries its thread's count of drops, so the next one shows the gap. A thread whose last
//! events were dropped may send no more. For that the counts are also read from the kernel.

use anyhow::Result;
use gpuprof_common::maps::Dropped;

use super::job::Job;
use crate::{
    native::Task,
    recording::{LossCause, MILLISECOND},
};

/// A silent thread's state can only be read as it is at present, so `now` may lag by no more than this.
const LONGEST_LAG: u64 = 50 * MILLISECOND;

/// What is known of one thread's count of dropped events, which wraps.
#[derive(Default)]
pub struct Drops {
    /// The count that its timeline accounts for.
    placed: Option<u32>,
    /// A higher count that the kernel has, and when that was first read.
    unplaced: Option<(u32, u64)>,
}

impl Drops {
    /// With no count, the first that is seen is taken.
    pub fn starting_at(count: Option<u32>) -> Self {
        Self { placed: count, unplaced: None }
    }

    /// Whether a gap may have begun at its last event, so that only another may move its timeline on.
    pub fn has_unplaced(&self) -> bool {
        self.unplaced.is_some()
    }

    fn is_news(&self, count: u32) -> bool {
        self.placed.is_some_and(|placed| count.wrapping_sub(placed) as i32 > 0)
    }

    /// Takes the count of an event. Returns whether a gap comes before that event.
    fn place(&mut self, count: u32) -> bool {
        let has_gap = self.is_news(count);
        // Events that were sent before a reading of the kernel's count carry an older one.
        if has_gap || self.placed.is_none() {
            self.placed = Some(count);
        }
        self.unplaced = self.unplaced.filter(|&(unplaced, _)| self.is_news(unplaced));
        has_gap
    }

    /// Takes the kernel's count at `present`. Returns a time by which its unplaced drops had happened.
    fn read(&mut self, count: u32, present: u64) -> Option<u64> {
        self.placed.get_or_insert(count);
        if self.is_news(count) && self.unplaced.is_none_or(|(unplaced, _)| unplaced != count) {
            self.unplaced = Some((count, present));
        }
        self.unplaced.map(|(_, time)| time)
    }
}

impl Job {
    /// Call with each event's count, before the event is handled.
    pub(super) fn check_drops(&mut self, task: Task, count: u32, time: u64) {
        let (thread, sink) = self.thread(task, time);
        if thread.drops.place(count) {
            thread.timeline.lost_events(time, sink);
            self.doubt_calls(task, time);
        }
    }

    /// Counts what was dropped, and marks the gaps that no event will show. Call whenever the events up
    /// to `now` have been handled. The kernel's counts are the present ones, and `now` may lag.
    pub(super) fn review_drops(&mut self, now: u64) -> Result<()> {
        let Some(bpf) = &mut self.bpf else { return Ok(()) };
        self.sink.lose(LossCause::TooManyProcesses, bpf.take_dropped(Dropped::TooManyProcesses)?);
        let dropped = bpf.take_dropped(Dropped::RingFull)?;
        self.sink.lose(LossCause::RingFull, dropped);
        if dropped > 0 {
            self.last_drop = Some(self.clock.now());
        }
        // Until then, the ring may hold the birth of a thread that has dropped some.
        let Some(last_drop) = self.last_drop else { return Ok(()) };
        let is_current = self.clock.now().saturating_sub(now) < LONGEST_LAG;
        let mut is_done = last_drop <= now;
        let mut silent = Vec::new();
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                let count = bpf.drops_of(tid)?;
                match thread.drops.read(count, self.clock.now()) {
                    Some(time) if time <= now && is_current => {
                        silent.push((Task { pid, tid }, count))
                    }
                    Some(_) => is_done = false,
                    None => {}
                }
            }
        }
        self.last_drop = (!is_done).then_some(last_drop);
        for (task, count) in silent {
            self.check_drops(task, count, now);
            self.take_up_if_asleep(task, now);
        }
        Ok(())
    }

    /// As the recording ends, nothing more will tell where the gaps are.
    pub(super) fn place_last_drops(&mut self, now: u64) {
        for task in self.tasks() {
            if let Some((count, _)) = self.thread(task, now).0.drops.unplaced {
                self.check_drops(task, count, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Drops;

    #[test]
    fn events_from_before_a_drop_leave_it_unplaced() {
        let mut drops = Drops::default();
        assert!(!drops.place(u32::MAX));
        assert_eq!(drops.read(2, 100), Some(100));
        assert!(!drops.place(u32::MAX) && drops.has_unplaced());
        assert!(drops.place(1) && drops.has_unplaced());
        assert_eq!(drops.read(2, 200), Some(100));
        assert_eq!(drops.read(3, 300), Some(300));
        assert!(drops.place(3) && !drops.has_unplaced());
        assert!(!drops.place(2));
        assert_eq!(drops.read(3, 400), None);
    }
}
