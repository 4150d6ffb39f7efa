//! Time inside driver calls.
//!
//! A thread that waits for the GPU usually spins, so its samples look like work. Time inside a
//! driver call is therefore measured, not sampled, and booked once it is clear whether the call was
//! a wait. Samples would also be biased there: the interrupt itself makes a call look slow.

use super::{ResolvedSample, Span, Timeline};
use crate::{
    capture::{
        budget::{Done, SampleToken},
        merge::outside_driver,
        sink::RecordBuffer,
    },
    cuda::{self, Waits},
    recording::{Activity, Detail, Frame, FrameKind, LONG_PAUSE, Pause, Record, Site, Stack},
};

/// This many samples inside libcuda, at one Python instruction, show a call begun before the attach.
pub const EARLY_CALL_SAMPLES: u32 = 3;
const EARLY_CALL_NAME: &str = "(call begun before the attach)";

/// What is known of a call as it starts.
pub struct Entry {
    pub name: &'static str,
    pub activity: Activity,
    pub waits: Waits,
    pub kernel: Option<Frame>,
    pub detail: Detail,
    /// What a query asks about.
    pub handle: u64,
    pub ticket: SampleToken,
}

pub struct Call {
    /// `None` if it began before the attach.
    pub entry: Option<Entry>,
    /// Its time as a wait for the GPU, should it prove to be one.
    pub span: Span,
    pub python: Stack,
    /// Time that made the call slow without the GPU's doing: ioctls, taking stacks, and [`is_excused`].
    pub excused: u64,
    pub samples: u64,
    /// Time off the CPU, and those stretches of it that are not booked yet, each with its end.
    pub away: u64,
    pub off_cpu: Vec<(Span, u64)>,
}

impl Call {
    pub fn waits(&self) -> Waits {
        self.entry.as_ref().map_or(Waits::Always, |entry| entry.waits)
    }
}

impl Timeline {
    /// Returns the call's site.
    pub fn called(
        &mut self,
        moment: &ResolvedSample,
        entry: Entry,
        sink: &mut RecordBuffer,
    ) -> Site {
        self.seen_running(moment, sink);
        self.unmoved = None;
        self.ioctl_done(moment.time, None, sink);
        self.end_call(moment.time, sink);

        let site = self.call_site(moment, Some(&entry), sink);
        self.continue_or_end_poll((entry.activity == Activity::Query).then_some(&site.stack), sink);
        if entry.activity == Activity::Launch
            && let Some(start) = self.last_launch.replace(moment.time)
            && moment.time.saturating_sub(start) > LONG_PAUSE
            && !self.account.is_between_windows()
        {
            sink.push(Record::Pause(Pause { thread: self.thread, start, end: moment.time }));
        }
        match entry.activity {
            Activity::Query => self.query = Some((Span::new(site.clone(), moment.time), entry)),
            _ => self.start_call(moment, site.clone(), Some(entry)),
        }
        site
    }

    /// `detail` replaces what was known at the start.
    pub fn returned(&mut self, time: u64, mut detail: Detail, sink: &mut RecordBuffer) {
        if let Some((span, entry)) = self.query.take() {
            self.end_off_cpu(time, sink);
            let is_miss = detail.status == cuda::NOT_READY;
            detail.status = if is_miss { 0 } else { detail.status };
            let site = with_status(span.site.clone(), detail.status);
            sink.add_call(site, detail, span.start, time.saturating_sub(span.start));
            self.answered(span.site, entry.handle, is_miss, sink);
        } else if let Some(Call { entry: Some(entry), .. }) = &mut self.call {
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

    pub(super) fn look_for_early_call(
        &mut self,
        moment: &ResolvedSample,
        evidence: u32,
        sink: &mut RecordBuffer,
    ) {
        let Some((stack, samples)) = &mut self.unmoved else { return };
        let python = &moment.python.stack;
        *samples += if moment.full.in_driver { evidence } else { 0 };
        if self.call.is_some()
            || python.depth() == 0
            || stack.get_or_insert(python.clone()) != python
        {
            self.unmoved = None;
        } else if *samples >= EARLY_CALL_SAMPLES {
            self.unmoved = None;
            let site = self.call_site(moment, None, sink);
            self.start_call(moment, site, None);
        }
    }

    fn call_site(
        &self,
        moment: &ResolvedSample,
        entry: Option<&Entry>,
        sink: &mut RecordBuffer,
    ) -> Site {
        let activity = entry.map_or(Activity::WaitingForGpu, |entry| entry.activity);
        let name = entry.map_or(EARLY_CALL_NAME, |entry| entry.name);
        let site = self.site(moment, activity, sink);
        let stack = outside_driver(&site.stack).push(Frame::named(FrameKind::Cuda, name));
        let kernel = entry.and_then(|entry| entry.kernel.clone());
        Site { stack: kernel.into_iter().fold(stack, |stack, kernel| stack.push(kernel)), ..site }
    }

    pub(super) fn start_call(&mut self, moment: &ResolvedSample, site: Site, entry: Option<Entry>) {
        let span = Span::new(Site { activity: Activity::WaitingForGpu, ..site }, self.known_until);
        let python = moment.python.stack.clone();
        let off_cpu = Vec::new();
        self.call = Some(Call { entry, span, python, excused: 0, samples: 0, away: 0, off_cpu });
    }

    pub(super) fn end_call(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.advance(time);
        let time = self.known_until;
        let waited = self.waits_for_gpu(time);
        let Some(Call { entry, span, samples, away, off_cpu, .. }) = self.call.take() else {
            return;
        };
        let duration = time - span.start;
        if let Some(Entry { name, activity, waits, detail, ticket, kernel, .. }) = entry {
            if activity == Activity::Launch && kernel.is_some() {
                self.recent_launches.add(name, waits, duration, waited);
            }
            let site = with_status(Site { activity, ..span.site.clone() }, detail.status);
            let done = Done { site, detail, start: span.start, duration, was_wait: waited };
            self.account.book(ticket, done, sink);
        }
        if waited {
            return span.end(time, sink);
        }
        off_cpu.into_iter().for_each(|(span, end)| span.end(end, sink));
        let site = Site { activity: Activity::Running, ..span.site };
        sink.add(site, span.start, samples, duration.saturating_sub(away));
    }

    /// Whether the thread is in a call that by `now` has proved to be a wait.
    pub(super) fn waits_for_gpu(&self, now: u64) -> bool {
        let Some(call) = &self.call else { return false };
        let Waits::Beyond(limit) = call.waits() else { return call.waits() == Waits::Always };
        let preempted = self.off_cpu.as_ref().filter(|span| is_excused(span.site.activity));
        let excused_since = self.ioctl_span().or(preempted).map_or(now, |span| span.start);
        call.span.is_announced
            || excused_since.saturating_sub(call.span.start) > call.excused + limit
    }
}

/// Whether time off the CPU for this reason is plainly not the GPU's doing.
pub fn is_excused(why: Activity) -> bool {
    matches!(why, Activity::WaitingForCpu | Activity::WaitingForGil)
}

/// The site of a call that ended in `status`.
pub fn with_status(site: Site, status: u32) -> Site {
    let failure = || site.stack.push(Frame::named(FrameKind::Failure, cuda::error_name(status)));
    if status == 0 { site } else { Site { stack: failure(), ..site } }
}
