//! Finds CPython in a process, and reads its threads and code objects from outside.

mod code;
mod dictionaries;
mod discover;
mod lines;
mod objects;
mod runtime;
mod stack;
#[cfg(test)]
mod tests;
mod thread_names;
mod versions;

pub use code::Code;
pub use discover::{Finder, Search, is_named_python};
pub use lines::{LineFormat, Lines};
pub use runtime::{Calibration, Runtime};
pub use stack::RawStack;
