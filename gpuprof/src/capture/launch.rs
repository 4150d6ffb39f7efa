//! Starts the job, followed from its first instruction.

use std::{ffi::OsString, fs::File, io};

use gpuprof_common::maps::Target;
use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::process::{Child, Command};

use super::{job::Job, user::Invoker};
use crate::cuda;

impl Job {
    /// Runs `command` as the invoking user, with the `ignored` signals ignored.
    pub fn launch(&mut self, command: &[OsString], ignored: Vec<Signal>) -> io::Result<Child> {
        self.probe_expected_driver();

        let mut launch = Command::new(&command[0]);
        launch.args(&command[1..]);
        let invoker = Invoker::behind_sudo();
        if let Some(invoker) = &invoker {
            for name in ["SUDO_COMMAND", "SUDO_GID", "SUDO_HOME", "SUDO_UID", "SUDO_USER"] {
                launch.env_remove(name);
            }
            if let Some(user) = &invoker.account {
                launch.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
            }
        }
        let prepare = move || {
            for &ignored in &ignored {
                // SAFETY: no handler is installed.
                unsafe { signal(ignored, SigHandler::SigIgn) }?;
            }
            invoker.as_ref().map_or(Ok(()), Invoker::become_user)
        };
        // SAFETY: `prepare` only makes system calls.
        unsafe { launch.pre_exec(prepare) };

        self.bpf.follow(std::process::id(), Target::LAUNCHER).map_err(io::Error::other)?;
        let child = launch.spawn();
        self.bpf.forget(std::process::id());
        self.awaited = child.as_ref().ok().and_then(Child::id);
        child
    }

    /// Probes the libcuda that the loader would find, so that not even the first call is missed.
    fn probe_expected_driver(&mut self) {
        for path in cuda::find_driver() {
            let file = File::open(&path).map_err(anyhow::Error::from);
            match file.and_then(|file| self.drivers.probe(&file, &mut self.bpf)) {
                Ok(_) => return,
                // The loader would skip a 32-bit one too.
                Err(error) => log::debug!("not probing {}: {error:#}", path.display()),
            }
        }
    }
}
