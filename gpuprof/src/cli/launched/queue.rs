//! Delays each signal until it is known which other processes received it.

use std::{
    collections::VecDeque,
    ffi::c_int,
    time::{Duration, Instant},
};

use super::handler::{ReceivedSignal, Receiver};
use crate::cli::signals::SUSPENDS;

/// Slurm and systemd signal a job's processes one by one, and get this long to reach an observer.
pub const DELAY: Duration = Duration::from_millis(100);
/// How long sudo may take to repeat a signal that went to its group.
const SUDO_DELAY: Duration = Duration::from_millis(500);

/// Which processes a signal was sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Gpuprof,
    Group,
    /// Each process of a cgroup or of a tree, or each of that name.
    Everyone,
}

/// One of gpuprof's signals.
struct PendingSignal {
    signal: c_int,
    sender: i32,
    due: Instant,
    /// The observers that also received it.
    seen_by: Vec<i32>,
}

#[derive(Default)]
pub struct SignalQueue {
    /// gpuprof's parent, if that is sudo.
    pub sudo: Option<i32>,
    pending: VecDeque<PendingSignal>,
    /// The observers' signals that gpuprof has not had yet, and when each is forgotten.
    unmatched: Vec<(ReceivedSignal, Instant)>,
}

impl SignalQueue {
    pub fn add(&mut self, arrival: ReceivedSignal, now: Instant) {
        let ReceivedSignal { receiver, signal, sender } = arrival;
        if receiver != Receiver::Gpuprof as i32 {
            self.unmatched.push((arrival, now + DELAY));
            if let Some(sudo) = self.sudo.filter(|&sudo| sender != sudo) {
                self.unmatched.push((ReceivedSignal { sender: sudo, ..arrival }, now + SUDO_DELAY));
            }
            return;
        }
        // As in the kernel, a stop and a continue cancel each other.
        let cancels = |stop, resume| SUSPENDS.contains(&stop) && resume == libc::SIGCONT;
        self.pending
            .retain(|pending| !cancels(pending.signal, signal) && !cancels(signal, pending.signal));
        self.pending.push_back(PendingSignal {
            signal,
            sender,
            due: now + DELAY,
            seen_by: Vec::new(),
        });
    }

    /// Call before adding what has arrived at `now`.
    pub fn forget_old(&mut self, now: Instant) {
        self.unmatched.retain(|&(_, until)| now < until);
    }

    /// Call once all that has arrived is added.
    pub fn match_reports(&mut self) {
        self.unmatched.retain(|(report, _)| {
            let same = self.pending.iter_mut().filter(|pending| {
                (pending.signal, pending.sender) == (report.signal, report.sender)
                    && !pending.seen_by.contains(&report.receiver)
            });
            // Only real-time signals are queued. `timeout` sends to us and then to the group, and
            // the kernel would have made one signal of the two.
            let most = if report.signal >= libc::SIGRTMIN() { 1 } else { usize::MAX };
            same.take(most).map(|pending| pending.seen_by.push(report.receiver)).count() == 0
        });
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pending.front().map(|pending| pending.due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<(c_int, Scope)> {
        let pending = self.pending.pop_front_if(|pending| pending.due <= now)?;
        let was_seen_by = |observer: Receiver| pending.seen_by.contains(&(observer as i32));
        let scope = if was_seen_by(Receiver::OutsideGroup) {
            Scope::Everyone
        } else if was_seen_by(Receiver::InGroup) {
            Scope::Group
        } else {
            Scope::Gpuprof
        };
        Some((pending.signal, scope))
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGCONT, SIGTERM, SIGTSTP};

    use super::{Receiver::*, *};

    /// Each arrival comes at its millisecond, from one sender.
    fn scopes(arrivals: &[(u64, Receiver, c_int)]) -> Vec<Scope> {
        let start = Instant::now();
        let mut queue = SignalQueue::default();
        let mut found = Vec::new();
        for tick in 0..1000 {
            let now = start + Duration::from_millis(tick);
            queue.forget_old(now);
            for &(_, receiver, signal) in arrivals.iter().filter(|arrival| arrival.0 == tick) {
                queue.add(ReceivedSignal { receiver: receiver as i32, signal, sender: 7 }, now);
            }
            queue.match_reports();
            found.extend(std::iter::from_fn(|| queue.take_due(now)).map(|(_, scope)| scope));
        }
        found
    }

    #[test]
    fn a_report_covers_what_came_before_it_or_else_the_next_signal() {
        let term = |time, receiver| (time, receiver, SIGTERM);
        for (arrivals, expected) in [
            (&[term(0, Gpuprof), term(1, Gpuprof), term(2, InGroup)][..], [Scope::Group; 2]),
            (
                &[term(0, InGroup), term(1, Gpuprof), term(2, Gpuprof)],
                [Scope::Group, Scope::Gpuprof],
            ),
            (&[term(0, InGroup), term(200, Gpuprof), term(201, Gpuprof)], [Scope::Gpuprof; 2]),
            (
                &[term(0, Gpuprof), term(40, InGroup), term(80, OutsideGroup), term(90, Gpuprof)],
                [Scope::Everyone, Scope::Gpuprof],
            ),
        ] {
            assert_eq!(scopes(arrivals), expected, "{arrivals:?}");
        }
    }

    #[test]
    fn real_time_signals_are_matched_one_to_one() {
        let signal = libc::SIGRTMIN();
        let arrivals = [(0, Gpuprof, signal), (0, Gpuprof, signal), (1, InGroup, signal)];
        assert_eq!(scopes(&arrivals), [Scope::Group, Scope::Gpuprof]);
    }

    #[test]
    fn a_stop_is_not_passed_on_after_the_continue_that_followed_it() {
        let arrivals = [(0, Gpuprof, SIGTSTP), (5, Gpuprof, SIGCONT), (5, InGroup, SIGCONT)];
        assert_eq!(scopes(&arrivals), [Scope::Group]);
    }
}
