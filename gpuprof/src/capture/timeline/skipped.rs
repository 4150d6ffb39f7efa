//! Time in calls that were not sent. That is sampled, as there is nothing to measure it by.

use gpuprof_common::thinning::QUIET;

use super::{ResolvedSample, Span, Timeline};
use crate::{
    capture::{merge::outside_driver, sink::RecordBuffer},
    cuda::{Role, Waits},
    recording::{Activity, Frame, FrameKind, MILLISECOND, SECOND, Site},
};

/// From here on a skipped call is followed like any other wait, since it may be a hang.
const LONG_CALL: u64 = 20 * MILLISECOND;
/// Each timed launch leaves this much weight to those before it.
const FADING: f64 = 0.98;

/// The last call of a thread, if that was skipped.
#[derive(Clone, Copy)]
pub struct SkippedCall {
    pub start: u64,
    pub stratum: u32,
}

/// What the launches that were timed say of those that were not.
#[derive(Default)]
pub struct RecentLaunches {
    /// The last one's function, and what it would have taken to be a wait.
    last: Option<(&'static str, Waits)>,
    /// Their time, and the part that was in waits. Older launches count for less and less.
    time: f64,
    waited: f64,
    /// The part of a sample that waits are still owed.
    owed: f64,
}

impl RecentLaunches {
    pub fn add(&mut self, function: &'static str, waits: Waits, duration: u64, was_wait: bool) {
        self.last = Some((function, waits));
        self.time = self.time * FADING + duration as f64;
        self.waited = self.waited * FADING + if was_wait { duration as f64 } else { 0.0 };
    }

    /// Whether to take one more sample in a launch for a wait, so that waits get their share.
    fn next_is_wait(&mut self) -> bool {
        self.owed += self.waited / self.time.max(1.0);
        let is_wait = self.owed >= 0.5;
        self.owed -= f64::from(is_wait);
        is_wait
    }
}

impl Timeline {
    /// What the thread is doing, if `moment` finds it inside a call that was skipped or not probed.
    pub(super) fn in_skipped_call(
        &mut self,
        moment: &ResolvedSample,
        sink: &mut RecordBuffer,
    ) -> Option<Site> {
        if self.call.is_some() || self.query.is_some() || !moment.full.in_driver {
            return None;
        }
        let is_between_windows = self.account.is_between_windows();
        let known = moment.skipped_call.and_then(|call| {
            let (export, was_wait) = self.account.function_of(call.stratum)?;
            // Between windows, the call that we know of need not be the last.
            let age = if is_between_windows { 0 } else { moment.time.saturating_sub(call.start) };
            Some((export.function, was_wait, age))
        });
        let last_launch = self.recent_launches.last;
        let (name, is_wait, age) = match known {
            Some((function, was_wait, age)) if function.role != Role::LaunchKernel => {
                (function.name, was_wait || function.role.waits().is_wait_after(age), age)
            }
            Some((function, was_wait, age)) if !is_between_windows => {
                // The queue is taken to be as full as the last launch that was sent found it.
                let waits = last_launch.map_or(function.role.waits(), |(_, waits)| waits);
                (function.name, was_wait || waits.is_wait_after(age) || age > LONG_CALL, age)
            }
            // Of the calls that can wait, only launches go unprobed.
            _ if is_between_windows => (last_launch?.0, self.recent_launches.next_is_wait(), 0),
            _ => return None,
        };
        let activity = if is_wait { Activity::WaitingForGpu } else { Activity::Running };
        let site = self.site(moment, activity, sink);
        let name = Frame::named(FrameKind::Cuda, name);
        let site = Site { stack: outside_driver(&site.stack).push(name), ..site };
        if is_wait && age > LONG_CALL {
            self.start_call(moment, site.clone(), None);
        }
        Some(site)
    }

    /// Up to when, as of `now`, it may have made launches that no probe counted.
    pub fn launches_unseen_until(&self, now: u64) -> u64 {
        if self.account.is_between_windows() { now } else { self.launches_known_from }
    }

    /// Takes a span off the CPU, which ended at `end`, as a sample of those that were skipped.
    pub(super) fn stand_in_for_skipped(&mut self, span: &Span, end: u64) {
        // Long sleeps are all sent, so they stand for no others.
        let is_sent_anyway =
            end - span.start > QUIET && span.site.activity != Activity::WaitingForCpu;
        if self.stands_for > 0 && !is_sent_anyway {
            self.cpu.stand_in(span.site.clone(), span.start, self.stands_for, end - span.start);
        }
    }

    /// Notes the last of its launches that was skipped.
    pub fn skipped_launch(&mut self, time: u64) {
        if time > self.launches_known_from {
            self.last_launch = self.last_launch.max(Some(time));
        }
    }

    /// When it left the CPU, if no event has told of that.
    pub fn unannounced_absence(&self) -> Option<u64> {
        self.account.away_since().filter(|_| self.off_cpu.is_none())
    }

    /// Once a skipped absence has been taken up, the clock must not make up for it again.
    pub fn forget_cpu_clock_if_away(&mut self) {
        if self.off_cpu.is_some() {
            self.cpu.forget_clock();
        }
    }

    /// The share of its time up to `now` that gpuprof has taken. A short life counts as a second.
    pub fn cost_share(&self, now: u64) -> f32 {
        let life = now.saturating_sub(self.start).max(SECOND.min(now)).max(1);
        self.account.spent as f32 / life as f32
    }

    pub(super) fn on_cpu_at(&self, time: u64) -> u64 {
        self.on_cpu + if self.off_cpu.is_none() { time.saturating_sub(self.known_until) } else { 0 }
    }

    pub fn extrapolate(&mut self, time: u64, sink: &mut RecordBuffer) {
        self.account.extrapolate(time, self.on_cpu_at(time), sink);
    }

    /// Launches are probed from `time`. Unless `goes_on`, that is for good.
    pub fn open_window(&mut self, time: u64, goes_on: bool, sink: &mut RecordBuffer) {
        self.extrapolate(time, sink);
        // No one knows when the last was.
        self.last_launch = None;
        self.launches_known_from = time;
        // It may be stuck in a launch that it began unprobed.
        self.unmoved = (!goes_on).then_some((None, 0));
        self.account.open_window(goes_on.then(|| self.on_cpu_at(time)), sink);
    }

    /// Returns what the traps of its launches cost in the window.
    pub fn close_window(&mut self, time: u64, sink: &mut RecordBuffer) -> u64 {
        self.account.close_window(self.on_cpu_at(time), sink)
    }
}
