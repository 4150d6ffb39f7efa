//! Pairs one thread's instants into states and calls, so that all its time is counted once.

use gpuprof_common::thinning::QUIET_TIME;

use super::{
    call::{Call, CompletedCall, EARLY_CALL_SAMPLES, EarlyCallDetector, SampleToken, is_excused},
    cpu_time::CpuTime,
    poll::Poll,
    skipped::Launches,
    span::Span,
};
use crate::{
    capture::{
        driver::{CallEntry, with_status},
        sink::RecordBuffer,
        symbolize::{ResolvedSample, call_stack},
    },
    cuda::{self, ioctl_structs::Outcome},
    probes::Waits,
    recording::{Activity, Detail, Frame, FrameKind, LONG_PAUSE, Pause, Record, Site, Stack},
};

const EARLY_CALL_NAME: &str = "(call begun before the attach)";

pub struct Timeline {
    /// For the next stage to take.
    pub completed: Vec<CompletedCall>,
    pub launches: Launches,
    /// When it last made a driver call that was sent.
    last_call: Option<u64>,
    thread: u32,
    on_cpu: u64,
    /// Up to here, its time is in `cpu`, or in a span, a call or a poll.
    known_until: u64,
    cpu: CpuTime,
    off_cpu: Option<Span>,
    call: Option<Call>,
    /// With its start. It is kept apart from `call`, as its time belongs to the loop around it, if any.
    query: Option<(CallEntry, u64)>,
    poll: Option<Poll>,
    /// How many skipped switches the present time off the CPU stands for.
    stands_for: u64,
    ioctl: Option<(Span, SampleToken)>,
    /// While the thread may still be where the probes first found it.
    early_call: Option<EarlyCallDetector>,
}

impl Timeline {
    /// Takes the thread to be running from `start`.
    pub fn new(thread: u32, start: u64, was_running_before: bool) -> Self {
        Self {
            completed: Vec::new(),
            launches: Launches::default(),
            last_call: None,
            thread,
            on_cpu: 0,
            known_until: start,
            cpu: CpuTime::default(),
            off_cpu: None,
            call: None,
            query: None,
            poll: None,
            stands_for: 0,
            ioctl: None,
            early_call: was_running_before.then(EarlyCallDetector::default),
        }
    }

    pub fn sample(&mut self, sample: &ResolvedSample, sink: &mut RecordBuffer) {
        self.seen_running(sample, sink);
        self.look_for_early_call(sample, 1, sink);
        let skipped = self.in_skipped_call(sample, sink);
        match &mut self.call {
            Some(call) => call.samples += 1,
            None => {
                let site = skipped.unwrap_or_else(|| self.site(sample, Activity::Running, sink));
                match &mut self.poll {
                    Some(poll) => poll.samples.push((site, sample.time)),
                    None => self.cpu.sample(site, sample.time),
                }
            }
        }
    }

    /// Says that this much of the time when it seemed to run, it had no CPU.
    pub fn was_delayed(&mut self, delay: u64) {
        self.cpu.delay += delay;
    }

    pub fn left_cpu(&mut self, sample: &ResolvedSample, why: Activity, sink: &mut RecordBuffer) {
        self.seen_running(sample, sink);
        if sample.sleeps_in_driver(why) {
            self.look_for_early_call(sample, EARLY_CALL_SAMPLES, sink);
        }
        if !Poll::allows(why) && self.query.is_none() {
            self.end_poll(sink);
        }
        let skipped = self.in_skipped_call(sample, sink).filter(|site| {
            site.activity == Activity::WaitingForGpu || sample.sleeps_in_driver(why)
        });
        let site = match skipped {
            Some(site) => Site { activity: Activity::WaitingForGpu, ..site },
            None => self.site(sample, why, sink),
        };
        self.off_cpu = Some(Span::new(site, self.known_until));
        self.stands_for = 0;
    }

