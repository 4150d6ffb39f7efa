//! Time in calls that were not sent. That is sampled, as there is nothing to measure it by.

use gpuprof_common::thinning::QUIET;

use super::{Moment, Span, Timeline};
use crate::{
    capture::{ledger::Ledger, merge::outside_driver},
    cuda::Waits,
    recording::{Activity, Frame, FrameKind, MILLISECOND, SECOND, Site},
};

/// From here on a skipped call is followed like any other wait, since it may be a hang.
const LONG_CALL: u64 = 20 * MILLISECOND;

/// The last call of a thread, if that was skipped.
#[derive(Clone, Copy)]
pub struct SkippedCall {
    pub start: u64,
    pub stratum: u32,
}

impl Timeline {
    /// What the thread is doing, if `moment` finds it inside a call that was skipped.
    pub(super) fn in_skipped_call(&mut self, moment: &Moment, ledger: &mut Ledger) -> Option<Site> {
        let call = moment.skipped_call.filter(|_| self.call.is_none())?;
        let (export, was_wait) = self.account.function_of(call.stratum)?;
        // Between windows, the call that we know of is not the last.
        let age = if self.account.is_between_windows() {
            0
        } else {
            moment.time.saturating_sub(call.start)
        };
        let is_wait = match export.function.role.waits() {
            Waits::Always => true,
            Waits::Beyond(limit) => age > limit || was_wait,
            Waits::Never => false,
        };
        let activity = if is_wait { Activity::WaitingForGpu } else { Activity::Running };
        let site = self.site(moment, activity, ledger);
        let name = Frame::named(FrameKind::Cuda, export.function.name);
        let site = Site { stack: outside_driver(&site.stack).push(name), ..site };
        if is_wait && age > LONG_CALL {
            self.start_call(moment, site.clone(), None);
        }
        Some(site)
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

    pub fn extrapolate(&mut self, time: u64, ledger: &mut Ledger) {
        self.account.extrapolate(time, self.on_cpu_at(time), ledger);
    }

    /// Launches are probed from `time`. Unless `goes_on`, that is for good.
    pub fn open_window(&mut self, time: u64, goes_on: bool, ledger: &mut Ledger) {
        self.extrapolate(time, ledger);
        // No one knows when the last was.
        self.last_launch = None;
        self.launches_known_from = time;
        self.account.open_window(goes_on.then(|| self.on_cpu_at(time)), ledger);
    }

    /// Returns what the traps of its launches cost in the window.
    pub fn close_window(&mut self, time: u64, ledger: &mut Ledger) -> u64 {
        self.account.close_window(self.on_cpu_at(time), ledger)
    }
}
