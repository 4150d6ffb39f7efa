//! The marks of steps: a trace's own, or else those that a recorder would have made.

use rustc_hash::FxHashMap;

use super::{
    events::{Events, ProfilerStep, Span},
    names::{Kind, Name, Names},
    threads::{ThreadRole, TraceThread},
    timeline::Timeline,
};
use crate::{
    frameworks::{backward, ranges::mark_of},
    recording::{MILLISECOND, MarkKind, Record, Stack, StepMark, StepMarks},
};

/// The profiler takes a moment between two steps. A gap is longer than this,
const LEAST_GAP: i64 = MILLISECOND as i64;
/// and than one part in so many of the step before it.
const GAP_SHARE: i64 = 10;
/// Further stacks share one number.
const MAX_SOURCES: usize = 1 << 10;

/// What an operator's name says about steps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Mark(MarkKind),
    FirstGradient,
    BackwardNode,
    Other,
}

/// A thread that has just made a gradient, as `backward()` does before it starts a pass.
struct Request {
    thread: u32,
    end: i64,
    stack: Stack,
}

#[derive(Default)]
pub struct StepMarker {
    /// Whether the trace has steps of its own, so that no other marks are needed.
    has_own_steps: bool,
    /// Each with its thread's key, the latest first.
    own: Vec<(u32, StepMark)>,
    /// The other marks that are not delivered yet.
    found: Vec<(u32, StepMark)>,
    meanings: FxHashMap<Name, Meaning>,
    sources: FxHashMap<Stack, u32>,
    /// By thread, the end of its latest optimizer's step.
    optimizing_until: FxHashMap<u32, i64>,
    /// By process.
    requests: FxHashMap<u32, Request>,
}

impl StepMarker {
    /// `events` must be in order.
    pub fn new(events: &Events, members: &[TraceThread]) -> Self {
        let mut own = Vec::new();
        for mut steps in events.steps.chunk_by(|step, next| step.thread == next.thread) {
            // Leaving the profiler just after its `step()` makes a step in which nothing runs.
            if let Some((last, others)) = steps.split_last()
                && !has_work(events, last)
            {
                steps = others;
            }
            for (index, step) in steps.iter().enumerate() {
                let thread = members[usize::from(step.thread)].thread.key;
                let mark = |time, kind| (thread, StepMark { time: time as u64, kind, source: 0 });
                own.push(mark(step.start, MarkKind::ProfilerStep));
                let least = LEAST_GAP.max((step.end - step.start) / GAP_SHARE);
                if steps.get(index + 1).is_none_or(|next| next.start - step.end > least) {
                    own.push(mark(step.end, MarkKind::EndOfProfilerSteps));
                }
            }
        }
        own.sort_by_key(|(_, mark)| mark.time);
        own.reverse();
        Self { has_own_steps: !own.is_empty(), own, ..Self::default() }
    }

    /// Call once `timeline` has entered the operator.
    pub fn add_operator(
        &mut self,
        span: &Span,
        member: &TraceThread,
        timeline: &Timeline,
        names: &Names,
    ) {
        if self.has_own_steps {
            return;
        }
        let thread = member.thread.key;
        let process = member.thread.process;
        let meaning = self.meanings.entry(span.name);
        match *meaning.or_insert_with(|| Meaning::of(&names[span.name].name)) {
            Meaning::BackwardNode => {
                if let Some(request) = self.requests.remove(&process) {
                    self.add(request.thread, span.start, MarkKind::Backward, &request.stack);
                }
            }
            _ if member.role == ThreadRole::Autograd => {}
            Meaning::Mark(MarkKind::Optimizer) => {
                let until = self.optimizing_until.entry(thread).or_default();
                if span.start >= *until {
                    *until = span.end;
                    self.add(thread, span.start, MarkKind::Optimizer, timeline.stack());
                }
            }
            Meaning::Mark(kind) => self.add(thread, span.end, kind, timeline.stack()),
            Meaning::FirstGradient if !timeline.is_in_backward(names) => {
                let stack = timeline.stack().clone();
                self.requests.insert(process, Request { thread, end: span.end, stack });
            }
            Meaning::FirstGradient | Meaning::Other => {
                let has_moved_on =
                    |request: &Request| request.thread == thread && span.start > request.end;
                if self.requests.get(&process).is_some_and(has_moved_on) {
                    self.requests.remove(&process);
                }
            }
        }
    }

    pub fn add(&mut self, thread: u32, time: i64, kind: MarkKind, stack: &Stack) {
        if self.has_own_steps {
            return;
        }
        let next = self.sources.len();
        let source = match self.sources.get(stack) {
            Some(&known) => known,
            None if next < MAX_SOURCES => *self.sources.entry(stack.clone()).or_insert(next as u32),
            None => next as u32,
        };
        self.found.push((thread, StepMark { time: time as u64, kind, source }));
    }

    /// Call before each checkpoint.
    pub fn deliver(&mut self, time: u64, deliver: &mut impl FnMut(Record)) {
        let is_due = |(_, mark): &mut (u32, StepMark)| mark.time <= time;
        let mut due = Vec::from_iter(self.found.extract_if(.., is_due));
        due.extend(std::iter::from_fn(|| self.own.pop_if(is_due)));
        due.sort_by_key(|&(thread, mark)| (thread, mark.time));
        for own in due.chunk_by(|(thread, _), (next, _)| thread == next) {
            let marks = Vec::from_iter(own.iter().map(|&(_, mark)| mark));
            StepMarks::pack(own[0].0, &marks).map(Record::StepMarks).for_each(&mut *deliver);
        }
    }
}

impl Meaning {
    fn of(operator: &str) -> Self {
        match mark_of(operator) {
            Some(kind) => Self::Mark(kind),
            None if operator == backward::FIRST_GRADIENT => Self::FirstGradient,
            None if backward::is_autograd_operator(operator) => Self::BackwardNode,
            None => Self::Other,
        }
    }
}

/// Whether an operator or a launch begins in it. A graph's replay needs no operator.
fn has_work(events: &Events, step: &ProfilerStep) -> bool {
    let later = &events.spans[events.spans.partition_point(|span| span.start < step.start)..];
    later.iter().take_while(|span| span.start < step.end).any(|span| match span.kind {
        Kind::Call => events.names[span.name].name.contains("Launch"),
        kind => kind == Kind::Operator,
    })
}
