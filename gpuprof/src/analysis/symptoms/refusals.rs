//! Allocations that failed for lack of memory, who held it, and what came next.

use std::collections::BTreeMap;

use crate::{
    analysis::{Place, names::Names, period::Period},
    frameworks::Ownership,
    recording::{Activity, ProcessReading, Record, SECOND, Site, Sum},
};

/// The `CUresult`.
const OUT_OF_MEMORY: u32 = 2;
/// NVML lists processes about once a second.
const NEAR: u64 = 2 * SECOND;
const LATEST_RETRY: u64 = 30 * SECOND;
const MOST_REFUSALS: usize = 100;

/// Those of one process at one line.
pub struct Refusal {
    pub process: u32,
    pub count: u64,
    /// The rest tells of the latest.
    pub site: Site,
    pub context: u32,
    pub bytes: Option<u64>,
    pub time: u64,
    /// The size of a later allocation that did succeed, at that line or of that size.
    pub retry: Option<u64>,
    /// NVML's nearest word on each process, by device and PID.
    pub holders: BTreeMap<(u32, u32), ProcessReading>,
}

#[derive(Default)]
pub struct OomEvents {
    pub all: Vec<Refusal>,
    /// Since the last checkpoint, each with its process's key. Sums come in no useful order.
    granted: Vec<(u32, Sum)>,
    listings: Vec<ProcessReading>,
}

impl OomEvents {
    pub(super) fn add(&mut self, record: &Record, window: Period, names: &Names) {
        match record {
            Record::Sum(sum) if sum.site.activity == Activity::Allocate => {
                let Some(thread) = names.threads.get(&sum.site.thread) else { return };
                match sum.detail.status {
                    0 => self.granted.push((thread.process, sum.clone())),
                    OUT_OF_MEMORY if window.contains(sum.last) => self.refuse(thread.process, sum),
                    _ => {}
                }
            }
            Record::ProcessReading(reading) if reading.used_bytes.is_some() => {
                self.listings.push(reading.clone());
            }
            Record::Checkpoint(checkpoint) => {
                for refusal in &mut self.all {
                    refusal.follow_up(&self.granted, &self.listings);
                }
                self.granted.clear();
                self.listings.retain(|it| it.time >= checkpoint.time.saturating_sub(NEAR));
            }
            _ => {}
        }
    }

    fn refuse(&mut self, process: u32, sum: &Sum) {
        let new = Refusal {
            process,
            count: sum.weighted_count(),
            site: sum.site.clone(),
            context: sum.detail.context,
            bytes: sum.detail.bytes,
            time: sum.last,
            retry: None,
            holders: BTreeMap::new(),
        };
        let has_room = self.all.len() < MOST_REFUSALS;
        match self.all.iter_mut().find(|it| it.process == process && it.is_at_line_of(sum)) {
            Some(known) if known.time > new.time => {
                known.count = known.count.saturating_add(new.count)
            }
            Some(known) => *known = Refusal { count: known.count.saturating_add(new.count), ..new },
            None => self.all.extend(has_room.then_some(new)),
        }
    }
}

impl Refusal {
    fn is_at_line_of(&self, sum: &Sum) -> bool {
        // Whose code is whose is not settled yet, and any line that both share will do.
        let line = |stack| Place::own_line(stack, &Ownership::default());
        line(&self.site.stack) == line(&sum.site.stack)
    }

    fn follow_up(&mut self, granted: &[(u32, Sum)], listings: &[ProcessReading]) {
        let is_retry = |(process, sum): &&(u32, Sum)| {
            *process == self.process
                && (1..LATEST_RETRY).contains(&sum.last.saturating_sub(self.time))
                && (sum.detail.bytes == self.bytes || self.is_at_line_of(sum))
        };
        let retry = granted.iter().filter(is_retry).map(|(_, sum)| sum.detail.bytes.unwrap_or(0));
        self.retry = self.retry.or(retry.max());

        let distance = |reading: &ProcessReading| reading.time.abs_diff(self.time);
        for reading in listings.iter().filter(|it| distance(it) <= NEAR) {
            let pid = if reading.pid == 0 { reading.host_pid } else { reading.pid };
            let known = self.holders.entry((reading.device, pid)).or_insert(reading.clone());
            if distance(reading) < distance(known) {
                *known = reading.clone();
            }
        }
    }
}
