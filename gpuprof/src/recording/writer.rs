//! Writes a recording's file, in frames and segments.

use std::{
    io::{self, Write},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Detail, OmittedSpan, Record, SECOND, Segment, SegmentPreamble, Site, Source, Stack, WithSite,
    format::header,
    wire::{self, Body},
};

const SEGMENT_LENGTH: u64 = 60 * SECOND;
/// They keep a frame far below what the reader accepts.
const MAX_BATCH_ENTRIES: usize = 50_000;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Appends records to a file. Each checkpoint puts all that came before it on disk.
pub struct Writer<W> {
    /// It may be swapped for a copy, after a checkpoint.
    pub(crate) file: W,
    pub(crate) segment_length: u64,
    compressor: zstd::bulk::Compressor<'static>,
    batch: wire::Batch,
    segment: Segment,
    preamble: SegmentPreamble,
    /// By file. A segment repeats those of the files that it names.
    sources: FxHashMap<String, Vec<Source>>,
    repeated_sources: FxHashSet<String>,
    texts: FxHashMap<Arc<str>, u32>,
    stacks: FxHashMap<Stack, u32>,
}

impl<W: Write> Writer<W> {
    /// Writes the header. The first record must be a [`Segment`]; later ones are made here.
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&header())?;
        let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self {
            file,
            segment_length: SEGMENT_LENGTH,
            compressor,
            batch: wire::Batch::default(),
            segment: Segment::default(),
            preamble: SegmentPreamble::default(),
            sources: FxHashMap::default(),
            repeated_sources: FxHashSet::default(),
            texts: FxHashMap::default(),
            stacks: FxHashMap::default(),
        })
    }

    /// Appends a record. Nothing need reach the file before the next checkpoint.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.remember(record);
        self.encode(record);
        if let Record::Checkpoint(checkpoint) = record {
            self.flush()?;
            if self.would_end_segment(checkpoint.time) {
                self.start_segment(checkpoint.time);
            }
        } else if self.batch.entries.len() >= MAX_BATCH_ENTRIES {
            self.flush()?;
        }
        Ok(())
    }

    /// Begins to leave records out, after the checkpoint at `time`.
    pub(crate) fn omit_from(&self, time: u64) -> OmittedSpan {
        OmittedSpan::new(time, &self.preamble, self.segment.has_operations)
    }

    /// Whether a new segment would start right after a checkpoint at this time.
    pub(crate) fn would_end_segment(&self, time: u64) -> bool {
        time / SECOND * SECOND >= self.segment.start / SECOND * SECOND + self.segment_length
    }

    /// Long names, or all that a new segment repeats, can take several frames.
    fn flush(&mut self) -> io::Result<()> {
        let mut plain = Vec::new();
        let mut count = 0;
        let total = self.batch.entries.len();
        for (index, entry) in self.batch.entries.drain(..).enumerate() {
            prost::encoding::message::encode(wire::ENTRIES_TAG, &entry, &mut plain);
            count += 1;
            if index + 1 == total || count == MAX_BATCH_ENTRIES || plain.len() >= MAX_BATCH_BYTES {
                let frame = self.compressor.compress(&plain)?;
                self.file.write_all(&[&(frame.len() as u32).to_le_bytes(), &*frame].concat())?;
                plain.clear();
                count = 0;
            }
        }
        Ok(())
    }

    fn remember(&mut self, record: &Record) {
        match record {
            Record::Segment(segment) => self.segment = segment.clone(),
            Record::Source(source) => {
                self.repeat_source(&source.file);
                self.repeated_sources.insert(source.file.clone());
                self.sources.entry(source.file.clone()).or_default().push(source.clone());
            }
            _ => self.preamble.remember(record),
        }
    }

    fn start_segment(&mut self, start: u64) {
        self.texts.clear();
        self.stacks.clear();
        self.repeated_sources.clear();
        self.segment.start = start;
        self.push(Body::Segment(self.segment.clone()));
        let preamble = std::mem::take(&mut self.preamble);
        preamble.records().for_each(|record| self.encode(record));
        self.preamble = preamble;
    }

    fn repeat_source(&mut self, file: &str) {
        if let Some(sources) = self.sources.get(file)
            && self.repeated_sources.insert(file.into())
        {
            sources.clone().into_iter().for_each(|source| self.push(Body::Source(source)));
        }
    }

    fn push(&mut self, body: Body) {
        self.batch.entries.push(wire::Entry { body: Some(body) });
    }

    fn encode(&mut self, record: &Record) {
        let body = match record.clone() {
            Record::Segment(segment) => Body::Segment(segment),
            Record::Process(process) => Body::Process(process.into()),
            Record::Thread(thread) => Body::Thread(thread),
            Record::Device(device) => Body::Device(device.into()),
            Record::Note(note) => Body::Note(note),
            Record::Pause(pause) => Body::Pause(pause),
            Record::DeviceReading(reading) => Body::DeviceReading(reading),
            Record::ProcessReading(reading) => Body::ProcessReading(reading),
            Record::Loss(loss) => Body::Loss(loss),
            Record::Checkpoint(checkpoint) => Body::Checkpoint(checkpoint),
            Record::Free(free) => Body::Free(free),
            Record::Curve(curve) => Body::Curve(curve),
            Record::Hole(hole) => Body::Hole(hole),
            Record::Source(source) => Body::Source(source),
            Record::Operation(WithSite { site, what }) => {
                Body::Operation(wire::Operation { site: self.site(&site), what })
            }
            Record::Context(WithSite { site, what }) => {
                Body::Context(wire::Context { site: self.site(&site), what })
            }
            Record::Allocation(WithSite { site, what }) => {
                Body::Allocation(wire::Allocation { site: self.site(&site), what })
            }
            Record::TensorGroup(WithSite { site, what }) => {
                Body::TensorGroup(wire::TensorGroup { site: self.site(&site), what })
            }
            Record::TensorFailure(WithSite { site, what }) => {
                Body::TensorFailure(wire::TensorFailure { site: self.site(&site), what })
            }
            Record::TensorTotals(totals) => Body::TensorTotals(totals),
            Record::StepMarks(marks) => Body::StepMarks(marks),
            Record::Sum(sum) => Body::Sum(wire::Sum {
                detail: (sum.detail != Detail::default()).then_some(sum.detail),
                site: self.site(&sum.site),
                first: sum.first,
                spread: sum.last - sum.first,
                count: sum.count,
                duration: sum.duration,
                weight: (sum.weight != 1.0).then_some(sum.weight),
            }),
            Record::Wait(wait) => Body::Wait(wire::Wait {
                site: self.site(&wait.site),
                start: wait.start,
                duration: wait.end.map(|end| end - wait.start),
            }),
        };
        self.push(body);
    }

    fn site(&mut self, site: &Site) -> wire::Site {
        let stack = self.stack(&site.stack);
        wire::Site { thread: site.thread, stack, activity: site.activity.into() }
    }

    fn stack(&mut self, stack: &Stack) -> u32 {
        let Some((frame, caller)) = stack.split() else { return 0 };
        if let Some(&number) = self.stacks.get(stack) {
            return number;
        }
        let definition = wire::Stack {
            caller: self.stack(caller),
            kind: frame.kind.into(),
            name: self.text(&frame.name),
            file: self.text(&frame.file),
            line: frame.line,
            folders: frame.folders.into(),
        };
        self.push(Body::Stack(definition));
        self.repeat_source(&frame.file);
        let number = self.stacks.len() as u32 + 1;
        self.stacks.insert(stack.clone(), number);
        number
    }

    fn text(&mut self, text: &Arc<str>) -> u32 {
        if text.is_empty() {
            return 0;
        }
        if let Some(&number) = self.texts.get(text) {
            return number;
        }
        self.push(Body::Text(text.to_string()));
        let number = self.texts.len() as u32 + 1;
        self.texts.insert(text.clone(), number);
        number
    }
}
