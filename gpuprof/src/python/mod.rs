//! Finds CPython in a process, and reads its threads and code objects from outside.

mod code;
mod discover;
mod lines;
mod objects;
mod runtime;
mod versions;

pub use code::Code;
pub use discover::{Finder, Search};
pub use runtime::{Calibration, RawStack, Runtime};
