//! Reads a recording's file, up to any damage.

use std::{
    cell::RefCell,
    collections::VecDeque,
    fmt,
    io::{self, Read},
    sync::mpsc::channel,
    thread,
};

use super::{
    Record, Segment, Stack,
    decoder::{DecodeError, Decoder, MAX_FRAME_BYTES},
    format::{MAGIC, VERSION, header, read_up_to},
    wire::Body,
};

/// How many frames another thread may decode ahead of the one that is being delivered.
const FRAMES_AHEAD: usize = 4;

/// Why a file could not be read at all.
#[derive(Debug)]
pub enum ReadError {
    /// It does not start as a recording does.
    NotARecording,
    /// It has this version of the format, which needs a newer gpuprof.
    NewerVersion(u32),
    /// Reading it failed.
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Why a recording ends early. All before this point was delivered.
#[derive(Debug, PartialEq, Eq)]
pub enum EarlyEnd {
    /// The recorder is still running or was killed, or the copy is partial.
    Unfinished,
    /// A frame cannot be decoded.
    Corrupt {
        /// Where in the file that frame starts.
        offset: u64,
    },
    /// No gpuprof writes such a file.
    TooLarge {
        /// Where in the file that frame starts.
        offset: u64,
        /// The limit that it exceeds, in words.
        limit: &'static str,
    },
}

impl fmt::Display for EarlyEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished => write!(f, "it is cut short, or still being written"),
            Self::Corrupt { offset } => write!(f, "it is damaged after byte {offset}"),
            Self::TooLarge { offset, limit } => write!(f, "after byte {offset}, {limit}"),
        }
    }
}

/// Whether a file that starts with these bytes is a recording, or the start of one.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// Hands every whole record to `deliver`, in the order written. A second thread decodes them.
pub fn read(file: impl Read, deliver: impl FnMut(Record)) -> Result<Option<EarlyEnd>, ReadError> {
    let (to_decoder, frames) = channel::<Vec<u8>>();
    let (decoded, from_decoder) = channel();
    thread::Builder::new().name("decoder".into()).spawn(move || {
        let mut decoder = Decoder::default();
        frames
            .iter()
            .try_for_each(|frame| decoded.send((frame.len(), decoder.decode_frame(&frame))))
    })?;
    let submit = |frame| to_decoder.send(frame).map_err(io::Error::other);
    read_with(file, submit, || from_decoder.recv().map_err(io::Error::other), deliver)
}

/// As [`read`], for a thread that reads many files while the other CPUs do the same. Ranks run one
/// program, so each file finds most of its stacks already made.
pub fn read_one_of_many(
    file: impl Read,
    deliver: impl FnMut(Record),
) -> Result<Option<EarlyEnd>, ReadError> {
    thread_local!(static DECODER: RefCell<Decoder> = RefCell::default());
    let frames = RefCell::new(VecDeque::<Vec<u8>>::new());
    let submit = |frame| {
        frames.borrow_mut().push_back(frame);
        Ok(())
    };
    DECODER.with_borrow_mut(|decoder| {
        decoder.reset();
        let next = || {
            let frame = frames.borrow_mut().pop_front().unwrap_or_default();
            Ok((frame.len(), decoder.decode_frame(&frame)))
        };
        read_with(file, submit, next, deliver)
    })
}

/// `next` gives the length and the records of the oldest frame that `submit` has had.
fn read_with(
    mut file: impl Read,
    mut submit: impl FnMut(Vec<u8>) -> io::Result<()>,
    mut next: impl FnMut() -> io::Result<(usize, Result<Vec<Record>, DecodeError>)>,
    mut deliver: impl FnMut(Record),
) -> Result<Option<EarlyEnd>, ReadError> {
    if !is_recording(&read_up_to(&mut file, MAGIC.len() as u64)?) {
        return Err(ReadError::NotARecording);
    }
    match read_u32(&mut file)? {
        None => return Ok(Some(EarlyEnd::Unfinished)),
        Some(version) if version > VERSION => return Err(ReadError::NewerVersion(version)),
        Some(_) => {}
    }

    let mut offset = MAGIC.len() as u64 + 4;
    let mut ahead = 0;
    let mut has_more = true;
    let mut is_cut = false;
    let mut finished = false;
    loop {
        while has_more && ahead < FRAMES_AHEAD {
            let Some(length) = read_u32(&mut file)?.map(u64::from) else {
                has_more = false;
                break;
            };
            let frame = read_up_to(&mut file, length.min(MAX_FRAME_BYTES))?;
            is_cut = length <= MAX_FRAME_BYTES && (frame.len() as u64) < length;
            has_more = !is_cut;
            if !is_cut {
                submit(frame)?;
                ahead += 1;
            }
        }
        if ahead == 0 {
            return Ok((is_cut || !finished).then_some(EarlyEnd::Unfinished));
        }
        let (length, records) = match next()? {
            (length, Ok(records)) => (length, records),
            (_, Err(DecodeError::Corrupt)) => return Ok(Some(EarlyEnd::Corrupt { offset })),
            (_, Err(DecodeError::TooLarge(limit))) => {
                return Ok(Some(EarlyEnd::TooLarge { offset, limit }));
            }
        };
        finished = matches!(records.last(), Some(Record::Checkpoint(last)) if last.is_last);
        deliver_all(records, &mut deliver);
        offset += 4 + length as u64;
        ahead -= 1;
    }
}

/// A recording's first segment and the time of its last checkpoint, found without decoding the rest.
pub fn read_ends(mut file: impl Read) -> Option<(Segment, u64)> {
    /// The very last frames may be damaged, or be only the start of a second.
    const TRIED: usize = 8;
    read_up_to(&mut file, header().len() as u64).ok()?;
    let frames = std::iter::from_fn(|| {
        let length =
            read_u32(&mut file).ok()?.map(u64::from).filter(|&length| length <= MAX_FRAME_BYTES)?;
        read_up_to(&mut file, length).ok().filter(|frame| frame.len() as u64 == length)
    });
    let bodies = |frame: &Vec<u8>| {
        Decoder::default().unpack(frame).into_iter().flatten().filter_map(|entry| entry.body)
    };
    let mut frames = frames.peekable();
    let Body::Segment(segment) = bodies(frames.peek()?).next()? else { return None };
    let mut latest = VecDeque::new();
    for frame in frames {
        latest.push_front(frame);
        latest.truncate(TRIED);
    }
    let end = latest.iter().find_map(|frame| match bodies(frame).next_back()? {
        Body::Checkpoint(checkpoint) => Some(checkpoint.time),
        _ => None,
    });
    let end = end.unwrap_or(0).max(segment.start);
    Some((segment, end))
}

/// Prefetches the stacks, since most of the time would otherwise go to cache misses.
fn deliver_all(records: Vec<Record>, mut deliver: impl FnMut(Record)) {
    let mut records = records.into_iter();
    while let Some(record) = records.next() {
        let stack = |ahead: usize| match records.as_slice().get(ahead) {
            Some(Record::Sum(sum)) => Some(&sum.site.stack),
            _ => None,
        };
        stack(16).into_iter().for_each(Stack::prefetch);
        stack(6).into_iter().for_each(Stack::prefetch_parts);
        deliver(record);
    }
}

fn read_u32(file: impl Read) -> io::Result<Option<u32>> {
    Ok(read_up_to(file, 4)?.try_into().ok().map(u32::from_le_bytes))
}
