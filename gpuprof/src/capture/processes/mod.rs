//! The stage that knows which processes and threads the job has, and what each process has mapped.

mod command_line;
mod facts;
mod inspect;
mod process;
mod project;
mod ranks;
mod table;
#[cfg(test)]
mod tests;
mod visibility;

pub use command_line::{CommandMasker, read_unmasked};
pub use facts::read_facts;
pub use inspect::Inspector;
pub use process::Process;
pub use ranks::{membership_of, own_membership};
pub use table::{Processes, ThreadRef};
pub use visibility::read_visibility;
