//! Queues GPU events from their calls until their starts, so that records come in time order.

use std::collections::BTreeMap;

use super::{
    calls,
    events::{GpuEvent, Span},
    stacks::Stacks,
};
use crate::{
    probes::{Backlog, FULL_QUEUE},
    recording::{Activity, Frame, Operation, Record, Site, Stack, WithSite},
};

/// The call that queued a GPU event.
#[derive(Clone)]
pub struct Submission {
    pub process: u32,
    pub thread: u32,
    pub stack: Stack,
    pub returned: i64,
}

pub struct Queue<'a> {
    /// By start, and by order of arrival.
    waiting: BTreeMap<(i64, u32), (&'a GpuEvent, Submission)>,
    arrivals: u32,
    /// The work that has no call, by start.
    unmatched: &'a [GpuEvent],
    unknown_call: Submission,
    /// The end of all the work that has been queued.
    busy_until: i64,
}

impl<'a> Queue<'a> {
    pub fn new(unmatched: &'a [GpuEvent], process: u32) -> Self {
        let stack = Stack::default().push(Frame::gap(Operation::NO_LAUNCH));
        let unknown_call = Submission { process, thread: 0, stack, returned: i64::MAX };
        Self { waiting: BTreeMap::new(), arrivals: 0, unmatched, unknown_call, busy_until: 0 }
    }

    pub fn push(&mut self, work: &'a GpuEvent, submission: Submission) {
        self.arrivals = self.arrivals.wrapping_add(1);
        self.busy_until = self.busy_until.max(work.end);
        self.waiting.insert((work.start, self.arrivals), (work, submission));
    }

    /// What a call had to wait behind. Work that ends in its first half cannot be why it was slow.
    pub fn backlog_during(&self, call: &Span) -> Backlog {
        if self.busy_until <= call.start.midpoint(call.end) {
            Backlog::Empty
        } else if self.waiting.len() + self.unmatched.len() < FULL_QUEUE {
            Backlog::Short
        } else {
            Backlog::Long
        }
    }

    pub fn next_start(&self) -> Option<i64> {
        let waiting = self.waiting.first_key_value().map(|(&(start, _), _)| start);
        waiting.into_iter().chain(self.unmatched.first().map(|work| work.start)).min()
    }

    /// The operation that starts next.
    pub fn pop(&mut self, stacks: &mut Stacks<'_>) -> Option<Record> {
        let (work, submission) =
            if self.unmatched.first().map(|work| work.start) == self.next_start() {
                (self.unmatched.split_off_first()?, self.unknown_call.clone())
            } else {
                self.waiting.pop_first()?.1
            };
        self.busy_until = self.busy_until.max(work.end);
        let activity = work.activity();
        let kernel = (activity == Activity::Launch).then_some(work.name);
        let stack = stacks.extend(&submission.stack, kernel.as_slice());
        let what = Operation {
            process: submission.process,
            device: work.device,
            stream: work.stream,
            start: work.start as u64,
            duration: work.end.abs_diff(work.start),
            queued_for: (work.start - submission.returned).max(0) as u64,
            detail: calls::detail(work, stacks.names),
        };
        Some(Record::Operation(WithSite {
            site: Site { thread: submission.thread, stack, activity },
            what,
        }))
    }
}
