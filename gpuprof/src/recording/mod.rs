//! What a recording holds, and its file. `docs/formats.md` describes the bytes.

mod cuda;
mod curve;
mod decoder;
mod devices;
mod facts;
mod gaps;
mod model;
mod omission;
mod operations;
mod provenance;
mod rank;
mod reader;
mod stack;
mod standing;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

pub use cuda::*;
pub use curve::{Curve, Curves};
pub use devices::*;
pub use facts::ProcessFacts;
pub use gaps::{Gap, Metric};
pub use model::*;
pub use omission::Omission;
pub use operations::{Hole, Operation};
pub use provenance::{DataKind, Origin, Provenance};
pub use rank::{Launcher, Rank};
pub use reader::{ReadError, is_recording, read, read_ends, read_one_of_many};
pub use stack::{Collectives, Frame, FrameKind, Interner, Stack, prefetch};
pub use standing::SegmentPreamble;
pub use writer::{Writer, header};

const MAGIC: &[u8; 8] = b"GPUPROF\0";
const VERSION: u32 = 1;
