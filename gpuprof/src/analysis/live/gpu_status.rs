//! One GPU's latest readings, and the history of its load.

use std::collections::VecDeque;

use crate::{
    analysis::Gpu,
    recording::{Device, DeviceReading, Record, SECOND},
};

/// In seconds. No terminal is wider.
const LONGEST_HISTORY: usize = 600;
/// An older reading is not shown as current.
const MAX_READING_AGE: u64 = 3 * SECOND;

#[derive(Clone, Default)]
pub struct Gauge {
    pub device: Device,
    /// The mean of each second, newest first.
    pub loads: VecDeque<Option<u32>>,
    /// The estimated shares of the window in which it worked for the job, and may have.
    pub job_share: Option<(f64, f64)>,
    pub(super) is_used: bool,
    /// Oldest first.
    readings: VecDeque<DeviceReading>,
    now: u64,
}

impl Gauge {
    pub fn load(&self) -> Option<u32> {
        self.loads.front().copied().flatten().or(self.latest(|reading| reading.busy_percent))
    }

    pub fn latest<T>(&self, metric: impl Fn(&DeviceReading) -> Option<T>) -> Option<T> {
        self.readings.iter().rev().find_map(metric)
    }

    pub(super) fn read(&mut self, batch: &[Record]) {
        let before = self.now;
        let mut loads = Vec::new();
        for record in batch {
            match record {
                Record::DeviceReading(reading) if reading.device == self.device.index => {
                    loads.extend(reading.busy_percent.map(|load| load.min(100)));
                    self.readings.push_back(reading.clone());
                }
                Record::Checkpoint(checkpoint) => self.now = checkpoint.time,
                _ => {}
            }
        }
        self.readings.retain(|reading| reading.time + MAX_READING_AGE >= self.now);

        // While gpuprof is suspended there are no batches, but time passes.
        let skipped = (self.now / SECOND).saturating_sub(before / SECOND + 1) as usize;
        for _ in 0..skipped.min(LONGEST_HISTORY) {
            self.loads.push_front(None);
        }
        let count = loads.len() as u32;
        self.loads.push_front((loads.iter().sum::<u32>() + count / 2).checked_div(count));
        self.loads.truncate(LONGEST_HISTORY);
    }

    pub(super) fn set_job_share(&mut self, gpu: &Gpu) {
        let share = |time: u64| time as f64 / gpu.observed() as f64;
        let certain = gpu.busy_for_job();
        let doubtful = gpu.busy_in_doubt();
        self.job_share = (gpu.observed() > 0).then(|| (share(certain), share(certain + doubtful)));
        self.is_used = true;
    }
}
