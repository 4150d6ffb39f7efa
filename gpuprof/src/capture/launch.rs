//! Starts the job, followed from its first instruction.

use std::{ffi::OsString, fs::File, io};

use gpuprof_common::maps::Target;
use nix::sys::{
    resource::{Resource, setrlimit},
    signal::{SigHandler, Signal, signal},
};
use tokio::process::{Child, Command};

use super::{job::Job, user::Invoker};
use crate::cuda;

impl Job {
    /// Runs `command` as the invoking user, with the `ignored` signals ignored.
    pub fn launch(&mut self, command: &[OsString], ignored: Vec<Signal>) -> io::Result<Child> {
        let mut launch = Command::new(&command[0]);
        launch.args(&command[1..]);
        let file_limit = self.file_limit;
        let restore = move || {
            for &ignored in &ignored {
                // SAFETY: no handler is installed.
                unsafe { signal(ignored, SigHandler::SigIgn) }?;
            }
            Ok(file_limit
                .map_or(Ok(()), |(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard))?)
        };
        // SAFETY: `restore` only makes system calls.
        unsafe { launch.pre_exec(restore) };
        if let Some(invoker) = Invoker::behind_sudo() {
            invoker.will_run(launch.as_std_mut());
        }

        let Some(bpf) = &mut self.bpf else {
            let child = launch.spawn()?;
            child.id().map_or(Ok(()), |pid| self.adopt(pid)).map_err(io::Error::other)?;
            return Ok(child);
        };
        // The libcuda that the loader would find is probed now, so that no call is missed.
        for path in cuda::find_driver() {
            match File::open(&path)
                .map_err(anyhow::Error::from)
                .and_then(|file| self.drivers.probe(&file, bpf))
            {
                Ok(_) => break,
                // The loader would skip a 32-bit one too.
                Err(error) => log::debug!("not probing {}: {error:#}", path.display()),
            }
        }
        bpf.follow(std::process::id(), Target::LAUNCHER).map_err(io::Error::other)?;
        let child = launch.spawn();
        bpf.forget(std::process::id());
        self.awaited = child.as_ref().ok().and_then(Child::id);
        child
    }
}
