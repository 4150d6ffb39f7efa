//! What to record: PIDs, a cgroup, a container, a Slurm job, whatever is on a GPU, or a command.

mod cgroup;
mod container;
mod gpu_users;
mod launch;
mod selection;
mod slurm;

pub use cgroup::Cgroup;
pub use container::{find_container, is_container_client};
pub use gpu_users::GpuUsers;
pub use launch::{ExtraVariables, as_shell_would};
pub use selection::{Descendants, Targets, find_process};
pub use slurm::SlurmJob;
