//! Puts events in the order of time.

use std::cmp::Reverse;

use super::{events::Events, names::Kind};
use crate::recording::SECOND;

impl Events {
    /// Leaves spans by time and work by call, with times from zero. Returns the old zero, and the end.
    pub fn put_in_order(&mut self) -> (i64, u64) {
        self.spans
            .sort_unstable_by_key(|span| (span.start, Reverse(span.end), span.kind, span.order));
        self.drop_untimed();
        self.join();

        let spans = self.spans.iter_mut().map(|span| (&mut span.start, &mut span.end));
        let first_step = self.steps.map(|(start, _)| start);
        let first_other = self.work.iter().map(|work| work.start).chain(first_step).min();
        let work = self.work.iter_mut().map(|work| (&mut work.start, &mut work.end));
        let mut times = spans.chain(work).peekable();
        let origin = times
            .peek()
            .map(|(start, _)| **start)
            .into_iter()
            .chain(first_other)
            .min()
            .unwrap_or(0);
        // A step that was never left lasts until the trace was processed.
        let last_step = self.steps.map(|(_, end)| end.min(self.traced_until.unwrap_or(end)));
        let mut last = last_step.map_or(0, |end| end.saturating_sub(origin).max(0));
        for (start, end) in times {
            (*start, *end) = (start.saturating_sub(origin), end.saturating_sub(origin));
            last = last.max(*end);
        }
        (origin, last as u64)
    }

    /// CUPTI gives zero for a time that it could not take, which would stretch the trace over years.
    fn drop_untimed(&mut self) {
        let calls =
            self.spans.iter().take_while(|it| it.kind == Kind::Call && it.start <= 0).count();
        if self.spans.get(calls).is_some_and(|first| first.start > 60 * SECOND as i64) {
            self.spans.drain(..calls);
            let untimed = (calls + self.work.extract_if(.., |work| work.start <= 0).count()) as u64;
            (self.broken, self.lost) = (self.broken + untimed, self.lost + untimed);
        }
    }
}
