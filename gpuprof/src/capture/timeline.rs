//! Pairs one thread's instants into states and calls, so that no time is counted twice.
//!
//! A thread that waits for the GPU usually spins, so its samples look like work. Time inside a
//! driver call is therefore measured, not sampled, and booked once it is clear whether the call was
//! a wait. Samples would also be biased there: the interrupt itself makes a call look slow.
//! Any event can be lost, so each also ends whatever it proves to be over.

use super::ledger::Ledger;
use crate::{
    cuda::{Function, Waits},
    recording::{
        Activity, Frame, FrameKind, LONG_PAUSE, LONG_WAIT, Pause, Record, Site, Stack, Wait,
    },
};

/// This many samples inside libcuda, at one Python instruction, show a call begun before the attach.
const EARLY_CALL_SAMPLES: u32 = 3;
const EARLY_CALL_NAME: &str = "(call begun before the attach)";

/// When something happened, and the Python stack then.
pub struct Moment {
    pub time: u64,
    pub python: Stack,
    /// False if the stack is damaged, and so proves nothing by differing from another.
    pub is_whole: bool,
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
    off_cpu: Option<Span>,
    call: Option<Call>,
    ioctl: Option<Span>,
    last_launch: Option<u64>,
    /// While the thread may still be where the attach found it: its stack, and samples in libcuda.
    unmoved: Option<(Option<Stack>, u32)>,
}

impl Timeline {
    pub fn new(thread: u32, was_running_before: bool) -> Self {
        let unmoved = was_running_before.then_some((None, 0));
        Self { thread, off_cpu: None, call: None, ioctl: None, last_launch: None, unmoved }
    }

    /// `native` is the machine code that was running, and `in_driver` whether that is libcuda.
    pub fn sample(
        &mut self,
        moment: Moment,
        period: u64,
        (native, in_driver): (Frame, bool),
        ledger: &mut Ledger,
    ) {
        self.seen_running(&moment, ledger);
        self.look_for_early_call(&moment, in_driver);
        if let Some(call) = &mut self.call {
            return call.samples += 1;
        }
        let mut site = self.site(&moment, Activity::Running);
        if site.stack.depth() == 0 {
            site.stack = site.stack.push(native);
        }
        ledger.add(site, moment.time, 1, period);
    }

    pub fn left_cpu(&mut self, moment: Moment, why: Activity, ledger: &mut Ledger) {
        self.seen_running(&moment, ledger);
        self.off_cpu = Some(Span::new(self.site(&moment, why), moment.time));
    }

    pub fn resumed(&mut self, time: u64, ledger: &mut Ledger) {
        let Some(span) = self.off_cpu.take() else { return };
        if let (Some(call), None) = (&mut self.call, &self.ioctl)
            && span.site.activity == Activity::WaitingForCpu
        {
            call.excused += time.saturating_sub(span.start);
        }
        let waits_for_gpu = self.waits_for_gpu(time);
        match &mut self.call {
            Some(_) if waits_for_gpu => {}
            Some(call) => call.off_cpu.push((span, time)),
            None => span.end(time, ledger),
        }
    }

    pub fn called(
        &mut self,
        moment: Moment,
        function: &'static Function,
        sp: u64,
        ledger: &mut Ledger,
    ) {
        self.seen_running(&moment, ledger);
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
        self.start_call(&moment, Some(function), sp);
    }

    pub fn returned(&mut self, time: u64, sp: u64, ledger: &mut Ledger) {
        if self.call.as_ref().is_some_and(|call| sp > call.sp) {
            self.end_call(time, ledger);
        }
    }

    pub fn ioctl_started(&mut self, moment: Moment, name: String, ledger: &mut Ledger) {
        self.seen_running(&moment, ledger);
        self.ioctl_done(moment.time, ledger);
        let mut site = self.site(&moment, Activity::Ioctl);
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

    /// Puts a wait that is still going on into the recording, which may end at any moment.
    pub fn announce(&mut self, now: u64, ledger: &mut Ledger) {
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
        self.resumed(time, ledger);
        self.ioctl_done(time, ledger);
        self.end_call(time, ledger);
    }

    fn site(&self, moment: &Moment, activity: Activity) -> Site {
        let inner = self.ioctl.as_ref().or(self.call.as_ref().map(|call| &call.span));
        let stack = inner.map_or(&moment.python, |span| &span.site.stack).clone();
        Site { thread: self.thread, stack, activity }
    }

    /// Ends what the thread can no longer be in, should the event that said so be lost.
    fn seen_running(&mut self, moment: &Moment, ledger: &mut Ledger) {
        // When it really woke is unknown, so the wait counts only if the recording shows it already.
        if let Some(span) = self.off_cpu.take().filter(|span| span.is_announced) {
            span.end(moment.time, ledger);
        }
        if !moment.is_whole {
            return;
        }
        if self
            .ioctl
            .as_ref()
            .is_some_and(|span| *span.site.stack.to_python_line() != moment.python)
        {
            self.ioctl_done(moment.time, ledger);
        }
        if self.call.as_ref().is_some_and(|call| call.python != moment.python) {
            self.end_call(moment.time, ledger);
        }
    }

    fn look_for_early_call(&mut self, moment: &Moment, in_driver: bool) {
        let Some((stack, samples)) = &mut self.unmoved else { return };
        *samples += u32::from(in_driver);
        if moment.python.depth() == 0
            || *stack.get_or_insert(moment.python.clone()) != moment.python
        {
            self.unmoved = None;
        } else if *samples == EARLY_CALL_SAMPLES {
            self.unmoved = None;
            self.start_call(moment, None, 0);
        }
    }

    fn start_call(&mut self, moment: &Moment, function: Option<&'static Function>, sp: u64) {
        let name = function.map_or(EARLY_CALL_NAME, |function| function.name);
        let stack = moment.python.push(Frame::named(FrameKind::Cuda, name));
        let site = Site { thread: self.thread, stack, activity: Activity::WaitingForGpu };
        let (span, python) = (Span::new(site, moment.time), moment.python.clone());
        self.call =
            Some(Call { function, span, python, sp, excused: 0, samples: 0, off_cpu: Vec::new() });
    }

    fn end_call(&mut self, time: u64, ledger: &mut Ledger) {
        let waited = self.waits_for_gpu(time);
        let Some(Call { function, span, samples, off_cpu, .. }) = self.call.take() else { return };
        let mut duration = time.saturating_sub(span.start);
        if let Some(function) = function {
            let site = Site { activity: function.activity, ..span.site.clone() };
            ledger.add(site, span.start, 1, duration);
        }
        if waited {
            return span.end(time, ledger);
        }
        for (away, end) in off_cpu {
            duration = duration.saturating_sub(end.saturating_sub(away.start));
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
        let (site, start, end) = (self.site, self.start, end.max(self.start));
        if self.is_announced || end - start > LONG_WAIT {
            ledger.push(Record::Wait(Wait { site, start, end: Some(end) }));
        } else {
            ledger.add(site, start, 1, end - start);
        }
    }
}
