//! The last few seconds of records, from which a profile of any part of them can be made.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::{
    analysis::{Period, Profile, ProfileOptions, Purpose, Selection, StackForm},
    frameworks::Ownership,
    recording::{Record, SECOND, Segment, SegmentPreamble},
};

/// NVML's readings of processes are taken from up to this far outside a period,
const READINGS_MARGIN: u64 = 3 * SECOND;
/// and what the job did, which is far more, from this far.
const SUMS_MARGIN: u64 = SECOND;

#[derive(Default)]
pub struct RecentRecords {
    form: StackForm,
    /// Includes what earlier windows have shown of the started script.
    pub ownership: Ownership,
    segment: Segment,
    /// What is left of the batches that were dropped.
    preamble: SegmentPreamble,
    /// Each with the time of its end.
    batches: VecDeque<(u64, Vec<Record>)>,
    /// A thread's waits still matter when it has been stuck for longer than the batches reach.
    cuda_threads: FxHashSet<u32>,
}

impl RecentRecords {
    pub fn new(form: StackForm, ownership: Ownership) -> Self {
        Self { form, ownership, ..Self::default() }
    }

    /// Returns the time of its end.
    pub fn push(&mut self, batch: Vec<Record>) -> u64 {
        let mut end = self.batches.back().map_or(0, |(end, _)| *end);
        for record in &batch {
            match record {
                Record::Segment(segment) => self.segment = segment.clone(),
                Record::Checkpoint(checkpoint) => end = checkpoint.time,
                Record::Sum(sum) if sum.site.activity.uses_cuda() => {
                    self.cuda_threads.insert(sum.site.thread);
                }
                _ => {}
            }
        }
        self.batches.push_back((end, batch));
        end
    }

    /// Drops what no period from `time` on can need.
    pub fn forget_before(&mut self, time: u64) {
        while let Some((_, batch)) =
            self.batches.pop_front_if(|(end, _)| *end + READINGS_MARGIN < time)
        {
            for record in &batch {
                self.preamble.remember(record);
                if let Record::Thread(thread) = record
                    && thread.end.is_some()
                {
                    self.cuda_threads.remove(&thread.key);
                }
            }
        }
    }

    pub fn profile(&self, period: Period, purpose: Purpose) -> Profile {
        let mut profile = Profile::new(ProfileOptions {
            purpose,
            form: self.form,
            shows_host: false,
            selection: Selection {
                from: Some(period.start),
                to: Some(period.end),
                ..Selection::default()
            },
            ownership: self.ownership.clone(),
        });
        profile.cuda_threads = self.cuda_threads.clone();
        profile.add(&Record::Segment(self.segment.clone()));
        let is_near = |record: &&Record| match record {
            Record::Sum(sum) => {
                sum.last + SUMS_MARGIN >= period.start
                    && sum.first.saturating_sub(SUMS_MARGIN) <= period.end
            }
            _ => true,
        };
        let batches = self.batches.iter().flat_map(|(_, batch)| batch);
        self.preamble
            .records()
            .chain(batches)
            .filter(is_near)
            .for_each(|record| profile.add(record));
        profile.finish();
        profile
    }
}
