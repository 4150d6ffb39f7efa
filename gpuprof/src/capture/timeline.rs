//! Pairs one thread's instants into states and calls, so that all its time is counted once.
//!
//! A thread that waits for the GPU usually spins, so its samples look like work. Time inside a
//! driver call is therefore measured, not sampled, and booked once it is clear whether the call was
//! a wait. Samples would also be biased there: the interrupt itself makes a call look slow.

use super::{
    cpu_time::CpuTime,
    ledger::Ledger,
    merge::outside_driver,
    stacks::{FullStack, PythonStack},
};
use crate::{
    cuda::{Function, Waits},
    recording::{
        Activity, Frame, FrameKind, LONG_PAUSE, LONG_WAIT, LossCause, Pause, Record, Site, Stack,
        Wait,
    },
};

/// This many samples inside libcuda, at one Python instruction, show a call begun before the attach.
const EARLY_CALL_SAMPLES: u32 = 3;
const EARLY_CALL_NAME: &str = "(call begun before the attach)";

/// When something happened, and the thread's stack then.
pub struct Moment {
    pub time: u64,
    pub python: PythonStack,
    pub full: FullStack,
}

impl Moment {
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

struct Call {
    /// `None` if it began before the attach.
    function: Option<&'static Function>,
    /// Its time as a wait for the GPU, should it prove to be one.
    span: Span,
    python: Stack,
    sp: u64,
    /// Time that made the call slow without the GPU's doing: ioctls, and lacking a CPU.
    excused: u64,
    samples: u64,
    /// The times that it was off the CPU, each with its end.
    off_cpu: Vec<(Span, u64)>,
}

pub struct Timeline {
    thread: u32,
    /// Up to here, its time is in `cpu`, or in a span or a call.
    known_until: u64,
    cpu: CpuTime,
    off_cpu: Option<Span>,
    call: Option<Call>,
    ioctl: Option<Span>,
    last_launch: Option<u64>,
    /// While the thread may still be where the attach found it: its stack, and samples in libcuda.
    unmoved: Option<(Option<Stack>, u32)>,
}

impl Timeline {
    /// Takes the thread to be running from `start`.
    pub fn new(thread: u32, start: u64, was_running_before: bool) -> Self {
        Self {
            thread,
            known_until: start,
            cpu: CpuTime::default(),
            off_cpu: None,
            call: None,
            ioctl: None,
            last_launch: None,
            unmoved: was_running_before.then_some((None, 0)),
        }
    }

    pub fn sample(&mut self, moment: &Moment, ledger: &mut Ledger) {
        self.seen_running(moment, ledger);
        self.look_for_early_call(moment, 1, ledger);
        match &mut self.call {
            Some(call) => call.samples += 1,
            None => {
                let site = self.site(moment, Activity::Running, ledger);
                self.cpu.sample(site, moment.time);
            }
        }
    }

    /// Says that this much of the time when it seemed to run, it had no CPU.
    pub fn was_delayed(&mut self, delay: u64) {
        self.cpu.delay += delay;
    }

    pub fn left_cpu(&mut self, moment: &Moment, why: Activity, ledger: &mut Ledger) {
        self.seen_running(moment, ledger);
        if moment.sleeps_in_driver(why) {
            self.look_for_early_call(moment, EARLY_CALL_SAMPLES, ledger);
        }
        self.off_cpu = Some(Span::new(self.site(moment, why, ledger), self.known_until));
    }

    /// Call just after [`Self::left_cpu`], with the thread's own CPU clock.
    pub fn check_cpu_clock(&mut self, clock: u64) {
        self.cpu.check_clock(self.known_until, clock);
    }

    pub fn woken(&mut self, time: u64, ledger: &mut Ledger) {
        let Some(asleep) = &self.off_cpu else { return };
        let site = Site { activity: Activity::WaitingForCpu, ..asleep.site.clone() };
        self.end_off_cpu(time, ledger);
        self.off_cpu = Some(Span::new(site, self.known_until));
    }

    pub fn resumed(&mut self, time: u64, ledger: &mut Ledger) {
        // A thread that is new, or was ready to run at the attach, has been waiting for this.
        if self.off_cpu.is_none() && self.call.is_none() {
            self.off_cpu = Some(self.span_with_no_stack(Activity::WaitingForCpu));
        }
        let time = self.cpu.resumed(time, self.known_until);
        self.end_off_cpu(time, ledger);
    }

