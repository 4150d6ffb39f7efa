//! Sees a launched command to its end, as a shell would.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{process::Child, time::timeout};

use super::{file_error, progress, quoted, signals::StopSignals};
use crate::{
    capture::{Membership, Shell},
    problem::Problem,
};

/// How long it gets to end by the signal that stopped us, if it had that too.
const GRACE: Duration = Duration::from_millis(200);

/// Explains why the recording goes on after the command has ended. Returns if it must not.
pub async fn mind_orphans(job: Option<&mut Child>) {
    if let Some(job) = job
        && job.wait().await.is_ok()
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
        // Staying would keep the allocation or the container for as long as an orphan lives.
        if is_launchers_task() || std::process::id() == 1 {
            return say!(
                "The command has ended. The processes that it left are not recorded further."
            );
        }
        say!("The command has ended, but processes that it started run on. Press Ctrl-C to stop.");
    }
    std::future::pending().await
}

/// Whether a launcher waits for us, and no person. It signals all of a task's processes, and kills
/// the rest as soon as the first has gone.
fn is_launchers_task() -> bool {
    let Membership { job, rank } = Membership::own();
    let has_person = File::open("/dev/tty").is_ok_and(|terminal| progress::is_ours(&terminal));
    (job.is_some() || rank.is_some()) && !has_person
}

/// Waits for it, unless asked to leave, and returns its status. `signal` ended the recording.
pub async fn wait_for(
    mut job: Child,
    mut signal: Option<Signal>,
    signals: &mut StopSignals,
) -> io::Result<u8> {
    let (pid, terminal) = (job.id().unwrap_or_default(), File::open("/dev/tty").ok());
    // sudo may have made this terminal, and would hang it up on the job as soon as we left.
    let must_stay = terminal.is_some() && env::var_os("SUDO_USER").is_some();
    let mut had_ctrl_c = false;
    loop {
        if let Ok(status) = timeout(GRACE, job.wait()).await {
            return Ok(shell_status(status?));
        }
        // Ctrl-C reached the job too, which may need a while to end.
        let is_ctrl_c =
            signal == Some(Signal::SIGINT) && terminal.as_ref().is_some_and(progress::is_ours);
        match signal.filter(|_| !is_ctrl_c || had_ctrl_c) {
            None => say!("Waiting for the command (pid {pid}) to end."),
            // A container's engine signals only its first process, which the command would have been.
            Some(signal) if std::process::id() == 1 => {
                say!("Passing {signal} on to the command (pid {pid}).");
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
            Some(_) if is_launchers_task() => {
                say!("Waiting for the command (pid {pid}), which its launcher ends.")
            }
            Some(_) if must_stay => say!(
                "Waiting for the command (pid {pid}), which would lose its terminal if sudo ended."
            ),
            Some(signal) => {
                say!("The command (pid {pid}) is still running.");
                return Ok(128 + signal as u8);
            }
        }
        had_ctrl_c |= is_ctrl_c;
        tokio::select! {
            status = job.wait() => return Ok(shell_status(status?)),
            next = signals.next() => signal = Some(next),
        }
    }
}

/// Asks a child of our own, never the job, to end, and gives it a moment to.
pub async fn interrupt(child: &mut Child) {
    let _ = child.id().map(|pid| kill(Pid::from_raw(pid as i32), Signal::SIGINT));
    let _ = timeout(GRACE, child.wait()).await;
}

pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Says why `program` could not be run, and returns the status for that.
pub fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    let name = quoted(program.as_ref());
    let exists = || match program.as_encoded_bytes().contains(&b'/') {
        true => Path::new(program).exists(),
        false => env::split_paths(&Shell::get().variable("PATH").unwrap_or_default())
            .any(|folder| folder.join(program).is_file()),
    };
    let not_found = |fix: String| (127, "command not found".to_owned(), fix);
    let (status, cause, fix) = match error.kind() {
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::BrokenPipe
        | io::ErrorKind::ConnectionReset => {
            (126, "gpuprof was stopped as it was about to".into(), "the same again".into())
        }
        io::ErrorKind::NotFound if exists() => (
            127,
            "the interpreter that it names does not exist".into(),
            "correct its #! line".into(),
        ),
        io::ErrorKind::NotFound if name.parse::<u32>().is_ok() => {
            not_found(format!("gpuprof record -p {name}"))
        }
        io::ErrorKind::NotFound
            if env::var_os("SUDO_USER").is_some() && !Shell::get().is_restored =>
        {
            not_found("its full path; sudo has its own PATH".into())
        }
        io::ErrorKind::NotFound => not_found("check the name, or give its full path".into()),
        _ => (126, file_error(error), "chmod +x, or name its interpreter first".into()),
    };
    say!("error: {}", Problem::new(format!("cannot run {name}"), cause, fix));
    ExitCode::from(status)
}
