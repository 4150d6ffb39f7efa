use std::{
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::time::timeout;

use super::{
    launched,
    outputs::{Replacement, unwritable},
    progress::Progress,
    quoted,
    signals::StopSignals,
    targets::{self, TargetArguments},
};
use crate::{
    analysis::{Profile, View},
    capture::{self, Recorder},
    output::{folded::Folded, summary},
    problem::Problem,
    recording::{Record, Writer},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    #[command(flatten)]
    targets: TargetArguments,

    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the job ends]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// CPU samples a second
    #[arg(short, long, default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,

    /// Write STEM.gpuprof and STEM.folded; earlier files are kept as .old
    #[arg(short, long, default_value = "out", value_name = "STEM")]
    output: PathBuf,

    /// Show native frames among Python's in STEM.folded; the recording always has them
    #[arg(long)]
    native: bool,

    /// Read stacks from outside, as is done anyway where eBPF is not allowed
    #[arg(long)]
    no_ebpf: bool,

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
    let targets = arguments.targets.find()?;
    let mut signals = StopSignals::listen()?;
    let mut recorder = Recorder::new(arguments.rate, !arguments.no_ebpf)?;
    let (replacement, mut files) = Files::create(&arguments.output, arguments.native)?;

    let command = &arguments.command;
    let mut launched =
        (!command.is_empty()).then(|| recorder.launch(command, signals.ignored.clone()));
    let attached = recorder.attach(targets);
    // A mistyped command must not cost the last recording.
    let is_empty = attached.is_err() || matches!(launched, Some(Err(_)));
    let finish = if is_empty && replacement.has_earlier_files() {
        Replacement::undo
    } else {
        Replacement::confirm
    };
    capture::as_invoker(|| finish(replacement))?;

    let attached = attached?;
    match &launched {
        None => {
            say!("{}", summary::attached(&attached));
            targets::warn_of_clients(attached.iter().map(|(process, _)| &process.command));
        }
        Some(Ok(job)) => {
            say!(
                "Recording {} (pid {}).",
                quoted(command[0].as_ref()),
                job.id().unwrap_or_default()
            );
            targets::warn_of_clients([&vec![command[0].to_string_lossy().into()]].into_iter());
        }
        Some(Err(_)) => {}
    }
    if let Some(shortfall) = recorder.shortfall.as_ref().filter(|_| !arguments.no_ebpf && !is_empty)
    {
        say!("warning: {shortfall}.");
    }
    if launched.is_none() {
        say!("Recording, with all new threads and children. Press Ctrl-C to stop.");
    }

    let mut progress = Progress::new(launched.is_some());
    let mut signal = None;
    let stop = async {
        let job = launched.as_mut().and_then(|launched| launched.as_mut().ok());
        tokio::select! {
            arrived = timeout(arguments.duration.unwrap_or(Duration::MAX), signals.next()) => signal = arrived.ok(),
            () = launched::mention_orphans(job) => {}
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

    let summary = written.map(|()| files.summary());
    // Freeing its many stacks one by one would only delay the exit.
    std::mem::forget(files);

    match launched {
        None => summary.map(|summary| say!("{summary}")).map(|()| ExitCode::SUCCESS),
        Some(Err(error)) => Ok(launched::not_started(&command[0], &error)),
        Some(Ok(job)) => {
            // Leaving now could hang up on the job, so even a failure waits for it.
            match &summary {
                Ok(summary) => say!("{summary}"),
                Err(error) => say!("error: {error:#}"),
            }
            let status = launched::wait_for(job, signal, &mut signals).await?;
            Ok(ExitCode::from(if status == 0 && summary.is_err() { 1 } else { status }))
        }
    }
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
    fn create(stem: &Path, shows_native: bool) -> Result<(Replacement, Self)> {
        ensure!(
            stem != "-",
            Problem::new(
                "cannot record to stdout",
                "record writes two files",
                "-o STEM, then `gpuprof export STEM.gpuprof`"
            )
        );
        let is_folder = stem.as_os_str().as_encoded_bytes().ends_with(b"/");
        let stem = match stem.extension() {
            _ if is_folder => stem.join("out"),
            Some(suffix) if suffix == "gpuprof" || suffix == "folded" => stem.with_extension(""),
            _ => stem.to_owned(),
        };
        let (recording_path, folded_path) =
            (stem.with_added_extension("gpuprof"), stem.with_added_extension("folded"));
        let (replacement, [recording, folded]) =
            capture::as_invoker(|| Replacement::create([&recording_path, &folded_path]))??;
        let recording = match Writer::new(recording) {
            Ok(recording) => recording,
            Err(error) => {
                capture::as_invoker(|| replacement.undo())?;
                return Err(unwritable(&recording_path, &error).into());
            }
        };
        let profile = Profile::new(shows_native);
        Ok((replacement, Self { recording_path, recording, folded_path, folded, profile }))
    }

    fn append(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            self.recording
                .write(record)
                .map_err(|error| unwritable(&self.recording_path, &error))?;
            self.profile.add(record);
        }
        self.profile.prune();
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
        let next = if self.folded.metadata().is_ok_and(|file| file.len() == 0) {
            format!("There is nothing to draw: {}.", View::Time.why_empty(&self.profile))
        } else if self.profile.is_pruned {
            format!(
                "{folded} lumps some stacks together as [lightest stacks]; the recording has all.\nNext: gpuprof flamegraph {recording}"
            )
        } else {
            format!("Next: gpuprof flamegraph {folded}")
        };
        format!("\n{summary}\n\nWrote {recording} and {folded}.\n{next}")
    }
}