    pub fn called(
        &mut self,
        moment: &Moment,
        function: &'static Function,
        sp: u64,
        ledger: &mut Ledger,
    ) {
        self.seen_running(moment, ledger);
        self.unmoved = None;
        self.ioctl_done(moment.time, ledger);
        // One exported function may call another, which is still one call of the user's.
        if self.call.as_ref().is_some_and(|outer| outer.function.is_some() && sp <= outer.sp) {
            return;
        }
        self.end_call(moment.time, ledger);
        if function.activity == Activity::Launch
            && let Some(start) = self.last_launch.replace(moment.time)
            && moment.time.saturating_sub(start) > LONG_PAUSE
        {
            ledger.push(Record::Pause(Pause { thread: self.thread, start, end: moment.time }));
        }
        self.start_call(moment, Some(function), sp, ledger);
    }

    pub fn returned(&mut self, time: u64, sp: u64, ledger: &mut Ledger) {
        if self.call.as_ref().is_some_and(|call| sp > call.sp) {
            self.end_call(time, ledger);
        }
    }

    pub fn ioctl_started(&mut self, moment: &Moment, name: String, ledger: &mut Ledger) {
        self.seen_running(moment, ledger);
        self.ioctl_done(moment.time, ledger);
        let mut site = self.site(moment, Activity::Ioctl, ledger);
        site.stack = site.stack.push(Frame::named(FrameKind::Ioctl, name));
        self.ioctl = Some(Span::new(site, moment.time));
    }

    pub fn ioctl_done(&mut self, time: u64, ledger: &mut Ledger) {
        let Some(ioctl) = self.ioctl.take() else { return };
        let duration = time.saturating_sub(ioctl.start);
        ledger.add(ioctl.site, ioctl.start, 1, duration);
        if let Some(call) = &mut self.call {
            call.excused += duration;
        }
    }

    /// Some of its events before `time` were dropped, so nothing that is open can be trusted.
    pub fn lost_events(&mut self, time: u64, ledger: &mut Ledger) {
        self.end_all(self.known_until, ledger);
        self.last_launch = None;
        self.cpu.forget_clock();
        self.off_cpu = Some(self.span_with_no_stack(Activity::Unknown));
        self.end_off_cpu(time, ledger);
    }

    /// Puts all up to `now` into the recording, which may end at any moment.
    pub fn settle(&mut self, now: u64, ledger: &mut Ledger) {
        self.advance(now);
        self.cpu.settle(ledger);
        let waits_for_gpu = self.waits_for_gpu(now);
        let open = match &mut self.call {
            Some(call) => Some(&mut call.span).filter(|_| waits_for_gpu),
            None => self.off_cpu.as_mut(),
        };
        if let Some(span) = open.filter(|span| !span.is_announced) {
            span.is_announced = true;
            ledger.push(Record::Wait(Wait {
                site: span.site.clone(),
                start: span.start,
                end: None,
            }));
        }
    }

    /// Ends all that is open, as the thread or the recording ends.
    pub fn close(&mut self, time: u64, ledger: &mut Ledger) {
        self.end_all(time, ledger);
        self.cpu.close(self.thread, time, ledger);
    }

    /// Whether it has been asleep ever since `time`.
    pub fn has_slept_since(&self, time: u64) -> bool {
        self.off_cpu.as_ref().is_some_and(|span| span.start < time)
    }

    /// Call before any change of state.
    fn advance(&mut self, time: u64) {
        if self.off_cpu.is_none() && self.call.is_none() {
            self.cpu.time += time.saturating_sub(self.known_until);
        }
        self.known_until = self.known_until.max(time);
    }

    fn site(&self, moment: &Moment, activity: Activity, ledger: &mut Ledger) -> Site {
        let inner = self.ioctl.as_ref().or(self.call.as_ref().map(|call| &call.span));
        let stack = inner.map_or(&moment.full.stack, |span| &span.site.stack).clone();
        if inner.is_none() {
            [moment.python.damage, moment.full.damage]
                .into_iter()
                .flatten()
                .for_each(|cause| ledger.lose(cause, 1));
        }
        Site { thread: self.thread, stack, activity }
    }

    fn span_with_no_stack(&self, activity: Activity) -> Span {
        Span::new(Site { thread: self.thread, stack: Stack::default(), activity }, self.known_until)
    }

