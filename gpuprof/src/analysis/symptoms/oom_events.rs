//! Allocations that failed for lack of memory, who held it, and what came next.

use std::collections::BTreeMap;

use crate::{
    analysis::{attribution::Place, names::Names, period::Period, tensors::Tensors},
    frameworks::Ownership,
    recording::{
        Activity, PoolState, ProcessReading, Record, SECOND, Site, Stack, Sum, TensorFailure,
        WithSite,
    },
};

/// The `CUresult`.
const OUT_OF_MEMORY: u32 = 2;
/// How far from a failure a reading may be. NVML lists processes about once a second.
const MAX_READING_DISTANCE: u64 = 2 * SECOND;
/// A later allocation is not taken for a retry.
const MAX_RETRY_DELAY: u64 = 30 * SECOND;
const MAX_EVENTS: usize = 100;
/// The driver's failure comes no earlier than this before the allocator gives up.
const MAX_REFUSAL_DELAY: u64 = 5 * SECOND;

/// PyTorch's allocator raised `OutOfMemoryError`.
pub struct Refusal {
    /// CUDA's number for the GPU.
    pub ordinal: u32,
    pub pool: PoolState,
    /// The bytes of the tensors that each stack had made.
    pub tensors: Vec<(Stack, u64)>,
    /// Whether the driver had failed first. If not, the limit is the allocator's own.
    pub is_from_driver: bool,
}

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
    /// With this, the other fields are of the allocator's refusals, and not of the driver's.
    pub refusal: Option<Refusal>,
}

#[derive(Default)]
pub struct OomEvents {
    pub all: Vec<OomEvent>,
    /// Since the last checkpoint, each with its process's key. Sums come in no useful order.
    succeeded: Vec<(u32, Sum)>,
    listings: Vec<ProcessReading>,
}

impl OomEvents {
    pub(super) fn add(
        &mut self,
        record: &Record,
        window: Period,
        names: &Names,
        tensors: &Tensors,
    ) {
        match record {
            Record::TensorFailure(failure) if window.contains(failure.what.time) => {
                self.add_refusal(failure, tensors);
            }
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
            refusal: None,
        };
        self.add_event(new);
    }

    fn add_refusal(&mut self, failure: &WithSite<TensorFailure>, tensors: &Tensors) {
        let TensorFailure { process, ordinal, time, count, bytes, allocated, reserved } =
            failure.what;
        let holders = tensors
            .devices
            .get(&(process, ordinal))
            .into_iter()
            .flat_map(|device| device.latest_holders());
        let tensors = holders.map(|(stack, bytes)| (stack.clone(), bytes)).collect();
        let pool = PoolState { allocated, reserved };
        self.add_event(OomEvent {
            process,
            count,
            site: failure.site.clone(),
            context: 0,
            bytes: Some(bytes),
            time,
            retry: None,
            holders: BTreeMap::new(),
            refusal: Some(Refusal { ordinal, pool, tensors, is_from_driver: false }),
        });
    }

    fn add_event(&mut self, mut new: OomEvent) {
        let has_room = self.all.len() < MAX_EVENTS;
        let is_same =
            |known: &&mut OomEvent| known.process == new.process && known.is_at_line_of(&new.site);
        match self.all.iter_mut().find(is_same) {
            // One error may come from both, in either order.
            Some(known) if known.refusal.is_some() != new.refusal.is_some() => {
                if new.refusal.is_some() {
                    std::mem::swap(known, &mut new);
                }
                if let Some(refusal) = &mut known.refusal {
                    refusal.is_from_driver |= new.time.abs_diff(known.time) < MAX_REFUSAL_DELAY;
                }
            }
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
    fn is_at_line_of(&self, site: &Site) -> bool {
        // Which code is the user's is not settled yet, and any line that both share will do.
        let line = |stack| Place::own_line(stack, &Ownership::default());
        line(&self.site.stack) == line(&site.stack)
    }

    fn follow_up(&mut self, succeeded: &[(u32, Sum)], listings: &[ProcessReading]) {
        let is_retry = |(process, sum): &&(u32, Sum)| {
            *process == self.process
                && (1..MAX_RETRY_DELAY).contains(&sum.last.saturating_sub(self.time))
                && (sum.detail.bytes == self.bytes || self.is_at_line_of(&sum.site))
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
