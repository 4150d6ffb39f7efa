//! Makes the curves of GPU memory for a recording that keeps only its end.

use std::collections::BTreeMap;

use super::{Curve, MemoryKind, Record, SECOND, WithSite};

/// Takes all the records, including those that the file will drop.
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
            Record::Allocation(WithSite { what, .. }) if what.kind() != MemoryKind::Pinned => {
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
                let bytes = own.fold(0, |sum, live| live.1.saturating_add(sum));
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