    /// Ends what the thread can no longer be in. No event marks the end of a call that began before
    /// the attach, or was left by an exception.
    fn seen_running(&mut self, moment: &Moment, ledger: &mut Ledger) {
        self.end_off_cpu(moment.time, ledger);
        let Some(call) = &self.call else { return };
        // A damaged stack proves nothing by differing from another.
        let is_whole = matches!(moment.python.damage, None | Some(LossCause::StackTruncated));
        let has_left_driver =
            call.function.is_none() && moment.full.damage.is_none() && !moment.full.in_driver;
        if has_left_driver || is_whole && call.python != moment.python.stack {
            self.end_call(moment.time, ledger);
        }
    }

    fn look_for_early_call(&mut self, moment: &Moment, evidence: u32, ledger: &mut Ledger) {
        let Some((stack, samples)) = &mut self.unmoved else { return };
        let python = &moment.python.stack;
        *samples += if moment.full.in_driver { evidence } else { 0 };
        if python.depth() == 0 || stack.get_or_insert(python.clone()) != python {
            self.unmoved = None;
        } else if *samples >= EARLY_CALL_SAMPLES {
            self.unmoved = None;
            self.start_call(moment, None, 0, ledger);
        }
    }

    fn start_call(
        &mut self,
        moment: &Moment,
        function: Option<&'static Function>,
        sp: u64,
        ledger: &mut Ledger,
    ) {
        let name = function.map_or(EARLY_CALL_NAME, |function| function.name);
        let mut site = self.site(moment, Activity::WaitingForGpu, ledger);
        site.stack = outside_driver(&site.stack).push(Frame::named(FrameKind::Cuda, name));
        let (span, python) = (Span::new(site, self.known_until), moment.python.stack.clone());
        self.call =
            Some(Call { function, span, python, sp, excused: 0, samples: 0, off_cpu: Vec::new() });
    }

    fn end_all(&mut self, time: u64, ledger: &mut Ledger) {
        self.end_off_cpu(time, ledger);
        self.ioctl_done(time, ledger);
        self.end_call(time, ledger);
    }

    fn end_off_cpu(&mut self, time: u64, ledger: &mut Ledger) {
        self.advance(time);
        let time = self.known_until;
        let Some(span) = self.off_cpu.take() else { return };
        if let (Some(call), None) = (&mut self.call, &self.ioctl)
            && span.site.activity == Activity::WaitingForCpu
        {
            call.excused += time - span.start;
        }
        let waits_for_gpu = self.waits_for_gpu(time);
        match &mut self.call {
            Some(_) if waits_for_gpu => {}
            Some(call) => call.off_cpu.push((span, time)),
            None => span.end(time, ledger),
        }
    }

    fn end_call(&mut self, time: u64, ledger: &mut Ledger) {
        self.advance(time);
        let time = self.known_until;
        let waited = self.waits_for_gpu(time);
        let Some(Call { function, span, samples, off_cpu, .. }) = self.call.take() else { return };
        let mut duration = time - span.start;
        if let Some(function) = function {
            let site = Site { activity: function.activity, ..span.site.clone() };
            ledger.add(site, span.start, 1, duration);
        }
        if waited {
            return span.end(time, ledger);
        }
        for (away, end) in off_cpu {
            duration = duration.saturating_sub(end - away.start);
            away.end(end, ledger);
        }
        ledger.add(
            Site { activity: Activity::Running, ..span.site },
            span.start,
            samples,
            duration,
        );
    }

    /// Whether the thread is in a call that by `now` has proved to be a wait.
    fn waits_for_gpu(&self, now: u64) -> bool {
        let Some(call) = &self.call else { return false };
        let Some(Waits::Beyond(limit)) = call.function.map(|function| function.waits) else {
            return true;
        };
        let preempted =
            self.off_cpu.as_ref().filter(|span| span.site.activity == Activity::WaitingForCpu);
        let excused_since = self.ioctl.as_ref().or(preempted).map_or(now, |span| span.start);
        call.span.is_announced
            || excused_since.saturating_sub(call.span.start) > call.excused + limit
    }
}

impl Span {
    fn new(site: Site, start: u64) -> Self {
        Self { site, start, is_announced: false }
    }

    /// Records it as a wait. One that was announced must be closed by a timed event, however short.
    fn end(self, end: u64, ledger: &mut Ledger) {
        let Self { site, start, is_announced } = self;
        if is_announced || end - start > LONG_WAIT {
            ledger.push(Record::Wait(Wait { site, start, end: Some(end) }));
        } else if end > start {
            ledger.add(site, start, 1, end - start);
        }
    }
}
