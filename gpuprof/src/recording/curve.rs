//! GPU memory over a whole run, in a size that does not grow with its length.

use std::collections::BTreeMap;

use prost::Message;

use super::{Made, MemoryKind, Record, SECOND};

const MOST_POINTS: usize = 256;
const UNKNOWN: i64 = -1;

/// It starts at time zero. A later one of the same device replaces it. A tag here is part of the format.
#[derive(Clone, PartialEq, Message)]
pub struct Curve {
    /// The GPU whose use NVML told. `None` for the job's traced allocations on all of them.
    #[prost(uint32, optional, tag = "1")]
    pub device: Option<u32>,
    /// The time that each point covers.
    #[prost(uint64, tag = "2")]
    pub step: u64,
    /// The most bytes in each step, or -1 if it has no reading.
    #[prost(sint64, repeated, tag = "3")]
    pub peaks: Vec<i64>,
}

impl Curve {
    pub fn points(&self) -> impl Iterator<Item = Option<u64>> + Clone {
        self.peaks.iter().map(|&peak| peak.try_into().ok())
    }

    fn add(&mut self, time: u64, bytes: u64) {
        while time / self.step >= MOST_POINTS as u64 {
            self.peaks =
                self.peaks.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
            self.step *= 2;
        }
        let index = (time / self.step) as usize;
        self.peaks.resize(self.peaks.len().max(index + 1), UNKNOWN);
        self.peaks[index] = self.peaks[index].max(bytes.try_into().unwrap_or(i64::MAX));
    }
}

/// Draws the curves from the records that go by.
#[derive(Default)]
pub struct Curves {
    by_device: BTreeMap<Option<u32>, Curve>,
    /// The sizes of live allocations, by process and key, and their sum.
    live: BTreeMap<(u32, u64), u64>,
    traced: u64,
}

impl Curves {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::DeviceReading(reading) if let Some(bytes) = reading.used_bytes => {
                self.curve(Some(reading.device)).add(reading.time, bytes);
            }
            Record::Allocation(Made { what, .. }) if what.kind() != MemoryKind::Pinned => {
                let replaced = self.live.insert((what.process, what.key), what.bytes);
                self.release(replaced.unwrap_or(0));
                self.traced = self.traced.saturating_add(what.bytes);
                self.mark(what.time);
            }
            Record::Free(free) => {
                let bytes = self.live.remove(&(free.process, free.key));
                self.release(bytes.unwrap_or(0));
            }
            Record::Process(process) if process.end.is_some() => {
                let own =
                    self.live.extract_if((process.key, 0)..=(process.key, u64::MAX), |_, _| true);
                let bytes = own.fold(0, |sum, it| it.1.saturating_add(sum));
                self.release(bytes);
            }
            Record::Checkpoint(checkpoint) if self.by_device.contains_key(&None) => {
                self.mark(checkpoint.time);
            }
            _ => {}
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.by_device.values().cloned().map(Record::Curve)
    }

    fn release(&mut self, bytes: u64) {
        self.traced = self.traced.saturating_sub(bytes);
    }

    fn mark(&mut self, time: u64) {
        let traced = self.traced;
        self.curve(None).add(time, traced);
    }

    fn curve(&mut self, device: Option<u32>) -> &mut Curve {
        self.by_device.entry(device).or_insert(Curve { device, step: SECOND, peaks: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_fits_in_few_points_and_keeps_its_peak_in_place() {
        const MONTH: u64 = 30 * 86_400;
        let mut curve = Curve { step: SECOND, ..Curve::default() };
        for second in (0..MONTH).step_by(7) {
            curve.add(second * SECOND, if second == 700_000 { 1 << 40 } else { second });
        }
        assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&curve.peaks.len()));
        assert_eq!(curve.peaks.remove((700_000 * SECOND / curve.step) as usize), 1 << 40);
        assert!(curve.peaks.is_sorted() && curve.peaks[curve.peaks.len() - 1] as u64 > MONTH - 8);
    }
}
