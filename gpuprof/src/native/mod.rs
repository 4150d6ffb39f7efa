//! A process's memory, the files mapped into it, and the stacks of its machine code.

mod allowance;
pub mod code;
mod elf;
mod kernel;
mod mappings;
mod memory;
mod module;
mod opening;
mod references;
mod search;
mod symbols;
mod tables;
mod threads;
mod unwind;

pub use elf::{Elf, Symbol};
pub use kernel::KernelSymbols;
pub use mappings::{FileId, Mapping, Mappings};
pub use memory::{Paged, RemoteMemory};
pub use module::{Module, Modules};
pub use threads::{Task, TurnCounter, Turns, numbered_entries};
pub use unwind::{NativeFrame, NativeStack, unwind};
