//! Time in calls that the budget has skipped. That is sampled, as there is nothing to measure it by.

use crate::{
    capture::symbolize::ResolvedSample,
    probes::{Role, Waits},
    recording::MILLISECOND,
};

/// From here on a skipped call is followed like any other wait, since it may be a hang.
const LONG_CALL: u64 = 20 * MILLISECOND;
/// Each timed launch leaves this much weight to those before it.
const FADING: f64 = 0.98;

/// The call that a thread is taken to be in.
pub struct LikelyCall {
    pub function: &'static str,
    pub is_wait: bool,
    pub may_be_hang: bool,
}

/// What a thread's launches that were timed say of those that were not.
#[derive(Default)]
pub struct Launches {
    /// When it made the last, if that is known.
    pub last_time: Option<u64>,
    /// Launches before this may not have been probed.
    pub known_from: u64,
    /// Whether launches have no probes at present.
    pub is_between_windows: bool,
    /// The last one's function, and what it would have taken to be a wait.
    last: Option<(&'static str, Waits)>,
    /// Their time, and the part that was in waits. Older launches count for less and less.
    time: f64,
    waited: f64,
    /// The fraction of a sample by which waits are short of their share.
    carry: f64,
}

impl Launches {
    pub fn add(&mut self, function: &'static str, waits: Waits, duration: u64, was_wait: bool) {
        self.last = Some((function, waits));
        self.time = self.time * FADING + duration as f64;
        self.waited = self.waited * FADING + if was_wait { duration as f64 } else { 0.0 };
    }

    /// Notes the last launch that was skipped.
    pub fn skipped(&mut self, time: u64) {
        if time > self.known_from {
            self.last_time = self.last_time.max(Some(time));
        }
    }

    /// Up to when, as of `now`, the thread may have made launches that no probe counted.
    pub fn unseen_until(&self, now: u64) -> u64 {
        if self.is_between_windows { now } else { self.known_from }
    }

    /// For a sample that finds the thread in the driver, though in no call that was sent.
    pub fn likely_call(&mut self, sample: &ResolvedSample) -> Option<LikelyCall> {
        // Between windows, the call that we know of need not be the last.
        let age = match sample.skipped_call.filter(|_| !self.is_between_windows) {
            Some(call) => sample.time.saturating_sub(call.start),
            None => 0,
        };
        let (function, is_wait) = match sample.skipped_call {
            Some(call) if call.export.function.role != Role::LaunchKernel => (
                call.export.function.name,
                call.was_wait || call.export.function.role.waits().is_wait_after(age),
            ),
            Some(call) if !self.is_between_windows => {
                // The queue is taken to be as full as the last launch that was sent found it.
                let waits = self.last.map_or(call.export.function.role.waits(), |(_, waits)| waits);
                (
                    call.export.function.name,
                    call.was_wait || waits.is_wait_after(age) || age > LONG_CALL,
                )
            }
            // Of the calls that can wait, only launches go unprobed.
            _ if self.is_between_windows => (self.last?.0, self.next_is_wait()),
            _ => return None,
        };
        Some(LikelyCall { function, is_wait, may_be_hang: is_wait && age > LONG_CALL })
    }

    /// Whether to take one more sample in a launch for a wait, so that waits get their share.
    fn next_is_wait(&mut self) -> bool {
        self.carry += self.waited / self.time.max(1.0);
        let is_wait = self.carry >= 0.5;
        self.carry -= f64::from(is_wait);
        is_wait
    }
}
