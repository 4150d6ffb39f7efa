//! Watches a job, and turns what it does into records.
//!
//! It is a pipeline: `bpf` → `processes` → `symbolize` → `overhead` → `driver` → `threads` → `sink`,
//! to which `pytorch`, `cupti` and `source` add. Each stage owns its state, and only `session` knows them all.

mod bpf;
mod checkup;
mod cupti;
mod driver;
mod host;
mod overhead;
mod processes;
mod pytorch;
mod session;
mod sink;
mod source;
mod symbolize;
mod targets;
mod threads;

pub use checkup::{check_host, check_process, descends_from};
pub use cupti::replay_ring;
pub use host::{
    host_name,
    shell::{Shell, is_sudo, parse as parse_variables},
    user::{as_invoker, invoker_name, may_use_ebpf, would_root_help},
};
pub use processes::{membership_of, own_membership, read_facts, read_visibility};
pub use session::{Options, Session, snapshot};
pub use targets::{
    Cgroup, ExtraVariables, GpuUsers, SlurmJob, Targets, as_shell_would, find_container,
    find_process, is_container_client,
};

pub use crate::nvml::survey;
pub use crate::secrets::Masking;