    /// As [`Self::left_cpu`], for a context switch that eBPF has reported with the thread's own CPU
    /// clock. It stands for `skipped` others.
    pub fn switched_out(
        &mut self,
        sample: &ResolvedSample,
        why: Activity,
        cpu_clock: u64,
        skipped: u64,
        sink: &mut RecordBuffer,
    ) {
        self.left_cpu(sample, why, sink);
        self.stands_for = skipped;
        self.cpu.check_clock(self.known_until, cpu_clock);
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

    pub fn called(
        &mut self,
        sample: &ResolvedSample,
        entry: CallEntry,
        token: SampleToken,
        sink: &mut RecordBuffer,
    ) {
        self.seen_running(sample, sink);
        self.early_call = None;
        self.last_call = Some(sample.time);
        self.ioctl_done(sample.time, None);
        self.end_call(sample.time, sink);
        count_damage(sample, sink);

        let activity = entry.site.activity;
        let query = (activity == Activity::Query).then_some(&entry.site.stack);
        if self.poll.as_mut().is_some_and(|poll| !poll.called(query, self.known_until)) {
            self.end_poll(sink);
        }
        if activity == Activity::Launch
            && let Some(start) = self.launches.last_time.replace(sample.time)
            && sample.time.saturating_sub(start) > LONG_PAUSE
            && !self.launches.is_between_windows
        {
            sink.push(Record::Pause(Pause { thread: self.thread, start, end: sample.time }));
        }
        match activity {
            Activity::Query => self.query = Some((entry, sample.time)),
            _ => self.start_call(sample, entry.site.clone(), Some((entry, token))),
        }
    }

    /// `detail` replaces what was known at the start.
    pub fn returned(&mut self, time: u64, mut detail: Detail, sink: &mut RecordBuffer) {
        if let Some((CallEntry { site, handle, .. }, start)) = self.query.take() {
            self.end_off_cpu(time, sink);
            let is_miss = detail.status == cuda::NOT_READY;
            detail.status = if is_miss { 0 } else { detail.status };
            let duration = time.saturating_sub(start);
            sink.add_call(with_status(site.clone(), detail.status), detail, start, duration);
            let now = self.known_until;
            if is_miss && self.poll.is_none() {
                self.poll = Some(Poll::new(site, handle, now));
            }
            if self.poll.as_mut().is_some_and(|poll| !poll.answered(handle, is_miss, now)) {
                self.end_poll(sink);
            }
        } else if let Some(Call { entry: Some((entry, _)), .. }) = &mut self.call {
            entry.detail = detail;
            self.end_call(time, sink);
        }
    }

    /// Says that gpuprof itself took `time` of the call that the thread is in.
    pub fn excuse(&mut self, time: u64) {
        if let Some(call) = self.call.as_mut().filter(|_| self.ioctl.is_none()) {
            call.excused += time;
        }
    }

    /// Returns the ioctl's site.
    pub fn ioctl_started(
        &mut self,
        sample: &ResolvedSample,
        name: String,
        token: SampleToken,
        sink: &mut RecordBuffer,
    ) -> Site {
        self.seen_running(sample, sink);
        self.ioctl_done(sample.time, None);
        let mut site = self.site(sample, Activity::Ioctl, sink);
        site.stack = site.stack.push(Frame::named(FrameKind::Ioctl, name));
        self.ioctl.insert((Span::new(site, sample.time), token)).0.site.clone()
    }

    pub fn ioctl_done(&mut self, time: u64, outcome: Option<&Outcome>) {
        let Some((Span { mut site, start, .. }, token)) = self.ioctl.take() else { return };
        let mut detail = Detail::default();
        if let Some(outcome) = outcome {
            let object = outcome.object.clone().map(|name| Frame::named(FrameKind::Object, name));
            let failure = outcome.failure().map(|name| Frame::named(FrameKind::Failure, name));
            site.stack = object
                .into_iter()
                .chain(failure)
                .fold(site.stack, |stack, frame| stack.push(frame));
            detail.bytes = outcome.bytes;
            detail.status = outcome.status;
        }
        let duration = time.saturating_sub(start);
        self.completed.push(CompletedCall {
            site,
            detail,
            start,
            duration,
            was_wait: false,
            token,
        });
        if let Some(call) = &mut self.call {
            call.excused += duration;
        }
    }

    /// Some of its events before `time` were dropped, so nothing that is open can be trusted.
    pub fn lost_events(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_all(self.known_until, sink);
        self.launches.last_time = None;
        self.cpu.forget_clock();
        self.off_cpu = Some(self.span_with_no_stack(Activity::Unknown));
        self.end_off_cpu(time, sink);
    }

    /// Records all up to `now`, or up to `away_since` if it left the CPU then with no event.
    pub fn flush(&mut self, now: u64, away_since: Option<u64>, sink: &mut RecordBuffer) {
        self.advance(away_since.filter(|_| !self.is_off_cpu()).map_or(now, |since| since.min(now)));
        self.end_poll_if_stale(sink);
        self.cpu.flush(sink);
        let waits_for_gpu = self.waits_for_gpu(now);
        let open = match (&mut self.call, &mut self.poll) {
            (Some(call), _) if call.waits() != Waits::Never => {
                waits_for_gpu.then_some(&mut call.span)
            }
            (_, Some(poll)) => poll.is_loop().then_some(&mut poll.span),
            _ => self.off_cpu.as_mut(),
        };
        if let Some(span) = open {
            span.announce(sink);
        }
    }

    /// As [`Self::flush`], where nothing is known of the time since its last event.
    pub fn flush_samples(&mut self, sink: &mut RecordBuffer) {
        self.cpu.flush(sink);
    }

    pub fn close(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_all(time, sink);
        self.cpu.close(self.thread, time, sink);
    }

    /// Launches are probed from `time`. With `is_for_good`, no gap will follow.
    pub fn window_opened(&mut self, time: u64, is_for_good: bool) {
        self.launches.is_between_windows = false;
        self.launches.last_time = None;
        self.launches.known_from = time;
        // It may be stuck in a launch that it began unprobed.
        self.early_call = is_for_good.then(EarlyCallDetector::default);
    }

    /// Once a skipped absence has been recorded, the CPU clock must not make up for it again.
    pub fn forget_cpu_clock_if_away(&mut self) {
        if self.is_off_cpu() {
            self.cpu.forget_clock();
        }
    }

    /// All its time up to `time` that is not known to have been off the CPU.
    pub fn on_cpu_at(&self, time: u64) -> u64 {
        self.on_cpu + if self.is_off_cpu() { 0 } else { time.saturating_sub(self.known_until) }
    }

    /// When it may last have called the driver, as of `now`. `None` if it never has.
    pub fn last_driver_call(&self, now: u64) -> Option<u64> {
        Some(self.last_call?.max(self.launches.unseen_until(now)))
    }

    pub fn is_off_cpu(&self) -> bool {
        self.off_cpu.is_some()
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

    fn site(&self, sample: &ResolvedSample, activity: Activity, sink: &mut RecordBuffer) -> Site {
        let inner = self.ioctl_span().or(self.call.as_ref().map(|call| &call.span));
        let stack = inner.map_or(&sample.full.stack, |span| &span.site.stack).clone();
        if inner.is_none() {
            count_damage(sample, sink);
        }
        Site { thread: self.thread, stack, activity }
    }

    fn ioctl_span(&self) -> Option<&Span> {
        self.ioctl.as_ref().map(|(span, _)| span)
    }

    fn span_with_no_stack(&self, activity: Activity) -> Span {
        Span::new(Site { thread: self.thread, stack: Stack::default(), activity }, self.known_until)
    }

    /// Ends what the thread can no longer be in.
    fn seen_running(&mut self, sample: &ResolvedSample, sink: &mut RecordBuffer) {
        self.end_off_cpu(sample.time, sink);
        self.excuse(sample.cost);
        if self.call.as_ref().is_some_and(|call| call.is_left_in(sample)) {
            self.end_call(sample.time, sink);
        }
    }

    fn look_for_early_call(
        &mut self,
        sample: &ResolvedSample,
        weight: u32,
        sink: &mut RecordBuffer,
    ) {
        let Some(detector) = &mut self.early_call else { return };
        let found = if self.call.is_some() { Some(false) } else { detector.judge(sample, weight) };
        self.early_call.take_if(|_| found.is_some());
        if found == Some(true) {
            let site = self.site(sample, Activity::WaitingForGpu, sink);
            let stack = call_stack(&site.stack, EARLY_CALL_NAME);
            self.start_call(sample, Site { stack, ..site }, None);
        }
    }

    /// What the thread is doing, if it is found inside a call that was skipped or not probed.
    fn in_skipped_call(
        &mut self,
        sample: &ResolvedSample,
        sink: &mut RecordBuffer,
    ) -> Option<Site> {
        if self.call.is_some() || self.query.is_some() || !sample.full.in_driver {
            return None;
        }
        let call = self.launches.likely_call(sample)?;
        let activity = if call.is_wait { Activity::WaitingForGpu } else { Activity::Running };
        let site = self.site(sample, activity, sink);
        let site = Site { stack: call_stack(&site.stack, call.function), ..site };
        if call.may_be_hang {
            self.start_call(sample, site.clone(), None);
        }
        Some(site)
    }

    fn start_call(
        &mut self,
        sample: &ResolvedSample,
        site: Site,
        entry: Option<(CallEntry, SampleToken)>,
    ) {
        self.call = Some(Call::new(site, self.known_until, sample.python.stack.clone(), entry));
    }

    fn end_call(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.advance(time);
        let time = self.known_until;
        let was_wait = self.waits_for_gpu(time);
        let Some(call) = self.call.take() else { return };
        if let Some((entry, _)) = call.entry.as_ref().filter(|(entry, _)| entry.is_kernel_launch) {
            // One launch that lost its CPU would otherwise outweigh all the others.
            let own_time = (time - call.span.start).saturating_sub(call.excused);
            self.launches.add(entry.name, entry.waits, own_time, was_wait);
        }
        self.completed.extend(call.end(time, was_wait, sink));
    }

    /// Whether the thread is in a call that by `now` has proved to be a wait.
    fn waits_for_gpu(&self, now: u64) -> bool {
        let Some(call) = &self.call else { return false };
        let preempted = self.off_cpu.as_ref().filter(|span| is_excused(span.site.activity));
        call.is_wait_by(self.ioctl_span().or(preempted).map_or(now, |excused| excused.start))
    }

    fn end_poll_if_stale(&mut self, sink: &mut RecordBuffer) {
        let is_stale = |poll: &Poll| poll.is_stale(self.known_until, self.time_off_cpu());
        if self.query.is_none() && self.poll.as_ref().is_some_and(is_stale) {
            self.end_poll(sink);
        }
    }

    fn end_poll(&mut self, sink: &mut RecordBuffer) {
        if let Some(poll) = self.poll.take() {
            poll.end(self.known_until, self.time_off_cpu(), &mut self.cpu, sink);
        }
    }

    fn time_off_cpu(&self) -> u64 {
        self.off_cpu.as_ref().map_or(0, |span| self.known_until.saturating_sub(span.start))
    }

    fn end_all(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.end_off_cpu(time, sink);
        self.ioctl_done(time, None);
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
                // Long sleeps are all sent, so they stand for no others.
                let length = time - span.start;
                let is_long_sleep =
                    length > QUIET_TIME && span.site.activity != Activity::WaitingForCpu;
                if self.stands_for > 0 && !is_long_sleep {
                    self.cpu.stand_in(span.site.clone(), span.start, self.stands_for, length);
                }
                span.end(time, sink);
            }
        }
    }
}

/// Call each time that a sample's stack is put into the recording.
fn count_damage(sample: &ResolvedSample, sink: &mut RecordBuffer) {
    let causes = [sample.python.damage, sample.full.damage].into_iter().flatten();
    causes.for_each(|cause| sink.lose(cause, 1));
}
