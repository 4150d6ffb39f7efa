//! Pairs one thread's instants into states and calls, so that all its time is counted once.

mod call;
mod poll;
mod skipped;
#[cfg(test)]
mod tests;

use call::{Call, EARLY_CALL_SAMPLES, is_excused};
pub use call::{Entry, with_status};
use poll::Poll;
use skipped::RecentLaunches;
pub use skipped::SkippedCall;

use super::{
    budget::{Done, SampleToken, ThreadOverhead},
    cpu_time::CpuTime,
    sink::RecordBuffer,
    stacks::{FullStack, PythonStack},
};
use crate::{
    cuda::{Waits, ioctl_structs::Outcome},
    recording::{
        Activity, Detail, Frame, FrameKind, LONG_WAIT, LossCause, Record, Site, Stack, Wait,
    },
};

/// When something happened, and the thread's stack then.
pub struct ResolvedSample {
    pub time: u64,
    pub python: PythonStack,
    pub full: FullStack,
    /// The call that it is in, if that was skipped.
    pub skipped_call: Option<SkippedCall>,
    /// What taking these stacks cost the thread.
    pub cost: u64,
}

impl ResolvedSample {
    pub fn new(time: u64, python: PythonStack, full: FullStack) -> Self {
        Self { time, python, full, skipped_call: None, cost: 0 }
    }

    /// Whether a thread that is asleep here, for this reason, is waiting for the GPU.
    pub fn sleeps_in_driver(&self, why: Activity) -> bool {
        // The driver's own threads, which have no Python frames, sleep there for good.
        self.full.in_driver
            && self.python.stack.depth() > 0
            && matches!(
                why,
                Activity::WaitingForStream | Activity::WaitingForLock | Activity::Sleeping
            )
    }
}

struct Span {
    site: Site,
    start: u64,
    /// Whether the recording already shows it as an open wait.
    is_announced: bool,
}

pub struct Timeline {
    pub account: ThreadOverhead,
    thread: u32,
    start: u64,
    /// All its time so far that is not known to have been off the CPU.
    on_cpu: u64,
    /// Up to here, its time is in `cpu`, or in a span, a call or a poll.
    known_until: u64,
    cpu: CpuTime,
    off_cpu: Option<Span>,
    call: Option<Call>,
    /// A query is no call of the kind above: its time belongs to the loop around it, if any.
    query: Option<(Span, Entry)>,
    poll: Option<Poll>,
    /// How many skipped switches the present time off the CPU stands for.
    stands_for: u64,
    ioctl: Option<(Span, SampleToken)>,
    last_launch: Option<u64>,
    /// Launches before this may not have been probed.
    launches_known_from: u64,
    recent_launches: RecentLaunches,
    /// While the thread may still be where the probes first found it: its stack, and samples in libcuda.
    unmoved: Option<(Option<Stack>, u32)>,
}

impl Timeline {
    /// Takes the thread to be running from `start`.
    pub fn new(thread: u32, start: u64, was_running_before: bool) -> Self {
        Self {
            account: ThreadOverhead::new(start),
            thread,
            start,
            on_cpu: 0,
            known_until: start,
            cpu: CpuTime::default(),
            off_cpu: None,
            call: None,
            query: None,
            poll: None,
            stands_for: 0,
            ioctl: None,
            last_launch: None,
            launches_known_from: 0,
            recent_launches: RecentLaunches::default(),
            unmoved: was_running_before.then_some((None, 0)),
        }
    }

    pub fn sample(&mut self, moment: &ResolvedSample, sink: &mut RecordBuffer) {
        self.seen_running(moment, sink);
        self.look_for_early_call(moment, 1, sink);
        let skipped = self.in_skipped_call(moment, sink);
        match &mut self.call {
            Some(call) => call.samples += 1,
            None => {
                let site = skipped.unwrap_or_else(|| self.site(moment, Activity::Running, sink));
                match &mut self.poll {
                    Some(poll) => poll.samples.push((site, moment.time)),
                    None => self.cpu.sample(site, moment.time),
                }
            }
        }
    }

    /// Says that this much of the time when it seemed to run, it had no CPU.
    pub fn was_delayed(&mut self, delay: u64) {
        self.cpu.delay += delay;
    }

