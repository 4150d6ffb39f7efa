//! The flags that name running processes.

use std::path::PathBuf;

use crate::{
    capture::{self, Cgroup, Targets},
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
}

impl TargetArguments {
    /// Fails unless they exist, and can be read.
    pub fn find(&self) -> Result<Targets, Problem> {
        let targets = match &self.container {
            Some(name) => capture::find_container(name)?,
            None => Targets {
                pids: self
                    .pid
                    .iter()
                    .copied()
                    .map(capture::find_process)
                    .collect::<Result<_, _>>()?,
                cgroup: self.cgroup.as_deref().map(Cgroup::find).transpose()?,
            },
        };
        targets.check_access().map(|()| targets)
    }
}

/// Says so if any of these commands only asks for work that is done elsewhere.
pub fn warn_of_clients<'a>(mut commands: impl Iterator<Item = &'a Vec<String>>) {
    if let Some(command) = commands.find(|command| capture::is_container_client(command)) {
        say!(
            "warning: {} is only a client, and the container's processes are not its children; \
             use --container NAME",
            crate::text::printable(crate::text::file_name(&command[0]))
        );
    }
}
