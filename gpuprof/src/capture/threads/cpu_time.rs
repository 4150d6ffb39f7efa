//! Shares a thread's measured time on the CPU among its samples.
//!
//! Samples alone miscount a thread that runs in short bursts, or in step with the timer.

use crate::capture::sink::RecordBuffer;
use crate::recording::{Activity, Detail, Frame, Site, Stack};

/// Bounds `owed`, which only a later wait for a CPU can bring down.
const MAX_OWED: u64 = 100_000;

#[derive(Default)]
pub struct CpuTime {
    /// Not yet recorded.
    pub time: u64,
    /// The part of `time` that was really spent waiting for a CPU, or in skipped absences.
    pub delay: u64,
    /// Time that the thread's own clock has counted, and we have not.
    owed: u64,
    /// Its own clock when it last left a CPU.
    clock: Option<u64>,
    /// When it last got one.
    resumed_at: Option<u64>,
    samples: Vec<(Site, u64)>,
    absences: Vec<SampledOffCpu>,
}

/// A time off the CPU that stands for others, which were skipped.
struct SampledOffCpu {
    site: Site,
    time: u64,
    count: u64,
    /// What they would add up to, if all were as long as it.
    weight: u64,
}

impl CpuTime {
    pub fn sample(&mut self, site: Site, time: u64) {
        self.samples.push((site, time));
    }

    pub fn stand_in(&mut self, site: Site, time: u64, count: u64, duration: u64) {
        self.absences.push(SampledOffCpu { site, time, count, weight: count * duration.max(1) });
    }

    /// Notes that it has a CPU from `time`, and returns from when to count it as running.
    pub fn resumed(&mut self, time: u64, waiting_since: u64) -> u64 {
        let repaid = self.owed.min(time.saturating_sub(waiting_since));
        (self.owed, self.resumed_at) = (self.owed - repaid, Some(time));
        time - repaid
    }

    /// Checks the time on the CPU that ended at `time` against the thread's own clock.
    ///
    /// The kernel draws the line at a switch a microsecond or two from where our events do, and
    /// leaves out what a hypervisor takes.
    pub fn check_clock(&mut self, time: u64, clock: u64) {
        let (Some(start), Some(earlier)) = (self.resumed_at.take(), self.clock.replace(clock))
        else {
            return;
        };
        let counted = time.saturating_sub(start) + self.delay;
        let truth = clock.saturating_sub(earlier) + self.owed;
        // What was spent in a driver call is recorded already.
        self.delay = counted.saturating_sub(truth).min(self.time);
        self.owed = truth.saturating_sub(counted).min(MAX_OWED);
    }

    /// Call when a switch may have gone unseen.
    pub fn forget_clock(&mut self) {
        (self.clock, self.resumed_at) = (None, None);
    }

    /// Records the time so far. If no sample shows where it went, it is kept for the next that does.
    pub fn flush(&mut self, sink: &mut RecordBuffer) {
        self.share_out_absences(sink);
        let mut left = self.samples.len() as u64;
        for (site, time) in self.samples.drain(..) {
            let share = self.time / left;
            let delay = share.min(self.delay / left);
            (self.time, self.delay, left) = (self.time - share, self.delay - delay, left - 1);
            if delay > 0 {
                sink.add(
                    Site { activity: Activity::WaitingForCpu, ..site.clone() },
                    time,
                    1,
                    delay,
                );
            }
            sink.add(site, time, 1, share - delay);
        }
    }

    /// The thread's own clock says how long it was away in all.
    fn share_out_absences(&mut self, sink: &mut RecordBuffer) {
        let mut left: u128 = self.absences.iter().map(|absence| u128::from(absence.weight)).sum();
        for SampledOffCpu { site, time, count, weight } in self.absences.drain(..) {
            let share = (u128::from(self.delay.min(self.time)) * u128::from(weight) / left) as u64;
            (self.time, self.delay) = (self.time - share, self.delay - share);
            left -= u128::from(weight);
            sink.add_estimate(site, Detail::default(), time, count, share);
        }
    }

    pub fn close(&mut self, thread: u32, time: u64, sink: &mut RecordBuffer) {
        self.flush(sink);
        if self.time > 0 {
            let stack = Stack::default().push(Frame::gap(Frame::TOO_BRIEF));
            let site = Site { thread, stack, activity: Activity::Running };
            sink.add(site, time.saturating_sub(self.time), 0, std::mem::take(&mut self.time));
        }
    }
}