    pub fn left_cpu(&mut self, moment: &ResolvedSample, why: Activity, sink: &mut RecordBuffer) {
        self.seen_running(moment, sink);
        if moment.sleeps_in_driver(why) {
            self.look_for_early_call(moment, EARLY_CALL_SAMPLES, sink);
        }
        if !Poll::allows(why) && self.query.is_none() {
            self.end_poll(sink);
        }
        let skipped = self.in_skipped_call(moment, sink).filter(|site| {
            site.activity == Activity::WaitingForGpu || moment.sleeps_in_driver(why)
        });
        let site = match skipped {
            Some(site) => Site { activity: Activity::WaitingForGpu, ..site },
            None => self.site(moment, why, sink),
        };
        (self.off_cpu, self.stands_for) = (Some(Span::new(site, self.known_until)), 0);
    }

    /// Call just after [`Self::left_cpu`], with how many skipped switches that one stands for.
    pub fn stand_for(&mut self, count: u64) {
        self.stands_for = count;
    }

    /// Call just after [`Self::left_cpu`], with the thread's own CPU clock.
    pub fn check_cpu_clock(&mut self, clock: u64) {
        self.cpu.check_clock(self.known_until, clock);
    }

    pub fn woken(&mut self, time: u64, sink: &mut RecordBuffer) {
        let Some(asleep) = &self.off_cpu else { return };
        let site = Site { activity: Activity::WaitingForCpu, ..asleep.site.clone() };
        self.end_off_cpu(time, sink);
        self.off_cpu = Some(Span::new(site, self.known_until));
    }

    pub fn resumed(&mut self, time: u64, sink: &mut RecordBuffer) {
        // A thread that is new, or was ready to run at the attach, has been waiting for this.
        if self.off_cpu.is_none() && self.call.is_none() {
            self.off_cpu = Some(self.span_with_no_stack(Activity::WaitingForCpu));
        }
        let time = self.cpu.resumed(time, self.known_until);
        self.end_off_cpu(time, sink);
        self.stands_for = 0;
    }

    /// Returns the ioctl's site.
    pub fn ioctl_started(
        &mut self,
        moment: &ResolvedSample,
        name: String,
        ticket: SampleToken,
        sink: &mut RecordBuffer,
    ) -> Site {
        self.seen_running(moment, sink);
        self.ioctl_done(moment.time, None, sink);
        let mut site = self.site(moment, Activity::Ioctl, sink);
        site.stack = site.stack.push(Frame::named(FrameKind::Ioctl, name));
        self.ioctl.insert((Span::new(site, moment.time), ticket)).0.site.clone()
    }

    pub fn ioctl_done(&mut self, time: u64, outcome: Option<&Outcome>, sink: &mut RecordBuffer) {
        let Some((Span { mut site, start, .. }, ticket)) = self.ioctl.take() else { return };
        let mut detail = Detail::default();
        if let Some(outcome) = outcome {
            let object = outcome.object.clone().map(|name| Frame::named(FrameKind::Object, name));
            let failure = outcome.failure().map(|name| Frame::named(FrameKind::Failure, name));
            site.stack =
                object.into_iter().chain(failure).fold(site.stack, |it, frame| it.push(frame));
            (detail.bytes, detail.status) = (outcome.bytes, outcome.status);
        }
        let duration = time.saturating_sub(start);
        self.account.book(ticket, Done { site, detail, start, duration, was_wait: false }, sink);
        if let Some(call) = &mut self.call {
            call.excused += duration;
        }
    }

    /// Some of its events before `time` were dropped, so nothing that is open can be trusted.
    pub fn lost_events(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_all(self.known_until, sink);
        self.last_launch = None;
        self.cpu.forget_clock();
        self.off_cpu = Some(self.span_with_no_stack(Activity::Unknown));
        self.end_off_cpu(time, sink);
    }

    /// Puts all up to `now` into the recording, which may end at any moment.
    pub fn settle(&mut self, now: u64, sink: &mut RecordBuffer) {
        self.advance(self.unannounced_absence().map_or(now, |since| since.min(now)));
        self.extrapolate(now, sink);
        self.end_poll_if_stale(sink);
        self.cpu.settle(sink);
        let waits_for_gpu = self.waits_for_gpu(now);
        let open = match (&mut self.call, &mut self.poll) {
            (Some(call), _) if call.waits() != Waits::Never => {
                waits_for_gpu.then_some(&mut call.span)
            }
            (_, Some(poll)) => poll.is_loop().then_some(&mut poll.span),
            _ => self.off_cpu.as_mut(),
        };
        if let Some(span) = open.filter(|span| !span.is_announced) {
            span.is_announced = true;
            sink.push(Record::Wait(Wait { site: span.site.clone(), start: span.start, end: None }));
        }
    }

