//! Sorts a trace's events, and makes their times start at zero.

use std::cmp::Reverse;

use super::{events::Events, join, names::Kind};
use crate::recording::SECOND;

/// Sorts GPU events by their call, steps by thread and time, and the rest by time. Returns the old
/// time of the new zero, and the end.
pub fn sort_and_rebase(events: &mut Events) -> (i64, u64) {
    events
        .spans
        .sort_unstable_by_key(|span| (span.start, Reverse(span.end), span.kind, span.order));
    drop_untimed(events);
    join::link_to_calls(events);
    events.steps.sort_by_key(|step| (step.thread, step.start));
    events.memory.sort_by_key(|event| event.time);

    let first_span = events.spans.first().map(|span| span.start);
    let first_step = events.steps.iter().map(|step| step.start).min();
    let starts = events.work.iter().map(|work| work.start);
    let origin = starts.chain(first_span).chain(first_step).min().unwrap_or(0);
    // A step that was never left lasts until the trace was processed.
    for step in &mut events.steps {
        step.end = step.end.min(events.traced_until.unwrap_or(step.end)).max(step.start);
    }
    let mut last = 0;
    let steps = events.steps.iter_mut().map(|step| (&mut step.start, &mut step.end));
    let spans = events.spans.iter_mut().map(|span| (&mut span.start, &mut span.end));
    let work = events.work.iter_mut().map(|work| (&mut work.start, &mut work.end));
    for (start, end) in spans.chain(work).chain(steps) {
        *start = start.saturating_sub(origin);
        *end = end.saturating_sub(origin);
        last = last.max(*end);
    }
    for event in &mut events.memory {
        event.time = event.time.saturating_sub(origin).clamp(0, last);
    }
    (origin, last as u64)
}

/// CUPTI gives zero for a time that it could not take, which would stretch the trace over years.
fn drop_untimed(events: &mut Events) {
    let spans = &mut events.spans;
    let calls = spans.iter().take_while(|span| span.kind == Kind::Call && span.start <= 0).count();
    if spans.get(calls).is_some_and(|first| first.start > 60 * SECOND as i64) {
        spans.drain(..calls);
        let untimed = (calls + events.work.extract_if(.., |work| work.start <= 0).count()) as u64;
        events.broken += untimed;
        events.lost += untimed;
    }
}
