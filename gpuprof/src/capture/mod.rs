//! Watches a job, and turns what it does into records.

mod attach;
mod bpf;
mod cgroup;
mod container;
mod cpu_time;
mod drivers;
mod events;
mod inspect;
mod job;
mod launch;
mod ledger;
mod merge;
mod observe;
mod points;
mod poller;
mod process;
mod recorder;
mod secrets;
mod snapshot;
mod stack_copies;
mod stacks;
mod timeline;
mod user;
mod waits;

pub use attach::{Targets, find_process};
pub use cgroup::Cgroup;
pub use container::{find_container, is_container_client};
pub use recorder::Recorder;
pub use snapshot::snapshot;
pub use user::{as_invoker, invoker_name};