    /// As [`Self::settle`], where nothing is known of the time since its last event.
    pub fn settle_samples(&mut self, sink: &mut RecordBuffer) {
        self.cpu.settle(sink);
    }

    /// Ends all that is open, as the thread or the recording ends.
    pub fn close(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_all(time, sink);
        self.account.flush(sink);
        self.extrapolate(time, sink);
        sink.cost.thread_share = sink.cost.thread_share.max(self.cost_share(time));
        self.cpu.close(self.thread, time, sink);
    }

    pub fn known_until(&self) -> u64 {
        self.known_until
    }

    /// Whether it is asking the GPU again and again, so that slowing it costs the job nothing.
    pub fn is_polling(&self) -> bool {
        self.poll.as_ref().is_some_and(Poll::is_loop)
    }

    /// Whether it has been asleep ever since `time`.
    pub fn has_slept_since(&self, time: u64) -> bool {
        self.off_cpu.as_ref().is_some_and(|span| span.start < time)
    }

    /// Whether it is off the CPU, and not for the driver's sake.
    pub fn is_idle(&self) -> bool {
        self.off_cpu.is_some() && self.call.is_none()
    }

    /// Call before any change of state.
    fn advance(&mut self, time: u64) {
        self.on_cpu = self.on_cpu_at(time);
        if self.off_cpu.is_none() && self.call.is_none() && self.poll.is_none() {
            self.cpu.time += time.saturating_sub(self.known_until);
        }
        self.known_until = self.known_until.max(time);
    }

    fn site(&self, moment: &ResolvedSample, activity: Activity, sink: &mut RecordBuffer) -> Site {
        let inner = self.ioctl_span().or(self.call.as_ref().map(|call| &call.span));
        let stack = inner.map_or(&moment.full.stack, |span| &span.site.stack).clone();
        if inner.is_none() {
            [moment.python.damage, moment.full.damage]
                .into_iter()
                .flatten()
                .for_each(|cause| sink.lose(cause, 1));
        }
        Site { thread: self.thread, stack, activity }
    }

    fn ioctl_span(&self) -> Option<&Span> {
        self.ioctl.as_ref().map(|(span, _)| span)
    }

    fn span_with_no_stack(&self, activity: Activity) -> Span {
        Span::new(Site { thread: self.thread, stack: Stack::default(), activity }, self.known_until)
    }

    /// Ends what the thread can no longer be in. No event marks the end of a call that began before
    /// the attach, or was left by an exception.
    fn seen_running(&mut self, moment: &ResolvedSample, sink: &mut RecordBuffer) {
        self.end_off_cpu(moment.time, sink);
        self.excuse(moment.cost);
        let Some(call) = &self.call else { return };
        // A damaged stack proves nothing by differing from another.
        let is_whole = matches!(moment.python.damage, None | Some(LossCause::StackTruncated));
        let has_left_driver =
            call.entry.is_none() && moment.full.damage.is_none() && !moment.full.in_driver;
        if has_left_driver || is_whole && call.python != moment.python.stack {
            self.end_call(moment.time, sink);
        }
    }

    fn end_all(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_off_cpu(time, sink);
        self.ioctl_done(time, None, sink);
        self.end_call(time, sink);
        self.query = None;
        self.end_poll(sink);
    }

    fn end_off_cpu(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.advance(time);
        self.end_poll_if_stale(sink);
        let time = self.known_until;
        let Some(span) = self.off_cpu.take() else { return };
        if let Some(call) = &mut self.call {
            call.away += time - span.start;
            if self.ioctl.is_none() && is_excused(span.site.activity) {
                call.excused += time - span.start;
            }
        }
        let waits_for_gpu = self.waits_for_gpu(time);
        match (&mut self.call, &mut self.poll) {
            (Some(_), _) if waits_for_gpu => {}
            (Some(call), _) if call.waits() != Waits::Never => call.off_cpu.push((span, time)),
            (_, Some(poll)) => poll.was_away(span, time),
            _ => {
                self.stand_in_for_skipped(&span, time);
                span.end(time, sink);
            }
        }
    }
}

impl Span {
    fn new(site: Site, start: u64) -> Self {
        Self { site, start, is_announced: false }
    }

    /// Records it as a wait. One that was announced must be closed by a timed event, however short.
    fn end(self, end: u64, sink: &mut RecordBuffer) {
        let Self { site, start, is_announced } = self;
        if is_announced || end - start > LONG_WAIT {
            sink.push(Record::Wait(Wait { site, start, end: Some(end) }));
        } else if end > start {
            sink.add(site, start, 1, end - start);
        }
    }
}
