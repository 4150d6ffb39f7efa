//! Reads recordings, `torch.profiler` traces and folded stacks, one or many at a time.
//!
//! A file's kind is told from its content, never from its name. Nothing here prints: errors and
//! warnings are values.

mod error;
mod file;
mod file_set;
pub mod folded;
mod folder;
mod inventory;
mod open;
mod other_formats;
mod parallel;
mod preview;
mod streams;
pub mod trace;

pub use error::{Fault, FileError};
pub use file::{InputFile, LoadedProfile, read_records};
pub use file_set::{Contents, FileNotice, FileSet, FileSetOptions, LeftOut};
pub use folder::Accept;
pub use inventory::Inventory;
pub use open::{FileKind, OpenFile, holds_recording_or_trace};
pub use parallel::READER_STACK_BYTES;
