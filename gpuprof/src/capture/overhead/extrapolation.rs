//! Estimates a thread's launches between windows, from how many it made for its CPU time in one.

use rustc_hash::FxHashMap;

use super::event_kind::{Class, is_typical};
use crate::{
    capture::{sink::RecordBuffer, threads::CompletedCall},
    recording::{Detail, MILLISECOND, Site},
};

/// Less CPU time says too little, and is added to the next window's.
const LEAST_CPU: u64 = 2 * MILLISECOND;
/// The job's own part of a window's CPU time is taken to be at least one in this many. Our part is an
/// estimate, and one a little too high would otherwise multiply the count without bound.
const LEAST_OWN_PART: u64 = 8;

/// A thread's totals at one moment, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub on_cpu: u64,
    /// What gpuprof took of that.
    pub spent: u64,
}

#[derive(Clone, Copy, Default)]
struct Launches {
    count: u64,
    duration: u64,
}

#[derive(Default)]
pub struct Extrapolation {
    /// As the open window began.
    opened: Option<Reading>,
    in_window: u64,
    /// What has been seen since the rates were last set, and in how much of the job's own CPU time.
    seen: FxHashMap<(Site, Detail), Launches>,
    seen_cpu: u64,
    rates: Vec<((Site, Detail), Launches)>,
    rates_cpu: u64,
    /// Between windows: the CPU time that has been accounted for.
    covered: Option<u64>,
    /// The part of a launch that is not recorded yet.
    carry: f64,
}

impl Extrapolation {
    pub fn saw(&mut self, class: Class, call: &CompletedCall, count: u64) {
        if self.opened.is_some() && class.is_windowed() && is_typical(call) {
            let launches = self.seen.entry((call.site.clone(), call.detail)).or_default();
            launches.count += count;
            launches.duration += count * call.duration;
            self.in_window += count;
        }
    }

    pub fn open(&mut self, reading: Reading) {
        self.opened = Some(reading);
        self.covered = None;
        self.in_window = 0;
    }

    /// Returns the window's launches.
    pub fn close(&mut self, reading: Reading) -> u64 {
        let opened = self.opened.take().unwrap_or(reading);
        self.seen_cpu += own_cpu(opened, reading);
        if self.seen_cpu >= LEAST_CPU {
            self.rates = self.seen.drain().collect();
            self.rates_cpu = std::mem::take(&mut self.seen_cpu);
        }
        self.covered = Some(reading.on_cpu);
        self.in_window
    }

    /// Records the launches up to `time`, by when the thread has had `on_cpu`.
    pub fn advance(&mut self, time: u64, on_cpu: u64, sink: &mut RecordBuffer) {
        let Some(covered) = self.covered.as_mut().filter(|covered| **covered < on_cpu) else {
            return;
        };
        let scale = (on_cpu - std::mem::replace(covered, on_cpu)) as f64 / self.rates_cpu as f64;
        for ((site, detail), launches) in &self.rates {
            self.carry += launches.count as f64 * scale;
            let count = self.carry as u64;
            self.carry -= count as f64;
            if count > 0 {
                let duration = count * (launches.duration / launches.count);
                sink.add_estimate(site.clone(), *detail, time, count, duration);
                sink.cost.unprobed_launches += count;
            }
        }
    }
}

fn own_cpu(from: Reading, to: Reading) -> u64 {
    let on_cpu = to.on_cpu.saturating_sub(from.on_cpu);
    on_cpu.saturating_sub(to.spent - from.spent).max(on_cpu / LEAST_OWN_PART)
}

#[cfg(test)]
mod tests {
    use super::{Reading, own_cpu};

    #[test]
    fn a_cost_that_is_guessed_too_high_leaves_the_job_some_time() {
        let own = |spent| own_cpu(Reading::default(), Reading { on_cpu: 8_000, spent });
        assert_eq!([own(3_000), own(7_999), own(9_000)], [5_000, 1_000, 1_000]);
    }
}
