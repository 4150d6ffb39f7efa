//! Sweeps through a trace in time order, and makes the records that a recorder would have written.

use rustc_hash::FxHashMap;

use super::{
    backward, calls,
    events::{Events, GpuEvent, Span},
    join::NO_CALL,
    names::{CallStack, Kind, Name},
    queue::{Queue, Submission},
    stacks::Stacks,
    steps::StepMarker,
    tensors::{Change, MemoryEvent, Tensors},
    threads::{ThreadRole, ThreadTable, TraceThread},
    timeline::Timeline,
};
use crate::{
    probes::Role,
    recording::{
        Activity, Checkpoint, Hole, LONG_PAUSE, MarkKind, Pause, Record, SECOND, Site, Sum,
    },
};

/// A dense trace gets more checkpoints, since the analysis holds states until one comes.
const SPANS_BETWEEN_CHECKPOINTS: u32 = 100_000;
/// A checkpoint visits every thread, so one is made only after an event for each this many threads.
const THREADS_PER_EVENT: usize = 256;

struct Sweep<'a, F> {
    members: &'a [TraceThread],
    /// One for each member.
    timelines: Vec<Timeline>,
    stacks: Stacks<'a>,
    queue: Queue<'a>,
    /// Those that `tensors` has not had yet.
    memory: &'a [MemoryEvent],
    tensors: Tensors,
    steps: StepMarker,
    roles: FxHashMap<Name, Option<Role>>,
    /// Whether a graph is being captured, so that a call with no work did not run.
    is_capturing: bool,
    /// Whether the latest call was a launch whose kernels are not in the trace.
    lacks_work: bool,
    /// The latest one, so that consecutive such launches make only one.
    hole: Hole,
    next_checkpoint: i64,
    events_since_checkpoint: usize,
    deliver: F,
}

/// Delivers the threads' states and calls, and the GPUs' operations. `events` must be in order.
pub fn sweep(events: &Events, threads: &ThreadTable, end: i64, deliver: impl FnMut(Record)) {
    let (mut joined, unmatched) =
        events.work.split_at(events.work.partition_point(|work| work.link != NO_CALL));
    let timeline = |member: &TraceThread| match member.role {
        _ if member.is_main => Timeline::new(member.thread.key, Some(0), end),
        ThreadRole::Autograd => Timeline::new(member.thread.key, None, 0),
        _ => Timeline::new(member.thread.key, None, member.last),
    };
    let mut sweep = Sweep {
        members: &threads.members,
        timelines: threads.members.iter().map(timeline).collect(),
        stacks: Stacks::new(&events.names),
        queue: Queue::new(unmatched, threads.only_cuda_user()),
        memory: &events.memory,
        tensors: Tensors::default(),
        steps: StepMarker::new(events, &threads.members),
        roles: FxHashMap::default(),
        is_capturing: false,
        lacks_work: false,
        hole: Hole::default(),
        next_checkpoint: SECOND as i64,
        events_since_checkpoint: 0,
        deliver,
    };
    for (span, index) in events.spans.iter().zip(0_u32..) {
        let work;
        (work, joined) =
            joined.split_at(joined.iter().take_while(|work| work.link == index).count());
        let has_lines = span.kind == Kind::Operator && !events.has_python_spans;
        sweep.deliver_gpu_work(span.start);
        sweep.follow_tensors(span.start - 1);
        sweep.enter(span, CallStack(if has_lines { span.link } else { 0 }), work);
        if std::mem::take(&mut sweep.lacks_work) {
            // The work may have the id of a call inside this one.
            let next = joined.first();
            if next.is_none_or(|work| events.spans[work.link as usize].start >= span.end) {
                sweep.leave_hole(span, next.map_or(end, |work| work.start));
            }
        }
        if (index + 1).is_multiple_of(SPANS_BETWEEN_CHECKPOINTS) {
            sweep.next_checkpoint = span.start;
        }
        sweep.checkpoint_if_due(span.start);
    }
    sweep.deliver_gpu_work(end);
    sweep.checkpoint(end, true);
}

impl<'a, F: FnMut(Record)> Sweep<'a, F> {
    fn deliver_gpu_work(&mut self, until: i64) {
        while let Some(start) = self.queue.next_start().filter(|&start| start <= until) {
            self.queue.pop(&mut self.stacks).into_iter().for_each(&mut self.deliver);
            self.checkpoint_if_due(start);
        }
    }

    /// Call before any thread has advanced beyond `until`.
    fn follow_tensors(&mut self, until: i64) {
        while let Some((event, later)) = self.memory.split_first()
            && event.time <= until
        {
            self.memory = later;
            let index = usize::from(event.thread);
            let timeline = &mut self.timelines[index];
            // In whole microseconds, an allocation often ties with the end of its operator.
            timeline.close_spans(event.time - 1, &mut self.stacks, &mut self.deliver);
            let is_by_backward =
                event.change == Change::Freed && timeline.is_in_backward(self.stacks.names);
            let stack = timeline.stack().clone();
            let site = Site { thread: timeline.key, stack, activity: Activity::Allocate };
            self.tensors.add(event, self.members[index].thread.process, site, is_by_backward);
        }
    }

    /// Kineto drops records when its buffers are full. What was queued next had to wait for them.
    fn leave_hole(&mut self, launch: &Span, until: i64) {
        let process = self.members[usize::from(launch.thread)].thread.process;
        let end = Some(until.max(launch.start) as u64);
        if (self.hole.process, self.hole.end) != (process, end) {
            self.hole = Hole { process, start: launch.start as u64, end };
            (self.deliver)(Record::Hole(self.hole.clone()));
        }
    }

