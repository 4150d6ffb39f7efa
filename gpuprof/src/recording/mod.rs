//! What a recording holds, and its file. `docs/formats.md` describes the bytes.

mod model;
mod reader;
mod stack;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

pub use model::*;
pub use reader::{ReadError, is_recording, read};
pub use stack::{Frame, FrameKind, Interner, Stack};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"GPUPROF\0";
const VERSION: u32 = 1;
