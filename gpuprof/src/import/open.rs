//! Opens a file or stdin, undoes gzip and UTF-16, and tells what kind of file it is.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use encoding_rs::{UTF_16BE, UTF_16LE};

use super::{
    error::Fault,
    streams::{GzipReader, Utf8Reader},
    trace,
};
use crate::recording;

/// Enough of a file's start to tell its kind.
const HEAD_BYTES: u64 = 256;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Recording,
    /// Any JSON. Only reading it tells whether it is a trace indeed.
    Trace,
    /// Folded stacks, if it is of any use.
    Other,
}

pub struct OpenFile {
    /// Its first bytes.
    pub head: Vec<u8>,
    /// All of it, from the start.
    pub reader: Box<dyn BufRead>,
}

impl OpenFile {
    pub(super) fn decode(raw: Box<dyn Read>) -> Result<Self, Fault> {
        let mut file = Self::peek(raw)?;
        if file.head.starts_with(GZIP_MAGIC) {
            file = Self::peek(Box::new(GzipReader::new(file.reader)))?;
        }
        let file = Self::peek(file.into_utf8())?;
        match file.head.as_slice() {
            [] => Err(Fault::Empty),
            head if b"GPUPROF".starts_with(head) => Err(Fault::CutShort),
            _ => Ok(file),
        }
    }

    pub fn kind(&self) -> FileKind {
        if recording::is_recording(&self.head) {
            FileKind::Recording
        } else if trace::is_json(&self.head) {
            FileKind::Trace
        } else {
            FileKind::Other
        }
    }

    fn peek(mut raw: Box<dyn Read>) -> io::Result<Self> {
        let mut head = Vec::new();
        // An error after the first bytes will come again when the reader gets there.
        if let Err(error) = raw.by_ref().take(HEAD_BYTES).read_to_end(&mut head)
            && head.is_empty()
        {
            return Err(error);
        }
        let reader = Box::new(BufReader::new(Cursor::new(head.clone()).chain(raw)));
        Ok(Self { head, reader })
    }

    /// PowerShell's `>` writes UTF-16.
    fn into_utf8(self) -> Box<dyn Read> {
        let encoding = match self.head[..] {
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
            _ => return self.reader,
        };
        Box::new(Utf8Reader::new(self.reader, encoding))
    }
}

/// Opens a file, or stdin for `-`.
pub(super) fn open_raw(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Whether this regular file holds data that no command can make again.
pub fn holds_recording_or_trace(path: &Path) -> bool {
    let file = open_raw(path).ok().and_then(|raw| OpenFile::decode(raw).ok());
    file.is_some_and(|file| file.kind() != FileKind::Other)
}
