//! Gets at the contents of an input, however it was saved or sent.

use std::{
    fs::File,
    io::{
        self, BufRead, BufReader, Cursor,
        ErrorKind::{InvalidInput, UnexpectedEof},
        Read, Seek,
    },
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use encoding_rs::{UTF_16BE, UTF_16LE};

use super::{
    cannot_read,
    streams::{Recoded, Unzipped},
    unreadable,
};
use crate::{
    cli::{file_error, quoted},
    import::trace,
    problem::Problem,
    recording,
};

/// Enough of a file's start to tell its kind.
const PEEKED: u64 = 256;

/// A file's first bytes, and all of it.
pub type Opened = (Vec<u8>, Box<dyn BufRead>);

/// Opens a file, or stdin for `-`. `copy` is read in its place, from the start.
pub fn open(path: &Path, copy: Option<&File>) -> Result<Opened, Problem> {
    let file = match copy {
        Some(mut copy) => copy.rewind().and_then(|()| Ok(Box::new(copy.try_clone()?) as _)),
        None => open_raw(path),
    };
    let (start, file) = file.and_then(decode).map_err(|error| unreadable(path, &error))?;
    if start.len() < 8 && !start.is_empty() && b"GPUPROF".starts_with(&start) {
        return Err(unreadable(path, &UnexpectedEof.into()));
    }
    if !start.is_empty() {
        return Ok((start, file));
    }
    let recording = path.with_extension("gpuprof");
    let fix = if recording != *path && recording.exists() {
        format!("{} instead, which is written as the job runs", quoted(&recording))
    } else {
        "record the job again".into()
    };
    Err(cannot_read(path, "it is empty", fix))
}

/// Whether this regular file holds what no command can make again.
pub fn holds_recording_or_trace(path: &Path) -> bool {
    let opened = open_raw(path).and_then(decode);
    opened.is_ok_and(|(start, _)| recording::is_recording(&start) || trace::is_json(&start))
}

/// A nameless copy of what can be read only once, such as a pipe.
pub fn copy_of_stream(path: &Path) -> Result<Option<File>, Problem> {
    if path != "-" && (path.is_file() || path.is_dir() || !path.exists()) {
        return Ok(None);
    }
    let mut stream = open_raw(path).map_err(|error| unreadable(path, &error))?;
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
    let copy = options.open(std::env::temp_dir());
    copy.and_then(|mut copy| io::copy(&mut stream, &mut copy).map(|_| Some(copy))).map_err(
        |error| {
            let cause =
                format!("it must be read twice, and cannot be copied: {}", file_error(&error));
            cannot_read(path, cause, "save it to a file first, or set TMPDIR")
        },
    )
}

/// Ends where a compressed file is cut or damaged, for a reader that can tell a cut by itself.
pub struct UpToCut<R>(pub R);

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if matches!(error.kind(), UnexpectedEof | InvalidInput) => Ok(0),
            other => other,
        }
    }
}

fn open_raw(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Undoes gzip and UTF-16.
fn decode(file: Box<dyn Read>) -> io::Result<Opened> {
    let peek = |mut file: Box<dyn Read>| -> io::Result<Opened> {
        let mut start = Vec::new();
        // An error comes again once the bytes before it have been used.
        if let Err(error) = file.by_ref().take(PEEKED).read_to_end(&mut start)
            && start.is_empty()
        {
            return Err(error);
        }
        Ok((start.clone(), Box::new(BufReader::new(Cursor::new(start).chain(file)))))
    };
    let (mut start, mut file) = peek(file)?;
    if start.starts_with(b"\x1f\x8b") {
        (start, file) = peek(Box::new(Unzipped::new(file)))?;
    }
    peek(to_utf8(&start, file))
}

/// Converts UTF-16, which is what PowerShell's `>` writes.
fn to_utf8(start: &[u8], file: Box<dyn BufRead>) -> Box<dyn Read> {
    match start {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Box::new(Recoded::new(file, UTF_16LE)),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Box::new(Recoded::new(file, UTF_16BE)),
        _ => file,
    }
}
