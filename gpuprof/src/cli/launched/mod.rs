//! A launched command gets the signals, and gives the status, that it would without gpuprof.

mod forwarder;
mod handler;
mod not_started;
mod observer;
mod queue;

use std::{
    ffi::OsString, io, os::unix::process::parent_id, process::ExitCode, sync::Arc, thread,
    time::Duration,
};

pub use forwarder::shell_status;
use nix::{
    sys::{prctl, signal::SigSet},
    unistd::Pid,
};
pub use not_started::not_started;
use tokio::time::{sleep, timeout};

use self::{
    forwarder::{CommandState, Forwarder},
    handler::{Receiver, SignalPipe},
    observer::Observer,
};
use super::{progress, signals};
use crate::capture::{self, ExtraVariables, own_membership};
use crate::frameworks::launchers::JobRank;

/// How long the command gets to end before we say that we wait for it.
const QUIET_WAIT: Duration = Duration::from_millis(200);

pub struct Launcher {
    state: Arc<CommandState>,
    /// Whether we are a container's first process, its child, or a service.
    is_started_by_init: bool,
}

impl Launcher {
    /// From now on, signals are kept for the command.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn new() -> io::Result<Self> {
        signals::block_all_but(&[])?;
        let arrivals = SignalPipe::listen()?;
        // SAFETY: the caller's promise.
        let observers = unsafe {
            [Observer::start(Receiver::InGroup)?, Observer::start(Receiver::OutsideGroup)?]
        };
        let state = Arc::new(CommandState {
            observers,
            command: Default::default(),
            status: Default::default(),
            received: Default::default(),
        });
        let forwarder = Forwarder::new(state.clone(), arrivals);
        thread::Builder::new().name("signals".into()).spawn(|| forwarder.run())?;
        let is_started_by_init = std::process::id() == 1 || parent_id() == 1;
        Ok(Self { state, is_started_by_init })
    }

    /// Starts the command, and returns its PID.
    pub fn spawn(&self, command: &[OsString], extra_variables: ExtraVariables) -> io::Result<u32> {
        let mut launch = capture::as_shell_would(command, extra_variables);
        signals::restore_in(&mut launch);
        let pid = launch.spawn()?.id();
        handler::wait_after_crash(pid);
        self.adopt(pid);
        Ok(pid)
    }

    /// Passes signals on to this child, and reaps it.
    pub fn adopt(&self, pid: u32) {
        self.state.command.get_or_init(|| Pid::from_raw(pid as i32));
        handler::wake();
    }

    pub fn has_command(&self) -> bool {
        self.state.command.get().is_some()
    }

    /// Waits for the command, if it was started, and returns its status.
    pub async fn wait(&self) -> Option<ExitCode> {
        let pid = self.state.command.get();
        if let Some(pid) = pid
            && timeout(QUIET_WAIT, self.state.status.wait()).await.is_err()
        {
            say!("Waiting for the command (pid {pid}) to end.");
            self.state.status.wait().await;
        }
        self.state.observers.iter().for_each(Observer::stop);
        // Die of the same signal: a shell's loop ends only if its child dies of SIGINT, and systemd
        // counts death by SIGTERM as clean.
        if let Some(signal) = self.state.fatal_signal() {
            let _ = prctl::set_dumpable(false);
            handler::raise_unhandled(signal);
            let _ = SigSet::empty().thread_set_mask();
        }
        self.state.status.get().map(|&status| shell_status(status).into())
    }
}

/// Explains why the recording goes on after the command has ended. Returns if it should stop.
pub async fn watch_orphans(launcher: Option<&Launcher>) {
    if let Some(Launcher { state, is_started_by_init, .. }) = launcher {
        state.status.wait().await;
        sleep(Duration::from_secs(1)).await;
        // Staying would keep the allocation or the container for as long as an orphan lives.
        if *is_started_by_init || is_scheduled_task() || state.fatal_signal().is_some() {
            return say!(
                "The command has ended. The processes that it left are not recorded further."
            );
        }
        say!("The command has ended, but processes that it started run on. Press Ctrl-C to stop.");
    }
    std::future::pending().await
}

/// Whether Slurm, torchrun or MPI is waiting for us, rather than a person.
fn is_scheduled_task() -> bool {
    let JobRank { job, rank } = own_membership();
    (job.is_some() || rank.is_some()) && !progress::is_in_foreground()
}
