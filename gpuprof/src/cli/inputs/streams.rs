//! Undoes gzip and UTF-16 as a file is read, so that neither has to fit in memory.

use std::io::{self, BufRead, Cursor, Read, Take};

use encoding_rs::{Decoder, Encoding};
use flate2::bufread::MultiGzDecoder;

/// What a file may unpack to: so much, and so many times its own size. Traces unpack to under 50
/// times theirs, and one byte repeated to 1,000 times.
const FREE_BYTES: u64 = 64 << 20;
const MOST_RATIO: u64 = 400;
const CHUNK: usize = 64 << 10;

pub struct Unzipped<R> {
    /// Its limit is never reached, and only counts.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: BufRead> Unzipped<R> {
    pub fn new(file: R) -> Self {
        Self { decoder: MultiGzDecoder::new(file.take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: BufRead> Read for Unzipped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > FREE_BYTES + MOST_RATIO * packed {
            let why = format!("it unpacks to over {MOST_RATIO} times its size");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        self.decoder.read(buffer).inspect(|&length| self.unpacked += length as u64)
    }
}

/// Gives UTF-8.
pub struct Recoded<R> {
    file: R,
    decoder: Decoder,
    ready: Cursor<String>,
}

impl<R> Recoded<R> {
    pub fn new(file: R, encoding: &'static Encoding) -> Self {
        Self { file, decoder: encoding.new_decoder(), ready: Cursor::default() }
    }
}

impl<R: BufRead> Read for Recoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && !self.file.fill_buf()?.is_empty() {
            let mut text = String::with_capacity(CHUNK);
            let (_, used, _) =
                self.decoder.decode_to_string(self.file.fill_buf()?, &mut text, false);
            self.file.consume(used);
            self.ready = Cursor::new(text);
        }
        self.ready.read(buffer)
    }
}
