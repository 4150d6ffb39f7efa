//! Time inside driver calls.
//!
//! A thread that waits for the GPU usually spins, so its samples look like work. Time inside a
//! driver call is therefore measured, not sampled, and recorded once it is clear whether the call was
//! a wait. Samples would also be biased there: the interrupt itself makes a call look slow.

use gpuprof_common::thinning::BlockPosition;

use super::span::Span;
use crate::{
    capture::{
        driver::{CallEntry, with_status},
        sink::RecordBuffer,
        symbolize::ResolvedSample,
    },
    probes::Waits,
    recording::{Activity, Detail, Site, Stack},
};

/// This many samples inside libcuda, at one Python instruction, show a call begun before the attach.
pub const EARLY_CALL_SAMPLES: u32 = 3;

/// Says which kind of event a call or an ioctl is, and which skipped ones it stands for.
#[derive(Clone, Copy)]
pub struct SampleToken {
    pub key: u64,
    pub block_position: BlockPosition,
}

/// What this stage gives: a driver call or an ioctl that is over.
#[derive(Clone)]
pub struct CompletedCall {
    pub site: Site,
    pub detail: Detail,
    pub start: u64,
    pub duration: u64,
    pub was_wait: bool,
    pub token: SampleToken,
}

/// The driver call that a thread is in.
pub struct Call {
    /// `None` if no probe saw it begin.
    pub entry: Option<(CallEntry, SampleToken)>,
    /// Its time as a wait for the GPU, should it prove to be one.
    pub span: Span,
    pub python: Stack,
    /// Time that made the call slow without the GPU's doing: ioctls, taking stacks, and [`is_excused`].
    pub excused: u64,
    pub samples: u64,
    /// Time off the CPU, and those stretches of it that are not recorded yet, each with its end.
    pub away: u64,
    pub off_cpu: Vec<(Span, u64)>,
}

impl Call {
    pub fn new(
        site: Site,
        start: u64,
        python: Stack,
        entry: Option<(CallEntry, SampleToken)>,
    ) -> Self {
        let span = Span::new(Site { activity: Activity::WaitingForGpu, ..site }, start);
        Self { entry, span, python, excused: 0, samples: 0, away: 0, off_cpu: Vec::new() }
    }

    pub fn waits(&self) -> Waits {
        self.entry.as_ref().map_or(Waits::Always, |(entry, _)| entry.waits)
    }

    /// Whether it has proved to be a wait for the GPU by `time`.
    pub fn is_wait_by(&self, time: u64) -> bool {
        let Waits::Beyond(limit) = self.waits() else { return self.waits() == Waits::Always };
        self.span.is_announced || time.saturating_sub(self.span.start) > self.excused + limit
    }

    /// Whether this stack shows the thread elsewhere. No event marks the end of a call that began
    /// before the attach, or was left by an exception.
    pub fn is_left_in(&self, sample: &ResolvedSample) -> bool {
        let has_left_driver =
            self.entry.is_none() && sample.full.damage.is_none() && !sample.full.in_driver;
        // A damaged stack proves nothing by differing from another.
        has_left_driver || sample.python.has_inner_frames() && self.python != sample.python.stack
    }

    /// Records the thread's time in it. Returns the call itself, if a probe saw it begin.
    pub fn end(self, time: u64, was_wait: bool, sink: &mut RecordBuffer) -> Option<CompletedCall> {
        let Self { entry, span, samples, away, off_cpu, .. } = self;
        let start = span.start;
        let duration = time - start;
        if was_wait {
            span.end(time, sink);
        } else {
            off_cpu.into_iter().for_each(|(span, end)| span.end(end, sink));
            let site = Site { activity: Activity::Running, ..span.site };
            sink.add(site, start, samples, duration.saturating_sub(away));
        }
        let (CallEntry { site, detail, .. }, token) = entry?;
        let site = with_status(site, detail.status);
        Some(CompletedCall { site, detail, start, duration, was_wait, token })
    }
}

/// Whether time off the CPU for this reason is plainly not the GPU's doing.
pub fn is_excused(why: Activity) -> bool {
    matches!(why, Activity::WaitingForCpu | Activity::WaitingForGil)
}

/// Finds a call that began before the probes were on, from a thread that stays put in the driver.
#[derive(Default)]
pub struct EarlyCallDetector {
    /// Where the thread was first seen.
    python: Option<Stack>,
    samples_in_driver: u32,
}

impl EarlyCallDetector {
    /// Takes a sample that counts as `weight`. Returns whether it is in such a call, once that is clear.
    pub fn judge(&mut self, sample: &ResolvedSample, weight: u32) -> Option<bool> {
        let python = &sample.python.stack;
        self.samples_in_driver += if sample.full.in_driver { weight } else { 0 };
        if python.depth() == 0 || self.python.get_or_insert_with(|| python.clone()) != python {
            return Some(false);
        }
        (self.samples_in_driver >= EARLY_CALL_SAMPLES).then_some(true)
    }
}
