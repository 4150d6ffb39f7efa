//! A GPU's clocks, throttling, SM activity and PCIe traffic.

use crate::recording::{DeviceReading, SECOND, THROTTLE_REASONS};

/// An older load no longer says whether the GPU has work.
const MAX_LOAD_AGE: u64 = SECOND;

#[derive(Clone, Copy, Default)]
pub struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: impl Into<f64>, weight: f64) {
        self.sum += value.into() * weight;
        self.weight += weight;
    }

    pub fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

/// The clock, and the share of readings with each of [`THROTTLE_REASONS`].
#[derive(Default)]
pub struct Clocks {
    pub megahertz: Mean,
    pub throttled: [Mean; THROTTLE_REASONS.len()],
}

impl Clocks {
    fn read(&mut self, reading: &DeviceReading) {
        if let Some(megahertz) = reading.megahertz {
            self.megahertz.add(megahertz, 1.0);
        }
        if let Some(reasons) = reading.throttle_reasons {
            for (share, (bits, _)) in self.throttled.iter_mut().zip(THROTTLE_REASONS) {
                share.add(reasons & bits != 0, 1.0);
            }
        }
    }
}

#[derive(Default)]
pub struct GpuCondition {
    /// An idle GPU slows down by itself, so these are kept apart.
    pub while_busy: Clocks,
    pub at_unknown_load: Clocks,
    /// Over all the time.
    pub sm_percent: Mean,
    pub tensor_percent: Mean,
    /// Bytes a second.
    pub peak_pcie_in: Option<u64>,
    pub peak_pcie_out: Option<u64>,
    /// Its time and percentage.
    last_load: Option<(u64, u32)>,
    last_activity: Option<u64>,
}

impl GpuCondition {
    pub(super) fn read(&mut self, reading: &DeviceReading) {
        self.last_load = reading.busy_percent.map(|load| (reading.time, load)).or(self.last_load);
        match self.last_load.filter(|&(time, _)| reading.time.saturating_sub(time) <= MAX_LOAD_AGE)
        {
            Some((_, 0)) => {}
            Some(_) => self.while_busy.read(reading),
            None => self.at_unknown_load.read(reading),
        }

        let since = *self.last_activity.get_or_insert(reading.time);
        if let Some(sm) = reading.sm_percent {
            let length = reading.time.saturating_sub(since) as f64;
            self.sm_percent.add(sm, length);
            if let Some(tensor) = reading.tensor_percent {
                self.tensor_percent.add(tensor, length);
            }
            self.last_activity = Some(reading.time);
        }
        self.peak_pcie_in = self.peak_pcie_in.max(reading.pcie_in);
        self.peak_pcie_out = self.peak_pcie_out.max(reading.pcie_out);
    }
}
