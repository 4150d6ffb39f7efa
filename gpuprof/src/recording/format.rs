//! The start of a file, which the reader and the writer share.

use std::io::{self, Read};

pub const MAGIC: &[u8; 8] = b"GPUPROF\0";
pub const VERSION: u32 = 1;

/// What a file starts with.
pub fn header() -> Vec<u8> {
    [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat()
}

/// Gives fewer bytes only at the end of the file.
pub fn read_up_to(file: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 16) as usize);
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
