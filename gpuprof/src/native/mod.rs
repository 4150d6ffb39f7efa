//! A process's memory, the files mapped into it, and their symbols.

mod elf;
mod mappings;
mod memory;

pub use elf::{Elf, Symbol};
pub use mappings::{FileId, Mapping, Mappings};
pub use memory::RemoteMemory;
