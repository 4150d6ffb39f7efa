//! Tells a loop that asks the GPU "are you done?" from a passing question.
//!
//! The time since a "not yet" is held back, until it is clear whether the thread asks again at once.

use super::{cpu_time::CpuTime, span::Span};
use crate::{
    capture::sink::RecordBuffer,
    recording::{Activity, Frame, FrameKind, MILLISECOND, Site, Stack},
};

/// This many "not yet"s about one thing make a loop.
const MISSES: u32 = 4;
/// A loop does no work between its questions. This much CPU time it needs to ask again, or to sleep.
const TIME_TO_ASK: u64 = 25_000;
const TIME_TO_SLEEP: u64 = 300_000;
/// Unused time carries over, up to this much, so that an interrupt does not end a loop.
const MOST_SAVED: u64 = 300_000;
const LONGEST_PAUSE: u64 = 50 * MILLISECOND;
/// So many answers that leave it in doubt end it.
const MAX_HELD_ANSWERS: u32 = 64;

pub struct Poll {
    /// Its time as a wait for the GPU, should it prove to be one.
    pub span: Span,
    /// The event or stream that it first missed.
    handle: u64,
    misses: u32,
    last_answer: u64,
    was_miss: bool,
    /// Time off the CPU since the last answer.
    away: u64,
    has_slept: bool,
    saved: u64,
    /// From here on, it is in doubt.
    held_from: u64,
    held_answers: u32,
    pub samples: Vec<(Site, u64)>,
    off_cpu: Vec<(Span, u64)>,
}

impl Poll {
    /// A query from `site` has found `handle` not ready, at `now`.
    pub fn new(site: Site, handle: u64, now: u64) -> Self {
        Self {
            span: Span::new(Site { activity: Activity::WaitingForGpu, ..site }, now),
            handle,
            misses: 0,
            last_answer: now,
            was_miss: true,
            away: 0,
            has_slept: false,
            saved: TIME_TO_ASK,
            held_from: now,
            held_answers: 0,
            samples: Vec::new(),
            off_cpu: Vec::new(),
        }
    }

    pub fn is_loop(&self) -> bool {
        self.misses >= MISSES
    }

    /// Whether a loop may be off the CPU for this reason.
    pub fn allows(why: Activity) -> bool {
        // An event loop sleeps in `epoll`.
        use Activity::*;
        matches!(
            why,
            Sleeping | WaitingForStream | WaitingForRequest | WaitingForCpu | WaitingForGil
        )
    }

    /// Whether a query from here is this loop's: one function's, though maybe on another line.
    fn is_asked_from(&self, stack: &Stack) -> bool {
        let python = |stack| Stack::frames(stack).filter(|frame| frame.kind == FrameKind::Python);
        let function = |frame: &Frame| (frame.name.clone(), frame.file.clone());
        let own = &self.span.site.stack;
        own == stack || python(own).map(function).eq(python(stack).map(function))
    }

    /// What is left of its CPU time, as it asks again at `now`.
    fn time_left(&self, now: u64) -> Option<u64> {
        let work = (now - self.last_answer).saturating_sub(self.away);
        (self.saved + if self.has_slept { TIME_TO_SLEEP } else { TIME_TO_ASK }).checked_sub(work)
    }

    pub fn was_away(&mut self, span: Span, end: u64) {
        self.away += end - span.start;
        self.has_slept = true;
        self.off_cpu.push((span, end));
    }

    /// A query about `handle` has returned at `now`. Returns whether this may still be a loop.
    pub fn answered(&mut self, handle: u64, is_miss: bool, now: u64) -> bool {
        self.misses = self.misses.saturating_add((is_miss && handle == self.handle).into());
        self.held_answers += 1;
        if self.is_loop() && (is_miss || self.was_miss) {
            self.held_from = now;
            self.held_answers = 0;
            self.samples.clear();
            self.off_cpu.clear();
        }
        self.last_answer = now;
        self.was_miss = is_miss;
        self.away = 0;
        self.has_slept = false;
        let was_chance = !self.is_loop() && !is_miss && handle == self.handle;
        !was_chance && self.held_answers <= MAX_HELD_ANSWERS
    }

    /// Whether it should have asked again by `now`, having been off the CPU for the last `away`.
    pub fn is_stale(&self, now: u64, away: u64) -> bool {
        let pause = now - self.last_answer;
        pause > LONGEST_PAUSE || pause > self.away + away + self.saved + TIME_TO_SLEEP
    }

    /// A call starts at `now`, which is a query if `query` has its stack. Returns whether the loop
    /// goes on.
    pub fn called(&mut self, query: Option<&Stack>, now: u64) -> bool {
        let asks_again = query.is_some_and(|stack| self.is_asked_from(stack));
        let left = self.time_left(now).filter(|_| asks_again);
        left.map(|left| self.saved = left.min(MOST_SAVED)).is_some()
    }

    /// Records the loop, and gives what was held back its ordinary meaning. `away` is as above.
    pub fn end(self, now: u64, away: u64, cpu: &mut CpuTime, sink: &mut RecordBuffer) {
        let mut running = (now - self.held_from).saturating_sub(away);
        self.span.end(self.held_from, sink);
        for (span, end) in self.off_cpu {
            running = running.saturating_sub(end - span.start);
            span.end(end, sink);
        }
        cpu.time += running;
        self.samples.into_iter().for_each(|(site, time)| cpu.sample(site, time));
    }
}
