use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    MAGIC, Record, SECOND, Segment, Site, Stack, VERSION,
    wire::{self, Body},
};

const SEGMENT_LENGTH: u64 = 60 * SECOND;
/// Keeps a frame far below what the reader accepts.
const MAX_BATCH_ENTRIES: usize = 50_000;

/// What a new segment has to repeat, in the order to repeat it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Device(u32),
    Note(String),
    Process(u32),
    Thread(u32),
    OpenWait { thread: u32 },
}

/// Appends records to a file. Each checkpoint puts all that came before it on disk.
pub struct Writer<W> {
    file: W,
    compressor: zstd::bulk::Compressor<'static>,
    batch: wire::Batch,
    segment: Segment,
    standing: BTreeMap<Standing, Record>,
    texts: FxHashMap<Arc<str>, u32>,
    stacks: FxHashMap<Stack, u32>,
}

impl<W: Write> Writer<W> {
    /// Writes the header. The first record must be a [`Segment`]; later ones are made here.
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self {
            file,
            compressor,
            batch: wire::Batch::default(),
            segment: Segment::default(),
            standing: BTreeMap::new(),
            texts: FxHashMap::default(),
            stacks: FxHashMap::default(),
        })
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.remember(record);
        self.encode(record);
        if let Record::Checkpoint(checkpoint) = record {
            self.flush()?;
            if checkpoint.time >= self.segment.start + SEGMENT_LENGTH {
                self.start_segment(checkpoint.time);
            }
        } else if self.batch.entries.len() >= MAX_BATCH_ENTRIES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let frame = self.compressor.compress(&self.batch.encode_to_vec())?;
        self.batch.entries.clear();
        self.file.write_all(&[&(frame.len() as u32).to_le_bytes(), frame.as_slice()].concat())
    }

    fn remember(&mut self, record: &Record) {
        let (key, stands) = match record {
            Record::Segment(segment) => return self.segment = segment.clone(),
            Record::Device(device) => (Standing::Device(device.index), true),
            Record::Note(note) => (Standing::Note(note.text.clone()), true),
            Record::Process(process) => (Standing::Process(process.key), process.end.is_none()),
            Record::Thread(thread) => (Standing::Thread(thread.key), thread.end.is_none()),
            Record::Wait(wait) => {
                (Standing::OpenWait { thread: wait.site.thread }, wait.end.is_none())
            }
            _ => return,
        };
        if stands {
            self.standing.insert(key, record.clone());
        } else {
            self.standing.remove(&key);
        }
    }

    fn start_segment(&mut self, start: u64) {
        self.texts.clear();
        self.stacks.clear();
        self.segment.start = start;
        self.push(Body::Segment(self.segment.clone()));
        let standing = std::mem::take(&mut self.standing);
        standing.values().for_each(|record| self.encode(record));
        self.standing = standing;
    }

    fn push(&mut self, body: Body) {
        self.batch.entries.push(wire::Entry { body: Some(body) });
    }

    fn encode(&mut self, record: &Record) {
        let body = match record.clone() {
            Record::Segment(segment) => Body::Segment(segment),
            Record::Process(process) => Body::Process(process),
            Record::Thread(thread) => Body::Thread(thread),
            Record::Device(device) => Body::Device(device),
            Record::Note(note) => Body::Note(note),
            Record::Pause(pause) => Body::Pause(pause),
            Record::DeviceReading(reading) => Body::DeviceReading(reading),
            Record::ProcessReading(reading) => Body::ProcessReading(reading),
            Record::Loss(loss) => Body::Loss(loss),
            Record::Checkpoint(checkpoint) => Body::Checkpoint(checkpoint),
            Record::Sum(sum) => Body::Sum(wire::Sum {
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
        };
        self.push(Body::Stack(definition));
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
