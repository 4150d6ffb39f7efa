//! The last stage: it buffers records until the next checkpoint, and sums what is frequent.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{Cost, Detail, Loss, LossCause, Record, SUM_PERIOD, Site, Sum, Topic};

/// Keeps a job with endless failing workers from filling the recording with notes.
const MAX_NOTES: usize = 50;

struct Tally {
    first: u64,
    last: u64,
    count: u64,
    duration: u64,
    /// How many of `count` were not seen themselves.
    estimated: u64,
}

#[derive(Default)]
pub struct RecordBuffer {
    records: Vec<Record>,
    sums: FxHashMap<(u64, Site, Detail), Tally>,
    /// What has been skipped so far, and the cost to the threads that have ended.
    pub cost: Cost,
    losses: BTreeMap<LossCause, u64>,
    notes: FxHashSet<String>,
    last_key: u32,
    last_allocation_key: u64,
}

impl RecordBuffer {
    pub fn push(&mut self, record: Record) {
        self.records.push(record);
    }

    pub fn append(&mut self, records: &mut Vec<Record>) {
        self.records.append(records);
    }

    pub fn note(&mut self, text: String) {
        self.note_on(Topic::General, text);
    }

    pub fn note_on(&mut self, topic: Topic, text: String) {
        if self.notes.len() <= MAX_NOTES && self.notes.insert(text.clone()) {
            let is_one_too_many = self.notes.len() > MAX_NOTES;
            let text = if is_one_too_many { "further notes were left out".into() } else { text };
            self.push(Record::note(topic, text));
        }
    }

    pub fn lose(&mut self, cause: LossCause, count: u64) {
        if count > 0 {
            *self.losses.entry(cause).or_default() += count;
        }
    }

    /// For a process, a thread or a context.
    pub fn new_key(&mut self) -> u32 {
        self.last_key += 1;
        self.last_key
    }

    pub fn new_allocation_key(&mut self) -> u64 {
        self.last_allocation_key += 1;
        self.last_allocation_key
    }

    /// Adds to the sum of a state.
    pub fn add(&mut self, site: Site, time: u64, count: u64, duration: u64) {
        self.add_to_sum(site, Detail::default(), time, count, duration);
    }

    pub fn add_call(&mut self, site: Site, detail: Detail, time: u64, duration: u64) {
        self.add_to_sum(site, detail, time, 1, duration);
    }

    /// Adds events that were skipped, and are taken to be like one that was not.
    pub fn add_estimate(
        &mut self,
        site: Site,
        detail: Detail,
        time: u64,
        count: u64,
        duration: u64,
    ) {
        self.add_to_sum(site, detail, time, count, duration).estimated += count;
    }

    fn add_to_sum(
        &mut self,
        site: Site,
        detail: Detail,
        time: u64,
        count: u64,
        duration: u64,
    ) -> &mut Tally {
        let empty = Tally { first: time, last: time, count: 0, duration: 0, estimated: 0 };
        let sum = self.sums.entry((time / SUM_PERIOD, site, detail)).or_insert(empty);
        sum.first = sum.first.min(time);
        sum.last = sum.last.max(time);
        sum.count += count;
        sum.duration += duration;
        sum
    }

    /// Everything since the last call. The sums come after the names that they use.
    pub fn take(&mut self, time: u64) -> Vec<Record> {
        let sum = |((_, site, detail), Tally { first, last, count, duration, estimated })| {
            if estimated == 0 {
                return Sum { site, detail, first, last, count, duration, weight: 1.0 };
            }
            let seen = (count - estimated).max(1);
            let weight = count as f64 / seen as f64;
            let duration = (duration as f64 / weight).round() as u64;
            Sum { site, detail, first, last, count: seen, duration, weight: weight as f32 }
        };
        let mut sums: Vec<_> = self.sums.drain().map(sum).collect();
        sums.sort_unstable_by_key(|sum| sum.first);
        self.records.extend(sums.into_iter().map(Record::Sum));
        for (cause, count) in std::mem::take(&mut self.losses) {
            self.push(Record::Loss(Loss { time, cause: cause.into(), count }));
        }
        std::mem::take(&mut self.records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{Activity, Stack};

    #[test]
    fn skipped_calls_become_the_weight_of_those_that_were_seen() {
        let site = Site { thread: 1, stack: Stack::default(), activity: Activity::Launch };
        let mut sink = RecordBuffer::default();
        sink.add_call(site.clone(), Detail::default(), 10, 100);
        sink.add_call(site.clone(), Detail::default(), 30, 100);
        sink.add_estimate(site, Detail::default(), 20, 6, 600);
        let [Record::Sum(sum)] = &sink.take(40)[..] else { panic!("like calls make one sum") };
        assert_eq!((sum.count, sum.duration, sum.weight), (2, 200, 4.0));
        assert_eq!((sum.first, sum.last), (10, 30));
        assert!(sink.take(50).is_empty());
    }
}
