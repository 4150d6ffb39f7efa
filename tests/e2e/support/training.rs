//! Writes the recording of a training job that never ran, so that all its figures are known.

use std::{fs::File, path::Path};

use gpuprof::records::*;

pub const MIB: u64 = 1 << 20;

/// Each step waits for the disk in `load` for 40 ms, and `keep` launches a kernel and holds one more
/// MiB. Beside that, 100 MiB are allocated and 500 MiB are reserved. Times are milliseconds.
#[derive(Clone)]
pub struct Training {
    pub processes: u32,
    pub mark: MarkKind,
    /// The time before the first step.
    pub start_up: u64,
    /// The last has no mark at its end, so it is counted and not timed.
    pub lengths: Vec<u64>,
}

impl Training {
    /// With steps of 100 ms.
    pub fn of_steps(count: usize) -> Self {
        let lengths = vec![100; count];
        Self { processes: 1, mark: MarkKind::Optimizer, start_up: 0, lengths }
    }

    pub fn write(&self, path: &Path) {
        // Files that began on one host at one moment would count as copies.
        let host = path.display().to_string();
        let segment = Segment { host, follows_pytorch: true, ..Segment::default() };
        let mut records = vec![Record::Segment(segment)];
        for key in 1..=self.processes {
            let pid = 40 + key;
            records.push(Record::Process(Process { key, pid, ..Process::default() }));
            records.push(Record::Thread(Thread {
                key,
                process: key,
                tid: pid,
                ..Thread::default()
            }));
        }
        let mut start = self.start_up * MILLISECOND;
        for (number, length) in (1..).zip(&self.lengths) {
            let end = start + length * MILLISECOND;
            records.extend((1..=self.processes).flat_map(|key| self.step(key, number, start, end)));
            let is_last = number == self.lengths.len() as u64;
            records.push(Record::Checkpoint(Checkpoint {
                time: end,
                is_last,
                ..Checkpoint::default()
            }));
            start = end;
        }
        let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
        records.iter().for_each(|record| writer.write(record).unwrap());
    }

    fn step(&self, key: u32, number: u64, start: u64, end: u64) -> Vec<Record> {
        let site = |function: &str, activity| {
            let frame = Frame::named(FrameKind::Python, function);
            let frame = Frame { file: "train.py".into(), line: 7, ..frame };
            Site { thread: key, stack: Stack::default().push(frame), activity }
        };
        let mark = StepMark { time: start, kind: self.mark, source: 1 };
        let mut records = Vec::from_iter(StepMarks::pack(key, &[mark]).map(Record::StepMarks));
        let load = site("load", Activity::WaitingForDisk);
        records.push(Record::Wait(Wait { site: load, start, end: Some(start + 40 * MILLISECOND) }));
        records.push(Record::Sum(Sum {
            site: site("keep", Activity::Launch),
            detail: Detail::default(),
            first: start,
            last: start,
            count: 1,
            duration: 1000,
            weight: 1.0,
        }));
        let kept = number * MIB;
        let what = TensorGroup {
            process: key,
            key: 1,
            at_peak: kept,
            lowest: kept,
            ..TensorGroup::default()
        };
        records
            .push(Record::TensorGroup(WithSite { site: site("keep", Activity::Allocate), what }));
        let allocated = 100 * MIB + kept;
        records.push(Record::TensorTotals(TensorTotals {
            process: key,
            start,
            end,
            peak_allocated: allocated,
            lowest_allocated: allocated,
            allocated,
            peak_reserved: 500 * MIB,
            reserved: 500 * MIB,
            ..TensorTotals::default()
        }));
        records
    }
}
