//! Finds out whether recording can work here.

mod host;
mod probes;
mod process;

pub use host::check_host;
pub use process::{check_process, descends_from};
