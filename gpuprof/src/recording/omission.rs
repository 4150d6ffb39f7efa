//! Leaves a span of time out of a recording, and keeps the rest consistent.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Activity, Hole, MarkKind, Record, SegmentPreamble, Site, Stack, StepMark, StepMarks, Thread,
    Wait, WithSite,
};

/// Takes the span's records. Its size does not grow with the span's length.
pub struct OmittedSpan {
    pub start: u64,
    has_operations: bool,
    /// What is live according to the file, and what really is.
    written: SegmentPreamble,
    actual: SegmentPreamble,
    /// The records that complete the time before the span.
    kept: Vec<Record>,
    /// By thread, the end of the last wait that began before.
    known_until: BTreeMap<u32, u64>,
    /// The threads whose marks of steps are left out.
    stepping: BTreeSet<u32>,
}

impl OmittedSpan {
    pub(super) fn new(start: u64, preamble: &SegmentPreamble, has_operations: bool) -> Self {
        Self {
            start,
            has_operations,
            written: preamble.clone(),
            actual: preamble.clone(),
            kept: Vec::new(),
            known_until: BTreeMap::new(),
            stepping: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.actual.remember(record);
        if let Record::StepMarks(marks) = record {
            self.stepping.insert(marks.thread);
        }
        let is_kept = match record {
            Record::Source(_) => true,
            Record::Sum(sum) => sum.first < self.start,
            Record::Operation(WithSite { what, .. }) => what.start < self.start,
            Record::Hole(hole) => hole.start < self.start && hole.end.is_some(),
            Record::Wait(wait) => wait.start <= self.start && wait.end.is_some(),
            _ => self.written.is_ended_by(record),
        };
        if !is_kept {
            return;
        }
        match record {
            Record::Wait(Wait { site, end: Some(end), .. }) => {
                self.known_until.insert(site.thread, *end);
            }
            Record::Thread(thread) => {
                self.kept.extend(thread.end.and_then(|end| self.unknown_time(thread, end)));
            }
            Record::Process(process) => self.kept.extend(self.hole(process.key, process.end)),
            _ => {}
        }
        self.written.remember(record);
        self.kept.push(record.clone());
    }

    /// The records that replace the span.
    pub fn finish(mut self, end: u64) -> Vec<Record> {
        let mut records = std::mem::take(&mut self.kept);
        let (waits, others): (Vec<_>, Vec<_>) = self
            .actual
            .changes_since(&self.written)
            .cloned()
            .partition(|record| matches!(record, Record::Wait(_)));
        records.extend(others);
        records.extend(self.actual.records().filter_map(|record| match record {
            Record::Process(process) => self.hole(process.key, Some(end)),
            Record::Thread(thread) => {
                self.unknown_time(thread, self.actual.open_wait(thread.key).unwrap_or(end))
            }
            _ => None,
        }));
        let lost = [StepMark { time: end, kind: MarkKind::Lost, source: 0 }];
        let marks = self.stepping.iter().flat_map(|&thread| StepMarks::pack(thread, &lost));
        records.extend(marks.map(Record::StepMarks));
        // Last, since a thread's next wait replaces an open one.
        records.extend(waits);
        records
    }

    fn unknown_time(&self, thread: &Thread, end: u64) -> Option<Record> {
        let known_until = self.known_until.get(&thread.key).copied().unwrap_or(0);
        let start = self.start.max(thread.start).max(known_until);
        let site =
            Site { thread: thread.key, stack: Stack::default(), activity: Activity::Unknown };
        (start < end).then_some(Record::Wait(Wait { site, start, end: Some(end) }))
    }

    fn hole(&self, process: u32, end: Option<u64>) -> Option<Record> {
        self.has_operations.then_some(Record::Hole(Hole { process, start: self.start, end }))
    }
}
