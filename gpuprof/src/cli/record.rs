use std::{
    ffi::OsString,
    fs::File,
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::{process::Child, time::timeout};

use super::{
    outputs::{self, unwritable},
    progress::{self, Progress},
    quoted,
    signals::StopSignals,
};
use crate::{
    analysis::{Profile, View},
    capture::{self, Recorder},
    output::{folded::Folded, summary},
    problem::{Problem, reason},
    recording::{Record, Writer},
};

/// How long a launched job gets to end by the signal that stopped us, if it had it too.
const GRACE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    /// Attach to these running processes
    #[arg(short, long, group = "target", value_delimiter = ',', value_name = "PID")]
    pid: Vec<u32>,

    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the job ends]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// CPU samples a second
    #[arg(short, long, default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,

    /// Write STEM.gpuprof and STEM.folded; earlier files are kept as .old
    #[arg(short, long, default_value = "out", value_name = "STEM")]
    output: PathBuf,

    /// Run this command and record it, then exit with its status
    #[arg(group = "target", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let duration = seconds().or_else(|| humantime::parse_duration(text).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("give a time such as 30, 1.5s, 200ms or 5m")
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(record(arguments))
}

async fn record(arguments: &Arguments) -> Result<ExitCode> {
    // Whatever can be refused is refused before anything is started or replaced.
    let pids: Vec<_> =
        arguments.pid.iter().copied().map(capture::find_process).collect::<Result<_, _>>()?;
    let mut signals = StopSignals::listen()?;
    let mut recorder = Recorder::new(arguments.rate)?;
    pids.iter().copied().try_for_each(capture::check_access)?;
    let mut files = Files::create(&arguments.output)?;

    let command = &arguments.command;
    let mut launched =
        (!command.is_empty()).then(|| recorder.launch(command, signals.ignored.clone()));
    recorder.attach(&pids)?;
    if launched.is_none() {
        let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(", ");
        say!("Recording pid {pids} and its children. Press Ctrl-C to stop.");
    }

    let mut progress = Progress::new(launched.is_some());
    let mut signal = None;
    let stop = async {
        let job = launched.as_mut().and_then(|launched| launched.as_mut().ok());
        tokio::select! {
            arrived = timeout(arguments.duration.unwrap_or(Duration::MAX), signals.next()) => signal = arrived.ok(),
            () = mention_orphans(job) => {}
        }
    };
    let recorded = recorder
        .run(stop, |records| {
            files.append(records)?;
            progress.show(&summary::progress(&files.profile));
            Ok(())
        })
        .await;
    progress.clear();
    let written = recorded.and_then(|()| files.finish());
    recorder.detach();

    match launched {
        None => written.map(|()| say!("{}", files.summary())).map(|()| ExitCode::SUCCESS),
        Some(Err(error)) => Ok(not_started(&command[0], &error)),
        Some(Ok(job)) => {
            // Leaving now could hang up on the job, so even a failure waits for it.
            match &written {
                Ok(()) => say!("{}", files.summary()),
                Err(error) => say!("error: {error:#}"),
            }
            let status = wait_for(job, signal, &mut signals).await?;
            Ok(ExitCode::from(if status == 0 && written.is_err() { 1 } else { status }))
        }
    }
}

/// Explains why the recording goes on after the command has ended. Never returns.
async fn mention_orphans(job: Option<&mut Child>) {
    if let Some(job) = job
        && job.wait().await.is_ok()
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
        say!("The command has ended, but processes that it started run on. Press Ctrl-C to stop.");
    }
    std::future::pending().await
}

/// Waits for a launched job, unless asked to leave, and returns the status that a shell would.
async fn wait_for(
    mut job: Child,
    signal: Option<Signal>,
    signals: &mut StopSignals,
) -> io::Result<u8> {
    if let Ok(status) = timeout(GRACE, job.wait()).await {
        return Ok(shell_status(status?));
    }
    let pid = job.id().unwrap_or_default();
    // Ctrl-C reached the job too, which may need a while to end.
    let leave = signal.filter(|&signal| signal != Signal::SIGINT || !progress::owns_terminal());
    let leave = match leave {
        Some(signal) => signal,
        None => {
            say!("Waiting for the command (pid {pid}) to end.");
            tokio::select! {
                status = job.wait() => return Ok(shell_status(status?)),
                signal = signals.next() => signal,
            }
        }
    };
    if let Ok(status) = timeout(GRACE / 4, job.wait()).await {
        return Ok(shell_status(status?));
    }
    say!("The command (pid {pid}) is still running.");
    Ok(128 + leave as u8)
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn not_started(program: &OsString, error: &io::Error) -> ExitCode {
    let (status, cause, fix) = match error.kind() {
        io::ErrorKind::NotFound => {
            (127, "command not found".into(), "its full path; sudo has its own PATH")
        }
        _ => (126, reason(error), "chmod +x, or name its interpreter first"),
    };
    say!("error: {}", Problem::new(format!("cannot run {}", quoted(program.as_ref())), cause, fix));
    ExitCode::from(status)
}

/// The two files of a recording, and the totals that the second is made from.
struct Files {
    recording_path: PathBuf,
    recording: Writer<File>,
    folded_path: PathBuf,
    folded: File,
    profile: Profile,
}

impl Files {
    fn create(stem: &Path) -> Result<Self> {
        let is_folder = stem.as_os_str().as_encoded_bytes().ends_with(b"/");
        let stem = match stem.extension() {
            _ if is_folder => stem.join("out"),
            Some(suffix) if suffix == "gpuprof" || suffix == "folded" => stem.with_extension(""),
            _ => stem.to_owned(),
        };
        let (recording_path, folded_path) =
            (stem.with_added_extension("gpuprof"), stem.with_added_extension("folded"));
        let [recording, folded] =
            capture::as_invoker(|| outputs::create_keeping_old([&recording_path, &folded_path]))??;
        let recording =
            Writer::new(recording).map_err(|error| unwritable(&recording_path, &error))?;
        Ok(Self { recording_path, recording, folded_path, folded, profile: Profile::default() })
    }

    fn append(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            self.recording
                .write(record)
                .map_err(|error| unwritable(&self.recording_path, &error))?;
            self.profile.add(record);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.profile.finish();
        let mut folded = Folded::default();
        folded.add_view(&self.profile, View::Time);
        Ok(folded.write(&self.folded).map_err(|error| unwritable(&self.folded_path, &error))?)
    }

    fn summary(&self) -> String {
        let (recording, folded) = (quoted(&self.recording_path), quoted(&self.folded_path));
        let summary = summary::summary(&self.profile);
        format!("\n{summary}\n\nWrote {recording} and {folded}.\nNext: gpuprof flamegraph {folded}")
    }
}
