//! Adapters that decode a file as it is read, so that it never has to fit in memory.

use std::{
    fs::File,
    io::{self, BufRead, Cursor, ErrorKind, Read, Take},
    os::unix::fs::FileExt,
    sync::Arc,
};

use encoding_rs::{Decoder, Encoding};
use flate2::bufread::MultiGzDecoder;

/// A file may unpack to this much plus [`MAX_RATIO`] times its own size. Real traces have ratios
/// under 50, and a gzip bomb has 1,000.
const BASE_LIMIT_BYTES: u64 = 64 << 20;
const MAX_RATIO: u64 = 400;
const CHUNK_BYTES: usize = 64 << 10;

pub struct GzipReader<R> {
    /// The `Take` only counts the compressed bytes.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: BufRead> GzipReader<R> {
    pub fn new(file: R) -> Self {
        Self { decoder: MultiGzDecoder::new(file.take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: BufRead> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > BASE_LIMIT_BYTES + MAX_RATIO * packed {
            let why = format!("it unpacks to over {MAX_RATIO} times its size");
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
        self.decoder.read(buffer).inspect(|&length| self.unpacked += length as u64)
    }
}

/// Converts another encoding to UTF-8.
pub struct Utf8Reader<R> {
    file: R,
    decoder: Decoder,
    ready: Cursor<String>,
}

impl<R> Utf8Reader<R> {
    pub fn new(file: R, encoding: &'static Encoding) -> Self {
        Self { file, decoder: encoding.new_decoder(), ready: Cursor::default() }
    }
}

impl<R: BufRead> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && !self.file.fill_buf()?.is_empty() {
            let mut text = String::with_capacity(CHUNK_BYTES);
            let (_, used, _) =
                self.decoder.decode_to_string(self.file.fill_buf()?, &mut text, false);
            self.file.consume(used);
            self.ready = Cursor::new(text);
        }
        self.ready.read(buffer)
    }
}

/// Turns a cut or damage in a compressed file into a plain end, for a format that detects cuts itself.
pub struct UntilTruncation<R>(pub R);

impl<R: Read> Read for UntilTruncation<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if is_truncation(&error) => Ok(0),
            other => other,
        }
    }
}

/// Whether this is how gzip reports a cut or damaged file.
pub fn is_truncation(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput)
}

/// Reads a shared file from its start, without disturbing its other readers.
pub struct PositionalReader {
    file: Arc<File>,
    offset: u64,
}

impl PositionalReader {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, offset: 0 }
    }
}

impl Read for PositionalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}
