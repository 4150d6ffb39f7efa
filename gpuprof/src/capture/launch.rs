//! Starts the job, followed from its first instruction.

use std::{ffi::OsString, io, process::Command};

use gpuprof_common::maps::Target;

use super::{Shell, as_invoker, job::Job, user};
use crate::cuda;

/// What a job's environment needs for it to be measured.
pub type Additions = Vec<(OsString, OsString)>;

/// `command` as the invoking user's shell would run it.
pub fn as_shell_would(command: &[OsString], additions: Additions) -> Command {
    let mut launch = Command::new(&command[0]);
    user::will_run(&mut launch);
    launch.args(&command[1..]).envs(additions);
    launch
}

impl Job {
    /// Follows the child that `start` has the process `launcher` make, and returns its PID.
    pub fn launch(
        &mut self,
        launcher: u32,
        start: impl FnOnce(Additions) -> io::Result<u32>,
    ) -> io::Result<u32> {
        let additions = self.kernel_times.as_ref().map(|it| it.additions()).unwrap_or_default();
        let Some(bpf) = &mut self.bpf else {
            let pid = start(additions)?;
            return self.adopt(pid).map(|()| pid).map_err(io::Error::other);
        };
        // The libcuda that the loader would find is probed now, so that no call is missed.
        let folders = Shell::get().variable("LD_LIBRARY_PATH");
        let found = as_invoker(|| Vec::from_iter(cuda::find_driver(folders)))?;
        for (path, file) in found {
            match self.drivers.probe(&file, bpf) {
                Ok(_) => break,
                // The loader would skip a 32-bit one too.
                Err(error) => log::debug!("not probing {}: {error:#}", path.display()),
            }
        }
        bpf.follow(launcher, Target::LAUNCHER).map_err(io::Error::other)?;
        let pid = start(additions);
        bpf.forget(launcher);
        self.awaited = pid.as_ref().ok().copied();
        pid
    }
}
