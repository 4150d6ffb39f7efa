//! Gathers what happened into records, summing what is frequent.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{Loss, LossCause, Record, SUM_PERIOD, Site, Sum, Topic};

/// Keeps a job with endless failing workers from filling the recording with notes.
const MAX_NOTES: usize = 50;

#[derive(Default)]
pub struct Ledger {
    records: Vec<Record>,
    sums: FxHashMap<(u64, Site), Sum>,
    losses: BTreeMap<LossCause, u64>,
    notes: FxHashSet<String>,
}

impl Ledger {
    pub fn push(&mut self, record: Record) {
        self.records.push(record);
    }

    pub fn note(&mut self, text: String) {
        if self.notes.len() <= MAX_NOTES && self.notes.insert(text.clone()) {
            let is_one_too_many = self.notes.len() > MAX_NOTES;
            let text = if is_one_too_many { "further notes were left out".into() } else { text };
            self.push(Record::note(Topic::General, text));
        }
    }

    pub fn lose(&mut self, cause: LossCause, count: u64) {
        if count > 0 {
            *self.losses.entry(cause).or_default() += count;
        }
    }

    /// Adds to a sum.
    pub fn add(&mut self, site: Site, time: u64, count: u64, duration: u64) {
        let sum = self.sums.entry((time / SUM_PERIOD, site)).or_insert_with_key(|(_, site)| Sum {
            site: site.clone(),
            first: time,
            last: time,
            count: 0,
            duration: 0,
            weight: 1.0,
        });
        sum.first = sum.first.min(time);
        sum.last = sum.last.max(time);
        sum.count += count;
        sum.duration += duration;
    }

    /// Everything since the last call. The sums come after the names that they use.
    pub fn take(&mut self, time: u64) -> Vec<Record> {
        let mut sums: Vec<_> = self.sums.drain().map(|(_, sum)| sum).collect();
        sums.sort_unstable_by_key(|sum| sum.first);
        self.records.extend(sums.into_iter().map(Record::Sum));
        for (cause, count) in std::mem::take(&mut self.losses) {
            self.push(Record::Loss(Loss { time, cause: cause.into(), count }));
        }
        std::mem::take(&mut self.records)
    }
}
