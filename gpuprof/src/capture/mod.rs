//! Watches a job, and turns what it does into records.

mod attach;
mod bpf;
mod drivers;
mod inspect;
mod job;
mod launch;
mod ledger;
mod process;
mod recorder;
mod secrets;
mod stacks;
mod timeline;
mod user;

pub use attach::{check_access, find_process};
pub use recorder::Recorder;
pub use user::as_invoker;
