//! The flags that name running processes.

use std::path::PathBuf;

use nix::{errno::Errno, sys::signal::kill, unistd::Pid};

use crate::frameworks::launchers::JobRank;
use crate::{
    capture::{self, Cgroup, SlurmJob, Targets, membership_of, own_membership},
    problem::Problem,
};

/// A command that has these must declare the group `target`.
#[derive(clap::Args)]
#[group(skip)]
pub struct TargetArguments {
    /// Attach to these running processes
    #[arg(short, long, group = "target", value_delimiter = ',', value_name = "PID")]
    pid: Vec<u32>,

    /// Attach to all processes of a cgroup, such as a batch job's
    #[arg(long, group = "target", value_name = "PATH")]
    cgroup: Option<PathBuf>,

    /// Attach to all processes of a Docker or Podman container, by name or id
    #[arg(long, group = "target", value_name = "NAME")]
    container: Option<String>,

    /// Attach to all processes that a Slurm job has on this node
    #[arg(long, group = "target", value_name = "ID")]
    slurm_job: Option<String>,

    /// Attach to every process that uses CUDA on any GPU
    #[arg(long, group = "target")]
    all_gpu: bool,
}

impl TargetArguments {
    /// Fails unless they exist, and can be read.
    pub fn find(&self) -> Result<Targets, Problem> {
        self.locate().and_then(|targets| targets.check_access().map(|()| targets))
    }

    /// Fails for a mistake that root could not fix either.
    pub fn check_existence(&self) -> Result<(), Problem> {
        // Where /proc hides other users' processes, a signal still tells whether one exists.
        let is_hidden = |pid| kill(Pid::from_raw(pid as i32), None) == Err(Errno::EPERM);
        let mut visible = self.pid.iter().filter(|&&pid| !is_hidden(pid));
        visible.try_for_each(|&pid| capture::find_process(pid).map(drop))?;
        self.cgroup.as_deref().map(Cgroup::find).transpose().map(drop)
    }

    /// The job and rank that name the files: those of the `targets` found, or else gpuprof's own.
    pub fn membership(&self, targets: &Targets) -> JobRank {
        let found = targets.roots().first().map(|&pid| membership_of(pid));
        let membership = found.unwrap_or_else(own_membership);
        JobRank { job: self.slurm_job.clone().or(membership.job), ..membership }
    }

    pub fn first_pid(&self) -> Option<u32> {
        self.pid.first().copied()
    }

    pub fn are_unreadable(&self) -> bool {
        self.locate().is_ok_and(|targets| targets.check_access().is_err())
    }

    fn locate(&self) -> Result<Targets, Problem> {
        Ok(match &self.container {
            Some(name) => capture::find_container(name)?,
            None => Targets {
                pids: self
                    .pid
                    .iter()
                    .copied()
                    .map(capture::find_process)
                    .collect::<Result<_, _>>()?,
                cgroup: self.cgroup.as_deref().map(Cgroup::find).transpose()?,
                slurm_job: self.slurm_job.as_deref().map(SlurmJob::find).transpose()?,
                gpu_users: self.all_gpu.then(capture::GpuUsers::find).transpose()?,
            },
        })
    }
}

/// Warns if any of these commands is a container client, whose work runs under a daemon.
pub fn warn_of_clients<'a>(mut commands: impl Iterator<Item = &'a Vec<String>>) {
    if let Some(command) = commands.find(|command| capture::is_container_client(command)) {
        say!(
            "warning: {} is only a client, and the container's processes are not its children; \
             use --container NAME",
            crate::text::printable(crate::text::file_name(&command[0]))
        );
    }
}
