//! Finds CPython in a process, and reads its threads and code objects from outside.
//!
//! Only `locals` uses py-spy. Its offsets, line tables and object readers are private, the eBPF
//! program needs ours, and it finds an interpreter by its file's name and lacks free-threaded
//! builds.

mod classes;
mod code;
mod dictionaries;
mod discover;
mod lines;
mod locals;
mod objects;
mod runtime;
mod stack;
#[cfg(test)]
mod tests;
mod thread_names;
mod versions;

pub use code::Code;
pub use discover::{InterpreterFinder, Search, is_named_python};
pub use lines::{LineFormat, Lines};
pub use locals::{ThreadStack, Variable, read_locals};
pub use runtime::{Calibration, Runtime};
pub use stack::RawStack;
