//! Follows one thread through its spans, and delivers its states.
//!
//! Spans need not nest. An annotation starts inside `__enter__` and ends inside `__exit__`, so a
//! stack is whatever is open, in the order of starting.

use super::{
    events::Span,
    names::{CallStack, Kind, MAX_DEPTH, Name, Names},
    stacks::Stacks,
};
use crate::{
    frameworks::backward,
    recording::{Activity, Frame, Record, Site, Stack, Wait},
};

/// The name of the gap frame for a thread's time between spans.
pub const BETWEEN: &str = "between traced events";

struct Open {
    name: Name,
    call_stack: CallStack,
    kind: Kind,
    end: i64,
    /// The earliest end of this span and those outside it.
    next_end: i64,
    stack: Stack,
    state: Activity,
}

#[derive(Default)]
pub struct Timeline {
    /// A [`Thread::key`](crate::recording::Thread::key).
    pub key: u32,
    /// Time between spans gets a state only up to this.
    lives_until: i64,
    /// Up to when states have been delivered. `None` before its first span.
    known_until: Option<i64>,
    /// The frames outside all its spans.
    pub base: Stack,
    /// Where it is taken to be until its next span, if that is known.
    pub assumed_stack: Option<Stack>,
    /// Its latest operator's `Call stack`.
    pub last_call_stack: CallStack,
    pub last_launch: Option<u64>,
    open: Vec<Open>,
}

impl Timeline {
    pub fn new(key: u32, known_until: Option<i64>, lives_until: i64) -> Self {
        Self { key, known_until, lives_until, ..Self::default() }
    }

    pub fn is_between_spans(&self) -> bool {
        self.open.is_empty()
    }

    pub fn stack(&self) -> &Stack {
        self.open.last().map_or(&self.base, |open| &open.stack)
    }

    /// The spans that it is in, outermost first.
    pub fn operators(&self) -> impl Iterator<Item = (Name, CallStack)> {
        self.open.iter().map(|open| (open.name, open.call_stack))
    }

    /// Whether it is in a node of the autograd graph.
    pub fn is_in_backward(&self, names: &Names) -> bool {
        let mut operators = self.open.iter().filter(|open| open.kind == Kind::Operator);
        operators.any(|open| backward::is_autograd_operator(&names[open.name].name))
    }

    /// The CUDA call that it is in.
    pub fn call(&self) -> Option<Name> {
        self.open.last().filter(|open| open.kind == Kind::Call).map(|open| open.name)
    }

    /// Delivers its states up to `time`. `next` is the stack of an operator that starts then.
    pub fn advance(
        &mut self,
        time: i64,
        next: CallStack,
        stacks: &mut Stacks<'_>,
        deliver: &mut impl FnMut(Record),
    ) {
        self.close_spans(time, stacks, deliver);
        let until = if self.is_between_spans() { time.min(self.lives_until) } else { time };
        self.deliver_state(until, next, stacks, deliver);
    }

    /// Leaves the spans that end by `time`.
    pub fn close_spans(
        &mut self,
        time: i64,
        stacks: &mut Stacks<'_>,
        deliver: &mut impl FnMut(Record),
    ) {
        while let Some(end) = self.open.last().map(|open| open.next_end).filter(|&end| end <= time)
        {
            self.deliver_state(end, CallStack::default(), stacks, deliver);
            let outermost = self.open.iter().rposition(|open| open.next_end > end);
            let inner = self.open.split_off(outermost.map_or(0, |index| index + 1));
            for open in inner.into_iter().filter(|open| open.end > end) {
                self.reopen(open, stacks);
            }
        }
    }

    /// Call once it has advanced to the span's start.
    pub fn enter(
        &mut self,
        span: &Span,
        call_stack: CallStack,
        state: Activity,
        stacks: &mut Stacks<'_>,
    ) {
        // Nothing happens inside a CUDA call. Rounding makes it seem so.
        self.open.pop_if(|open| open.kind == Kind::Call);
        self.known_until = Some(span.start);
        if span.kind == Kind::Operator {
            self.last_call_stack = call_stack;
            self.assumed_stack = None;
        }
        if self.open.len() < MAX_DEPTH || span.kind == Kind::Call {
            let Span { name, kind, end, .. } = *span;
            let stack = Stack::default();
            self.reopen(Open { name, call_stack, kind, end, next_end: end, stack, state }, stacks);
        }
    }

    fn reopen(&mut self, mut open: Open, stacks: &mut Stacks<'_>) {
        let outer = self.open.last();
        open.next_end = outer.map_or(open.end, |outer| outer.next_end.min(open.end));
        let adds_lines = open.call_stack != CallStack::default()
            && outer.is_none_or(|outer| outer.call_stack != open.call_stack);
        open.stack = if adds_lines {
            let operators = self.operators().chain([(open.name, open.call_stack)]);
            stacks.interleave(&self.base, stacks.names.frames_of(open.call_stack), operators)
        } else {
            stacks.extend(self.stack(), &[open.name])
        };
        self.open.push(open);
    }

    fn deliver_state(
        &mut self,
        until: i64,
        next: CallStack,
        stacks: &mut Stacks<'_>,
        deliver: &mut impl FnMut(Record),
    ) {
        let Some(start) = self.known_until.filter(|&start| start < until) else { return };
        self.known_until = Some(until);
        let (stack, activity) = match self.open.last() {
            Some(open) => (open.stack.clone(), open.state),
            None => {
                let assumed_stack = self.assumed_stack.clone();
                let known =
                    assumed_stack.unwrap_or_else(|| stacks.common(self.last_call_stack, next));
                (stacks.push(&known, Frame::gap(BETWEEN)), Activity::Traced)
            }
        };
        let site = Site { thread: self.key, stack, activity };
        deliver(Record::Wait(Wait { site, start: start as u64, end: Some(until as u64) }));
    }
}
