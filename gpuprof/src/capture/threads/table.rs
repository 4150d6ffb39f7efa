//! The state of every living thread.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{drops::Drops, enclosing::EnclosingCalls, timeline::Timeline};
use crate::{
    capture::{processes::ThreadRef, sink::RecordBuffer},
    native::Task,
    recording::MILLISECOND,
};

/// A silent thread's state can only be read as it is at present, so events may lag by no more than this.
const LONGEST_LAG: u64 = 50 * MILLISECOND;

pub struct Thread {
    pub timeline: Timeline,
    pub enclosing_calls: EnclosingCalls,
    pub drops: Drops,
}

impl Thread {
    /// How far its timeline may be moved with no event, once all events up to `now` are handled.
    pub fn known_until(&self, now: u64) -> u64 {
        if self.drops.has_unplaced() { self.timeline.known_until().min(now) } else { now }
    }

    /// Takes an event's count of drops, before the event. Returns whether a gap comes before it.
    pub fn check_drops(&mut self, count: u32, time: u64, sink: &mut RecordBuffer) -> bool {
        let has_gap = self.drops.place(count);
        if has_gap {
            self.timeline.lost_events(time, sink);
            self.enclosing_calls.close(self.timeline.known_until(), false, sink);
        }
        has_gap
    }

    /// Puts all that is known up to `now` into the recording, which may end at any moment.
    ///
    /// `away_since` is when it left the CPU, if the budget has skipped that event.
    pub fn checkpoint(&mut self, now: u64, away_since: Option<u64>, sink: &mut RecordBuffer) {
        match self.drops.has_unplaced() {
            true => self.timeline.flush_samples(sink),
            false => self.timeline.flush(now, away_since, sink),
        }
    }

    /// Ends all that is open, as the thread or the recording ends.
    pub fn close(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.timeline.close(time, sink);
        self.enclosing_calls.close(time, true, sink);
    }
}

#[derive(Default)]
pub struct Threads {
    by_task: FxHashMap<Task, Thread>,
    /// A time by which all drops so far had happened, until all of them are placed.
    last_drop: Option<u64>,
}

impl Threads {
    pub fn start(&mut self, thread: ThreadRef, time: u64, was_running_before: bool) {
        let timeline = Timeline::new(thread.key, time, was_running_before);
        let state = Thread {
            timeline,
            enclosing_calls: EnclosingCalls::default(),
            drops: Drops::default(),
        };
        self.by_task.insert(thread.task, state);
    }

    pub fn remove(&mut self, task: Task) {
        self.by_task.remove(&task);
    }

    pub fn get(&self, task: Task) -> Option<&Thread> {
        self.by_task.get(&task)
    }

    /// The thread must have been started.
    pub fn of(&mut self, task: Task) -> &mut Thread {
        self.by_task.get_mut(&task).expect("a thread is started before its first event")
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Task, &mut Thread)> {
        self.by_task.iter_mut().map(|(&task, thread)| (task, thread))
    }

    /// The kernel has dropped events at some time before `present`.
    pub fn events_were_dropped(&mut self, present: u64) {
        self.last_drop = Some(present);
    }

    /// The threads that have dropped events and sent none since, each with its count of drops.
    ///
    /// The events up to `reached` have been handled. `drops_of` gives the kernel's present count.
    pub fn find_silent(
        &mut self,
        reached: u64,
        present: impl Fn() -> u64,
        drops_of: impl Fn(u32) -> Result<u32>,
    ) -> Result<Vec<(Task, u32)>> {
        let mut silent = Vec::new();
        let Some(last_drop) = self.last_drop else { return Ok(silent) };
        let is_current = present().saturating_sub(reached) < LONGEST_LAG;
        // Until then, the ring may hold the birth of a thread that has dropped some.
        let mut is_done = last_drop <= reached;
        for (&task, thread) in &mut self.by_task {
            let count = drops_of(task.tid)?;
            match thread.drops.read(count, present()) {
                Some(time) if time <= reached && is_current => silent.push((task, count)),
                Some(_) => is_done = false,
                None => {}
            }
        }
        self.last_drop = (!is_done).then_some(last_drop);
        Ok(silent)
    }
}
