//! Tells a loop that asks the GPU "are you done?" from a passing question.
//!
//! The time since a "not yet" is held back, until it is clear whether the thread asks again at once.

use super::{Span, Timeline};
use crate::{
    capture::sink::RecordBuffer,
    recording::{Activity, Frame, FrameKind, MILLISECOND, Site, Stack},
};

/// This many "not yet"s about one thing make a loop.
const MISSES: u32 = 4;
/// A loop does no work between its questions. This much CPU time it needs to ask again, or to sleep.
const TIME_TO_ASK: u64 = 25_000;
const TIME_TO_SLEEP: u64 = 300_000;
/// What it does not use it may save up, to outlast an interrupt.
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
}

impl Timeline {
    /// A query from `site`, about `handle`, has just returned.
    pub(super) fn answered(
        &mut self,
        site: Site,
        handle: u64,
        is_miss: bool,
        sink: &mut RecordBuffer,
    ) {
        let now = self.known_until;
        if is_miss && self.poll.is_none() {
            self.poll = Some(Poll {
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
            });
        }
        let Some(poll) = &mut self.poll else { return };
        poll.misses = poll.misses.saturating_add((is_miss && handle == poll.handle).into());
        poll.held_answers += 1;
        if poll.is_loop() && (is_miss || poll.was_miss) {
            (poll.held_from, poll.held_answers) = (now, 0);
            poll.samples.clear();
            poll.off_cpu.clear();
        }
        (poll.last_answer, poll.was_miss, poll.away, poll.has_slept) = (now, is_miss, 0, false);
        let was_chance = !poll.is_loop() && !is_miss && handle == poll.handle;
        if was_chance || poll.held_answers > MAX_HELD_ANSWERS {
            self.end_poll(sink);
        }
    }

    pub(super) fn end_poll_if_stale(&mut self, sink: &mut RecordBuffer) {
        let Some(poll) = self.poll.as_ref().filter(|_| self.query.is_none()) else { return };
        let pause = self.known_until - poll.last_answer;
        let most_needed = poll.away + self.time_off_cpu() + poll.saved + TIME_TO_SLEEP;
        if pause > LONGEST_PAUSE || pause > most_needed {
            self.end_poll(sink);
        }
    }

    /// A call starts, which is a query if `query` has its stack.
    pub(super) fn continue_or_end_poll(&mut self, query: Option<&Stack>, sink: &mut RecordBuffer) {
        let Some(poll) = &mut self.poll else { return };
        let asks_again = query.is_some_and(|stack| poll.is_asked_from(stack));
        match poll.time_left(self.known_until).filter(|_| asks_again) {
            Some(left) => poll.saved = left.min(MOST_SAVED),
            None => self.end_poll(sink),
        }
    }

    /// Records the loop, and gives what was held back its ordinary meaning.
    pub(super) fn end_poll(&mut self, sink: &mut RecordBuffer) {
        let Some(poll) = self.poll.take() else { return };
        let mut running = (self.known_until - poll.held_from).saturating_sub(self.time_off_cpu());
        poll.span.end(poll.held_from, sink);
        for (away, end) in poll.off_cpu {
            running = running.saturating_sub(end - away.start);
            away.end(end, sink);
        }
        self.cpu.time += running;
        poll.samples.into_iter().for_each(|(site, time)| self.cpu.sample(site, time));
    }

    fn time_off_cpu(&self) -> u64 {
        self.off_cpu.as_ref().map_or(0, |span| self.known_until.saturating_sub(span.start))
    }
}
