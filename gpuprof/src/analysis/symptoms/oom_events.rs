//! Allocations that failed for lack of memory, who held it, and what came next.

use std::collections::BTreeMap;

use crate::{
    analysis::{attribution::Place, names::Names, period::Period},
    frameworks::Ownership,
    recording::{Activity, ProcessReading, Record, SECOND, Site, Sum},
};

/// The `CUresult`.
const OUT_OF_MEMORY: u32 = 2;
/// How far from a failure a reading may be. NVML lists processes about once a second.
const MAX_READING_DISTANCE: u64 = 2 * SECOND;
/// A later allocation is not taken for a retry.
const MAX_RETRY_DELAY: u64 = 30 * SECOND;
const MAX_EVENTS: usize = 100;

/// The failed allocations of one process at one line.
pub struct OomEvent {
    pub process: u32,
    pub count: u64,
    /// This and the fields below describe the latest.
    pub site: Site,
    pub context: u32,
    pub bytes: Option<u64>,
    pub time: u64,
    /// The size of a later allocation that did succeed, at that line or of that size.
    pub retry: Option<u64>,
    /// NVML's nearest reading of each process, by device and PID.
    pub holders: BTreeMap<(u32, u32), ProcessReading>,
}

#[derive(Default)]
pub struct OomEvents {
    pub all: Vec<OomEvent>,
    /// Since the last checkpoint, each with its process's key. Sums come in no useful order.
    succeeded: Vec<(u32, Sum)>,
    listings: Vec<ProcessReading>,
}

impl OomEvents {
    pub(super) fn add(&mut self, record: &Record, window: Period, names: &Names) {
        match record {
            Record::Sum(sum) if sum.site.activity == Activity::Allocate => {
                let Some(thread) = names.threads.get(&sum.site.thread) else { return };
                match sum.detail.status {
                    0 => self.succeeded.push((thread.process, sum.clone())),
                    OUT_OF_MEMORY if window.contains(sum.last) => {
                        self.add_failure(thread.process, sum)
                    }
                    _ => {}
                }
            }
            Record::ProcessReading(reading) if reading.used_bytes.is_some() => {
                self.listings.push(reading.clone());
            }
            Record::Checkpoint(checkpoint) => {
                for event in &mut self.all {
                    event.follow_up(&self.succeeded, &self.listings);
                }
                self.succeeded.clear();
                self.listings.retain(|reading| {
                    reading.time >= checkpoint.time.saturating_sub(MAX_READING_DISTANCE)
                });
            }
            _ => {}
        }
    }

    fn add_failure(&mut self, process: u32, sum: &Sum) {
        let new = OomEvent {
            process,
            count: sum.weighted_count(),
            site: sum.site.clone(),
            context: sum.detail.context,
            bytes: sum.detail.bytes,
            time: sum.last,
            retry: None,
            holders: BTreeMap::new(),
        };
        let has_room = self.all.len() < MAX_EVENTS;
        match self.all.iter_mut().find(|known| known.process == process && known.is_at_line_of(sum))
        {
            Some(known) if known.time > new.time => {
                known.count = known.count.saturating_add(new.count)
            }
            Some(known) => {
                *known = OomEvent { count: known.count.saturating_add(new.count), ..new }
            }
            None => self.all.extend(has_room.then_some(new)),
        }
    }
}

impl OomEvent {
    fn is_at_line_of(&self, sum: &Sum) -> bool {
        // Which code is the user's is not settled yet, and any line that both share will do.
        let line = |stack| Place::own_line(stack, &Ownership::default());
        line(&self.site.stack) == line(&sum.site.stack)
    }

    fn follow_up(&mut self, succeeded: &[(u32, Sum)], listings: &[ProcessReading]) {
        let is_retry = |(process, sum): &&(u32, Sum)| {
            *process == self.process
                && (1..MAX_RETRY_DELAY).contains(&sum.last.saturating_sub(self.time))
                && (sum.detail.bytes == self.bytes || self.is_at_line_of(sum))
        };
        let retry = succeeded.iter().filter(is_retry).map(|(_, sum)| sum.detail.bytes.unwrap_or(0));
        self.retry = self.retry.or(retry.max());

        let distance = |reading: &ProcessReading| reading.time.abs_diff(self.time);
        for reading in listings.iter().filter(|reading| distance(reading) <= MAX_READING_DISTANCE) {
            let pid = if reading.pid == 0 { reading.host_pid } else { reading.pid };
            let known = self.holders.entry((reading.device, pid)).or_insert(reading.clone());
            if distance(reading) < distance(known) {
                *known = reading.clone();
            }
        }
    }
}