    fn checkpoint_if_due(&mut self, time: i64) {
        self.events_since_checkpoint += 1;
        let is_worthwhile =
            self.events_since_checkpoint * THREADS_PER_EVENT >= self.timelines.len();
        if time >= self.next_checkpoint && is_worthwhile {
            self.events_since_checkpoint = 0;
            self.checkpoint(time, false);
            self.next_checkpoint = time.saturating_add(SECOND as i64);
        }
    }

    fn checkpoint(&mut self, time: i64, is_last: bool) {
        self.follow_tensors(if is_last { time } else { time - 1 });
        self.tensors.deliver(time as u64, is_last, &mut self.deliver);
        self.steps.deliver(time as u64, &mut self.deliver);
        for timeline in &mut self.timelines {
            timeline.advance(time, CallStack::default(), &mut self.stacks, &mut self.deliver);
        }
        let checkpoint = Checkpoint { time: time as u64, is_last, ..Checkpoint::default() };
        (self.deliver)(Record::Checkpoint(checkpoint));
    }

    fn enter(&mut self, span: &Span, call_stack: CallStack, work: &'a [GpuEvent]) {
        let index = usize::from(span.thread);
        let member = &self.members[index];
        let timeline = &mut self.timelines[index];
        timeline.advance(span.start, call_stack, &mut self.stacks, &mut self.deliver);
        if member.role == ThreadRole::Autograd && timeline.is_between_spans() {
            self.find_caller(index, span.start);
        }
        if span.kind != Kind::Call {
            let timeline = &mut self.timelines[index];
            timeline.enter(span, call_stack, Activity::Traced, &mut self.stacks);
            if span.kind == Kind::Operator {
                self.steps.add_operator(span, member, timeline, self.stacks.names);
            }
            return;
        }
        // The runtime's call into the driver counts as part of the runtime's call.
        let is_runtime = |name| self.stacks.names[name].name.starts_with("cuda");
        if is_runtime(span.name) || !self.timelines[index].call().is_some_and(is_runtime) {
            self.enter_call(span, work);
        }
        let submission = Submission {
            process: member.thread.process,
            thread: member.thread.key,
            stack: self.timelines[index].stack().clone(),
            returned: span.end,
        };
        work.iter().for_each(|work| self.queue.push(work, submission.clone()));
    }

    fn enter_call(&mut self, span: &Span, work: &[GpuEvent]) {
        let names = self.stacks.names;
        let by_name = || calls::role_by_name(&names[span.name].name);
        let role = self
            .roles
            .entry(span.name)
            .or_insert_with(by_name)
            .or_else(|| calls::role_by_work(work.first()?));
        let has_work = !work.is_empty();
        // A graph's replay is one launch, whatever it holds.
        let work = if role == Some(Role::LaunchGraph) { &[] } else { work };
        let mut details = work.iter().map(|work| calls::detail(work, names));
        let mut detail = details.next().unwrap_or_default();
        detail.bytes = details.fold(detail.bytes, |sum, next| sum?.checked_add(next.bytes?));

        let backlog = self.queue.backlog_during(span);
        let waits = role.map(|role| role.waits_behind(backlog, &detail));
        let is_wait = waits.is_some_and(|waits| waits.is_wait_after(span.end.abs_diff(span.start)));
        let state = if is_wait { Activity::WaitingForGpu } else { Activity::Traced };
        let timeline = &mut self.timelines[usize::from(span.thread)];
        timeline.enter(span, CallStack::default(), state, &mut self.stacks);

        if let Some(role @ (Role::BeginCapture | Role::EndCapture)) = role {
            self.is_capturing = role == Role::BeginCapture;
        }
        let Some(mut activity) = role.and_then(Role::activity) else { return };
        let queues = matches!(activity, Activity::Launch | Activity::Copy | Activity::Set);
        if queues && work.is_empty() && self.is_capturing {
            activity = Activity::Captured;
        }
        if role == Some(Role::LaunchGraph) && activity == Activity::Launch {
            self.steps.add(timeline.key, span.start, MarkKind::Replay, timeline.stack());
        }
        self.lacks_work = activity == Activity::Launch && !has_work;
        let kernel = work.first().filter(|_| activity == Activity::Launch).map(|work| work.name);
        let stack = self.stacks.extend(timeline.stack(), kernel.as_slice());
        let site = Site { thread: timeline.key, stack, activity };
        let first = span.start as u64;
        let duration = span.end.abs_diff(span.start);
        let sum = Sum { site, detail, first, last: first, count: 1, duration, weight: 1.0 };
        (self.deliver)(Record::Sum(sum));
        if activity == Activity::Launch
            && let Some(start) = timeline.last_launch.replace(first)
            && first.saturating_sub(start) > LONG_PAUSE
        {
            (self.deliver)(Record::Pause(Pause { thread: timeline.key, start, end: first }));
        }
    }

    fn find_caller(&mut self, autograd: usize, time: i64) {
        let process = self.members[autograd].thread.process;
        let mut others = Vec::new();
        for (member, timeline) in self.members.iter().zip(&mut self.timelines) {
            if member.role == ThreadRole::Model && member.thread.process == process {
                timeline.close_spans(time, &mut self.stacks, &mut self.deliver);
                others.push(timeline);
            }
        }
        self.timelines[autograd].base = backward::caller_stack(&mut others, &mut self.stacks);
    }
}
