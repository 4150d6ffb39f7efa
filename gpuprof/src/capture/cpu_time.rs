//! Shares a thread's measured time on the CPU among its samples.
//!
//! Samples alone miscount a thread that runs in short bursts, or in step with the timer.

use super::ledger::Ledger;
use crate::recording::{Activity, Frame, Site, Stack};

#[derive(Default)]
pub struct CpuTime {
    /// Not yet booked.
    pub time: u64,
    /// The part of `time` that was really spent waiting for a CPU. Only polling cannot tell at once.
    pub delay: u64,
    samples: Vec<(Site, u64)>,
}

impl CpuTime {
    pub fn sample(&mut self, site: Site, time: u64) {
        self.samples.push((site, time));
    }

    /// Books the time so far. If no sample shows where it went, it is kept for the next that does.
    pub fn settle(&mut self, ledger: &mut Ledger) {
        let mut left = self.samples.len() as u64;
        for (site, time) in self.samples.drain(..) {
            let share = self.time / left;
            let delay = share.min(self.delay / left);
            (self.time, self.delay, left) = (self.time - share, self.delay - delay, left - 1);
            if delay > 0 {
                ledger.add(
                    Site { activity: Activity::WaitingForCpu, ..site.clone() },
                    time,
                    1,
                    delay,
                );
            }
            ledger.add(site, time, 1, share - delay);
        }
    }

    pub fn close(&mut self, thread: u32, time: u64, ledger: &mut Ledger) {
        self.settle(ledger);
        if self.time > 0 {
            let stack = Stack::default().push(Frame::gap("too brief to sample"));
            let site = Site { thread, stack, activity: Activity::Running };
            ledger.add(site, time.saturating_sub(self.time), 0, std::mem::take(&mut self.time));
        }
    }
}
