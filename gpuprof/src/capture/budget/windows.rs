//! Probes kernel launches only in random windows, while their traps alone would overrun the budget.

use anyhow::anyhow;

use crate::{
    access::NO_ANSWER,
    capture::job::Job,
    recording::{MILLISECOND, SECOND},
};

/// The kernel needs half of this to close a link.
const MEAN_GAP: f64 = 200.0 * MILLISECOND as f64;
const SHORTEST_WINDOW: f64 = 5.0 * MILLISECOND as f64;
const LONGEST_WINDOW: f64 = 500.0 * MILLISECOND as f64;
/// How much later to try again, if an edge cannot be made now.
const DELAY: u64 = 10 * MILLISECOND;
/// The traps get this much of the budget. The rest is for stacks, and for moving the probes.
const FOR_TRAPS: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct Windows {
    /// When the window or the gap ends.
    pub next_edge: u64,
    /// When the window began, if one is open.
    opened: Option<u64>,
    /// The share of a thread's time that the traps took in earlier windows.
    load: f64,
}

impl Job {
    /// `load` is the share of a thread's time that the traps take.
    pub(super) fn start_windows(&mut self, load: f64) {
        self.budget.windows = Some(Windows { next_edge: 0, opened: None, load });
    }

    /// If a window is due to open or close, does so and returns the monotonic time. Once the events up
    /// to then have been handled, call [`Self::cross_edge`].
    pub fn make_edge(&mut self) -> Option<u64> {
        let now = self.clock.now();
        let is_capturing = self.is_capturing();
        let windows = self.budget.windows?;
        let is_open = windows.opened.is_some();
        if now < windows.next_edge && (is_open || !is_capturing) {
            return None;
        }
        let is_safe =
            self.may_move_probes() && (is_open || self.drivers.can_read_launches(&self.modules));
        let (windows, bpf) = self.budget.windows.as_mut().zip(self.bpf.as_mut())?;
        windows.next_edge = now + DELAY;
        if is_open {
            return (is_safe && !is_capturing).then(|| bpf.ignore_launches());
        }
        let opened = if is_safe { bpf.probe_launches() } else { Err(anyhow!(NO_ANSWER)) };
        opened.unwrap_or_else(|error| {
            windows.next_edge = now + SECOND;
            self.sink.note(format!("launches went unprobed for longer than planned: {error:#}"));
            None
        })
    }

    pub fn cross_edge(&mut self, time: u64) {
        let Some((mut windows, limit)) = self.budget.windows.zip(self.budget.limit) else { return };
        self.end_open_launches(time);
        let threads = self.processes.values_mut().flat_map(|it| it.threads.values_mut());
        let timelines = threads.map(|thread| (thread.known_until(time), &mut thread.timeline));
        let gap_to_window = windows.load / (limit * FOR_TRAPS) - 1.0;
        let Some(opened) = windows.opened.take() else {
            // Whatever this window shows, a gap follows it. Otherwise only busy ones would have gaps.
            let goes_on = windows.load > limit;
            for (known_until, timeline) in timelines {
                timeline.open_window(known_until, goes_on, &mut self.sink);
            }
            let length = (MEAN_GAP / gap_to_window).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
            (windows.opened, windows.next_edge) = (Some(time), time + length as u64);
            self.budget.windows = goes_on.then_some(windows);
            return;
        };

        let costs = timelines.map(|(until, timeline)| timeline.close_window(until, &mut self.sink));
        let most = costs.max().unwrap_or(0);
        let gap = (SHORTEST_WINDOW * gap_to_window).clamp(MEAN_GAP, SECOND as f64);
        windows.next_edge = time + (gap * (0.5 + fastrand::f64())) as u64;
        windows.load +=
            (most as f64 / time.saturating_sub(opened).max(1) as f64 - windows.load) / 2.0;
        self.budget.windows = Some(windows);
    }
}
