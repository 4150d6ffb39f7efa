//! Probes kernel launches only in random windows, while their traps alone would overrun the budget.
//!
//! A window switches the probes for all the job's processes. A stream capture holds one open, but one
//! that begins between two loses its first 0.1 s or so.

use crate::recording::{MILLISECOND, SECOND};

/// The kernel needs half of this to close a link.
const MEAN_GAP: f64 = 200.0 * MILLISECOND as f64;
const SHORTEST_WINDOW: f64 = 5.0 * MILLISECOND as f64;
const LONGEST_WINDOW: f64 = 500.0 * MILLISECOND as f64;
/// How much later to try again, if an edge cannot be made now.
const DELAY: u64 = 10 * MILLISECOND;
/// The traps get this much of the budget. The rest is for stacks, and for moving the probes.
const FOR_TRAPS: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Open,
    Close,
}

pub struct Windows {
    /// When the window or the gap ends.
    pub next_edge: u64,
    /// When the window began, if one is open.
    opened: Option<u64>,
    /// The share of a thread's time that the traps took in earlier windows, and that they may take.
    load: f64,
    limit: f64,
}

impl Windows {
    pub fn new(load: f64, limit: f64) -> Self {
        Self { next_edge: 0, opened: None, load, limit }
    }

    /// The edge that is to be made now. If it is not made, it is due again soon.
    pub fn take_due(&mut self, now: u64, is_capturing: bool) -> Option<Edge> {
        let is_open = self.opened.is_some();
        if now < self.next_edge && (is_open || !is_capturing) {
            return None;
        }
        self.next_edge = now + DELAY;
        if is_open { (!is_capturing).then_some(Edge::Close) } else { Some(Edge::Open) }
    }

    /// Returns whether a gap will follow.
    ///
    /// That is settled before the window is seen. Otherwise only busy ones would have gaps.
    pub fn opened(&mut self, time: u64) -> bool {
        let length = (MEAN_GAP / self.gap_to_window()).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        self.opened = Some(time);
        self.next_edge = time + length as u64;
        self.load > self.limit
    }

    /// `traps` is the most that they cost any thread in the window.
    pub fn closed(&mut self, time: u64, traps: u64) {
        let gap = (SHORTEST_WINDOW * self.gap_to_window()).clamp(MEAN_GAP, SECOND as f64);
        self.next_edge = time + (gap * (0.5 + fastrand::f64())) as u64;
        let length = time.saturating_sub(self.opened.take().unwrap_or(time)).max(1);
        self.load += (traps as f64 / length as f64 - self.load) / 2.0;
    }

    fn gap_to_window(&self) -> f64 {
        self.load / (self.limit * FOR_TRAPS) - 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_opens_a_window_and_holds_it_open() {
        let mut windows = Windows::new(0.1, 0.03);
        assert!(windows.opened(0));
        assert_eq!(windows.take_due(SECOND, true), None);
        assert_eq!(windows.take_due(2 * SECOND, false), Some(Edge::Close));
        windows.closed(2 * SECOND, SECOND / 5);
        assert_eq!(windows.take_due(2 * SECOND + 1, false), None);
        assert_eq!(windows.take_due(2 * SECOND + 1, true), Some(Edge::Open));
    }

    #[test]
    fn windows_end_once_launches_have_become_rare() {
        let mut windows = Windows::new(0.1, 0.03);
        let has_gaps = [0, 1, 2].map(|second| {
            let has_gap = windows.opened(second * SECOND);
            windows.closed(second * SECOND + MILLISECOND, 0);
            has_gap
        });
        assert_eq!(has_gaps, [true, true, false]);
    }
}
