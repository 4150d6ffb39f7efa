//! Runs only the recorder through sudo. The command is launched by the unprivileged gpuprof.

mod program;
mod socket;

use std::{
    env,
    ffi::OsString,
    io,
    path::Path,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use program::Program;
use socket::Listener;
pub use socket::RecorderSocket;
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use super::{
    launched::{self, Launcher},
    messages::quoted,
    progress,
    signals::{self, StopSignals},
    targets::TargetArguments,
};
use crate::{
    capture,
    problem::{Problem, reason},
};

/// How long an interrupted sudo gets to restore the terminal.
const TIME_TO_QUIT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)]
pub struct SudoArguments {
    /// Never ask sudo for rights; do what is possible without
    #[arg(long)]
    no_sudo: bool,

    /// The socket of the gpuprof that started this one through sudo
    #[arg(long, hide = true)]
    recorder_for: Option<String>,
}

/// What is to be recorded.
pub struct SudoRequest<'a> {
    /// The subcommand.
    pub verb: &'a str,
    pub targets: &'a TargetArguments,
    pub command: &'a [OsString],
    /// Set when there is a command, except in the recorder that sudo has started.
    pub launcher: Option<&'a Launcher>,
    pub wants_ebpf: bool,
}

pub enum SudoOutcome {
    /// This process records, perhaps for the one at the other end of a socket.
    Recorder(Option<RecorderSocket>),
    /// A recorder under sudo has done the work.
    Done(ExitCode),
}

impl SudoArguments {
    /// Whether another gpuprof has started this one, and launches the command.
    pub fn is_under_sudo(&self) -> bool {
        self.recorder_for.is_some()
    }

    pub async fn acquire_rights(
        &self,
        request: SudoRequest<'_>,
        signals: &mut StopSignals,
    ) -> Result<SudoOutcome> {
        if let Some(name) = &self.recorder_for {
            let socket = RecorderSocket::connect(name).map_err(|error| {
                Problem::new(
                    "cannot reach the gpuprof that ran sudo",
                    reason(&error),
                    "sudo gpuprof ...",
                )
            })?;
            return Ok(SudoOutcome::Recorder(Some(socket)));
        }
        if self.no_sudo || nix::unistd::geteuid().is_root() {
            return Ok(SudoOutcome::Recorder(None));
        }
        request.targets.check_existence()?;
        let lacks_ebpf = request.wants_ebpf && !capture::may_use_ebpf();
        let need = if lacks_ebpf && capture::would_root_help(true) {
            "eBPF"
        } else if capture::would_root_help(false) && request.targets.are_unreadable() {
            "Reading this job"
        } else {
            if lacks_ebpf {
                say!("Even root lacks the rights for eBPF here, so sudo is not asked.");
            }
            return Ok(SudoOutcome::Recorder(None));
        };

        if !env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder.join("sudo").is_file())
        {
            say!("{need} needs root, and there is no sudo here. Going on without.");
            return Ok(SudoOutcome::Recorder(None));
        }
        let listener = Listener::new()?;
        let program = Program::find()?;
        say!(
            "{need} needs root, so the recorder runs as `sudo {}`{}.{} --no-sudo declines.",
            quoted(&program.path),
            if program.copy.is_some() { ", a copy of gpuprof that root can read" } else { "" },
            if request.command.is_empty() { "" } else { " The command runs as you." }
        );
        let Ok(mut sudo) = request.through_sudo(&program.path, &listener.name).spawn() else {
            say!("sudo cannot be run. Going on without root.");
            return Ok(SudoOutcome::Recorder(None));
        };
        let socket = tokio::select! {
            biased;
            signal = signals.next() => {
                interrupt(&mut sudo).await;
                return Ok(SudoOutcome::Done(ExitCode::from(128 + signal as u8)));
            }
            socket = listener.accept() => socket?,
            _ = sudo.wait() => {
                say!("sudo did not start the recorder. Going on without root.");
                return Ok(SudoOutcome::Recorder(None));
            }
        };
        Ok(SudoOutcome::Done(supervise(sudo, socket, &request, signals).await?))
    }
}

impl SudoRequest<'_> {
    fn through_sudo(&self, program: &Path, socket_name: &str) -> Command {
        let mut arguments = Vec::from_iter(env::args_os().skip(1));
        // sudo logs what it runs, and the command's arguments may hold secrets.
        arguments.truncate(arguments.len() - self.command.len().saturating_sub(1));
        let verb = arguments.iter().position(|argument| argument == self.verb).unwrap_or(0);
        arguments.insert(verb + 1, format!("--recorder-for={socket_name}").into());

        let mut sudo = Command::new("sudo");
        if !progress::is_in_foreground() {
            sudo.arg("--non-interactive");
        }
        if !self.command.is_empty() {
            // sudo takes the terminal over unless it is in a pipeline, and the command needs it.
            sudo.stdin(Stdio::piped()).stdout(Stdio::piped());
        }
        signals::restore_in(sudo.as_std_mut());
        sudo.arg("--").arg(program).args(arguments);
        sudo
    }
}

/// Waits for a stop signal. In a recorder that sudo started, its socket closing counts as SIGTERM.
pub async fn next_stop(signals: &mut StopSignals, socket: Option<&RecorderSocket>) -> Signal {
    let Some(socket) = socket else { return signals.next().await };
    tokio::select! {
        signal = signals.next() => signal,
        _ = socket.readable() => Signal::SIGTERM,
    }
}

/// sudo may be asking for a password, with the echo off. It misses a signal that comes between its
/// prompt and its read.
async fn interrupt(sudo: &mut Child) {
    for _ in 0..10 {
        let _ = sudo.id().map(|pid| kill(Pid::from_raw(pid as i32), Signal::SIGINT));
        if timeout(TIME_TO_QUIT, sudo.wait()).await.is_ok() {
            return;
        }
    }
}

/// Launches the command when the recorder is ready for it, and returns the recorder's status.
async fn supervise(
    mut sudo: Child,
    socket: RecorderSocket,
    request: &SudoRequest<'_>,
    signals: &mut StopSignals,
) -> io::Result<ExitCode> {
    let serve = async {
        if socket.send_ready().is_ok()
            && let Some(launcher) = request.launcher
            && let Ok(extra_variables) = socket.launch_request().await
        {
            let spawned = launcher.spawn(request.command, extra_variables);
            // Should the recorder have gone, the job runs on without it.
            let _ = socket.report_launch(spawned.as_ref().copied());
        }
        tokio::select! {
            () = launched::watch_orphans(request.launcher) => {}
            _ = socket.readable() => {}
        }
    };
    let mut is_stopping = tokio::select! {
        biased;
        _ = signals.next() => true,
        _ = sudo.wait() => false,
        () = serve => false,
    };
    drop(socket);
    let has_command = request.launcher.is_some_and(Launcher::has_command);
    loop {
        tokio::select! {
            status = sudo.wait() => return Ok(launched::shell_status(status?).into()),
            // A second signal leaves the recorder to finish by itself, unless it is the command's.
            next = signals.next(), if !has_command => if std::mem::replace(&mut is_stopping, true) {
                return Ok(ExitCode::from(128 + next as u8));
            },
        }
    }
}
