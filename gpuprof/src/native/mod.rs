//! A process's memory, the files mapped into it, and the stacks of its machine code.

pub mod code;
mod elf;
mod got;
mod kernel;
mod mappings;
mod memory;
mod module;
mod modules;
mod stack_scan;
mod symbols;
mod table_budget;
mod threads;
mod unwind;
mod unwind_tables;
mod walk;

pub use elf::{Elf, Symbol};
pub use kernel::KernelSymbols;
pub use mappings::{Mapping, Mappings};
pub use memory::{PageCache, RemoteMemory};
pub use module::{FileId, Module};
pub use modules::Modules;
pub use threads::{SchedulerStats, Task, TurnCounter, numbered_entries};
pub use unwind::unwind;
pub use walk::{NativeFrame, NativeStack};
