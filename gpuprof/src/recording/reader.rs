use std::{
    fmt,
    io::{self, Read},
    sync::Arc,
};

use prost::Message;

use super::{
    Frame, Interner, MAGIC, Record, Site, Stack, Sum, VERSION, Wait,
    wire::{self, Body},
};

/// Far above what the writer makes. They keep a damaged file from exhausting memory or stack.
const MAX_FRAME_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 4096;

#[derive(Debug)]
pub enum ReadError {
    NotARecording,
    NewerVersion(u32),
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Why a recording ends early. All before this point was delivered.
#[derive(Debug, PartialEq, Eq)]
pub enum Damage {
    /// The recorder is still running or was killed, or the copy is partial.
    Unfinished,
    Corrupt {
        offset: u64,
    },
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished => write!(f, "it is cut short, or still being written"),
            Self::Corrupt { offset } => write!(f, "it is damaged after byte {offset}"),
        }
    }
}

/// Whether a file that starts with these bytes is a recording, or the start of one.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// Hands every whole record to `deliver`, in the order written.
pub fn read(
    mut file: impl Read,
    mut deliver: impl FnMut(Record),
) -> Result<Option<Damage>, ReadError> {
    if !is_recording(&read_up_to(&mut file, MAGIC.len() as u64)?) {
        return Err(ReadError::NotARecording);
    }
    match read_u32(&mut file)? {
        None => return Ok(Some(Damage::Unfinished)),
        Some(version) if version > VERSION => return Err(ReadError::NewerVersion(version)),
        Some(_) => {}
    }

    let mut offset = MAGIC.len() as u64 + 4;
    let mut names = Names::default();
    let mut finished = false;
    while let Some(length) = read_u32(&mut file)?.map(u64::from) {
        let frame = read_up_to(&mut file, length.min(MAX_FRAME_BYTES))?;
        if length <= MAX_FRAME_BYTES && (frame.len() as u64) < length {
            return Ok(Some(Damage::Unfinished));
        }
        let Some(records) = names.decode_frame(&frame) else {
            return Ok(Some(Damage::Corrupt { offset }));
        };
        finished = matches!(records.last(), Some(Record::Checkpoint(last)) if last.is_last);
        records.into_iter().for_each(&mut deliver);
        offset += 4 + length;
    }
    Ok((!finished).then_some(Damage::Unfinished))
}

fn read_up_to(file: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_u32(file: impl Read) -> io::Result<Option<u32>> {
    Ok(read_up_to(file, 4)?.try_into().ok().map(u32::from_le_bytes))
}

/// The texts and stacks that the current segment has defined.
#[derive(Default)]
struct Names {
    texts: Vec<Arc<str>>,
    stacks: Vec<Stack>,
    interner: Interner,
}

impl Names {
    fn decode_frame(&mut self, frame: &[u8]) -> Option<Vec<Record>> {
        let plain = read_up_to(zstd::Decoder::with_buffer(frame).ok()?, MAX_FRAME_BYTES).ok()?;
        let mut records = Vec::new();
        for entry in wire::Batch::decode(plain.as_slice()).ok()?.entries {
            if let Some(body) = entry.body {
                self.decode(body, &mut records)?;
            }
        }
        Some(records)
    }

    fn decode(&mut self, body: Body, records: &mut Vec<Record>) -> Option<()> {
        match body {
            Body::Segment(segment) => {
                self.texts = vec!["".into()];
                self.stacks = vec![Stack::default()];
                records.push(Record::Segment(segment));
            }
            Body::Text(text) => self.texts.push(text.into()),
            Body::Stack(stack) => self.define_stack(&stack)?,
            Body::Process(process) => records.push(Record::Process(process)),
            Body::Thread(thread) => records.push(Record::Thread(thread)),
            Body::Device(device) => records.push(Record::Device(device)),
            Body::Note(note) => records.push(Record::Note(note)),
            Body::Pause(pause) => records.push(Record::Pause(pause)),
            Body::DeviceReading(reading) => records.push(Record::DeviceReading(reading)),
            Body::ProcessReading(reading) => records.push(Record::ProcessReading(reading)),
            Body::Loss(loss) => records.push(Record::Loss(loss)),
            Body::Checkpoint(checkpoint) => records.push(Record::Checkpoint(checkpoint)),
            Body::Sum(wire::Sum { site, first, spread, count, duration, weight }) => {
                let (last, weight) = (first.saturating_add(spread), weight.unwrap_or(1.0));
                let sum = |site| Record::Sum(Sum { site, first, last, count, duration, weight });
                records.extend(self.site(&site)?.map(sum));
            }
            Body::Wait(wire::Wait { site, start, duration }) => {
                let end = duration.map(|duration| start.saturating_add(duration));
                let wait = |site| Record::Wait(Wait { site, start, end });
                records.extend(self.site(&site)?.map(wait));
            }
        }
        Some(())
    }

    fn define_stack(&mut self, stack: &wire::Stack) -> Option<()> {
        let caller = self.stacks.get(stack.caller as usize)?;
        if caller.depth() >= MAX_DEPTH {
            return None;
        }
        let frame = Frame {
            kind: stack.kind.try_into().unwrap_or_default(),
            name: self.texts.get(stack.name as usize)?.clone(),
            file: self.texts.get(stack.file as usize)?.clone(),
            line: stack.line,
        };
        let stack = self.interner.push(caller, frame);
        self.stacks.push(stack);
        Some(())
    }

    /// `None` for a stack that was never defined, `Some(None)` for a later gpuprof's activity.
    fn site(&self, site: &wire::Site) -> Option<Option<Site>> {
        let stack = self.stacks.get(site.stack as usize)?.clone();
        let activity = site.activity.try_into().ok();
        Some(activity.map(|activity| Site { thread: site.thread, stack, activity }))
    }
}
