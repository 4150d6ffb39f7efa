//! `gpuprof record`.

use std::{
    ffi::OsString,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::time::timeout;

use super::{
    launched::{self, Launcher},
    messages::{quoted, report_error},
    output_prefix::OutputPrefix,
    progress::Progress,
    record_files::Files,
    replacement::FileReplacement,
    shared::parse_time,
    signals::{self, StopSignals},
    sudo::{self, SudoArguments, SudoOutcome, SudoRequest},
    targets::{self, TargetArguments},
};
use crate::{
    capture::{self, Masking, Options, Session},
    output::summary,
    problem::Problem,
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

    /// Keep only the last TIME, such as 10m, so that recording can go on for days
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    keep: Option<Duration>,

    /// Write STEM.gpuprof and STEM.folded; %h is the host, %j the job, %r the rank and %p the pid
    #[arg(short, long, default_value = "out", value_name = "STEM")]
    output: PathBuf,

    #[command(flatten)]
    cost: CostArguments,

    /// Show native frames among Python's in STEM.folded; the recording always has them
    #[arg(long)]
    native: bool,

    /// Measure each kernel's time on the GPU, by a library put into COMMAND; needs no root
    #[arg(long)]
    kernel_times: bool,

    /// Poll stacks without eBPF; this is automatic where eBPF is not allowed
    #[arg(long)]
    no_ebpf: bool,

    /// What to keep of the job's source and command lines
    #[arg(long = "source", value_enum, default_value_t, value_name = "WHAT")]
    masking: Masking,

    /// Keep the job's lines of source out of the recording
    #[arg(long)]
    no_source: bool,

    #[command(flatten)]
    sudo: SudoArguments,

    /// Wait for this child, which gpuprof launched before it crashed and ran itself again
    #[arg(long, hide = true, group = "target", value_parser = clap::value_parser!(u32).range(1..i32::MAX.into()))]
    wait_for: Option<u32>,

    /// Run this command and record it, then exit with its status
    #[arg(group = "target", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct CostArguments {
    /// Thin frequent events to take at most this much of a thread's time; `off` gives exact counts
    #[arg(long = "budget", default_value = "3%", value_name = "PERCENT|off", value_parser = parse_budget)]
    pub budget: Share,

    /// Leave out PyTorch's tensors, which the budget never thins; this spares a launch-bound job
    #[arg(long)]
    pub no_tensors: bool,
}

/// An alias, so that clap does not take the flag for an optional one.
type Share = Option<f64>;

fn parse_budget(text: &str) -> Result<Option<f64>, &'static str> {
    if text == "off" {
        return Ok(None);
    }
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let percent = percent.filter(|percent| (0.1..=100.0).contains(percent));
    percent
        .map(|percent: f64| Some(percent / 100.0))
        .ok_or("give a share from 0.1% to 100%, such as 3%, or off")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    Some(parse_time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("give a time over zero, such as 30s")
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let has_command = !arguments.command.is_empty() || arguments.wait_for.is_some();
    let launcher = if !has_command {
        None
    } else if arguments.sudo.is_under_sudo() {
        // We share the command's group, and must outlive what is meant for the command.
        signals::block_all_but(&signals::STOPS)?;
        None
    } else {
        // SAFETY: no thread has been started yet.
        Some(unsafe { Launcher::new() }?)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let record = || runtime.block_on(record(arguments, launcher.as_ref()));
    let Some(launcher) = &launcher else { return record() };

    // No failure of ours may leave the command behind, or replace its status.
    let recorded = match arguments.wait_for {
        Some(pid) => {
            launcher.adopt(pid);
            Err(crashed())
        }
        None => catch_unwind(AssertUnwindSafe(record)).unwrap_or_else(|_| Err(crashed())),
    };
    let own_status = recorded.unwrap_or_else(report_error);
    Ok(runtime.block_on(launcher.wait()).unwrap_or(own_status))
}

fn crashed() -> anyhow::Error {
    let fix = "gpuprof report, on the .gpuprof file, which has all but the last second";
    Problem::new("the recording has ended early", "gpuprof crashed", fix).into()
}

async fn record(arguments: &Arguments, launcher: Option<&Launcher>) -> Result<ExitCode> {
    // Check all arguments before anything is started or replaced.
    ensure!(
        !arguments.kernel_times || !arguments.command.is_empty(),
        Problem::new(
            "cannot measure the kernels of a job that is already running",
            "--kernel-times needs to launch the job, since the driver loads its library only as CUDA starts",
            "gpuprof record --kernel-times -- COMMAND, or leave the flag out for estimates"
        )
    );
    let command = &arguments.command;
    let wants_ebpf = !arguments.no_ebpf;
    let mut signals = StopSignals::listen()?;
    let request =
        SudoRequest { verb: "record", targets: &arguments.targets, command, launcher, wants_ebpf };
    let socket = match arguments.sudo.acquire_rights(request, &mut signals).await? {
        SudoOutcome::Recorder(socket) => socket,
        SudoOutcome::Done(status) => return Ok(status),
    };
    let targets = arguments.targets.find()?;
    let pid = arguments.targets.first_pid().unwrap_or(std::process::id());
    let prefix =
        OutputPrefix::new(&arguments.output, || arguments.targets.membership(&targets), pid)?;
    let mut recorder = Session::new(Options {
        sample_rate: arguments.rate,
        wants_ebpf,
        wants_kernel_times: arguments.kernel_times,
        wants_source: !arguments.no_source,
        masking: arguments.masking,
        wants_tensors: !arguments.cost.no_tensors,
        budget: arguments.cost.budget,
    })?;
    let attached = recorder.attach(targets)?;
    // There would be nothing left to record.
    if !command.is_empty()
        && let Ok(signal) =
            timeout(Duration::from_millis(1), sudo::next_stop(&mut signals, socket.as_ref())).await
    {
        say!("Stopped before the command began.");
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let window = arguments.keep.map(|keep| keep.as_nanos().try_into().unwrap_or(u64::MAX));
    let (replacement, mut files) = Files::create(&prefix, arguments.native, window)?;

    let launched = match (&socket, launcher) {
        (Some(socket), _) if !command.is_empty() => Some(
            recorder.launch(socket.peer, |extra_variables| socket.ask_for_launch(extra_variables)),
        ),
        (_, Some(launcher)) => Some(recorder.launch(std::process::id(), |extra_variables| {
            launcher.spawn(command, extra_variables)
        })),
        _ => None,
    };
    // A mistyped command must not displace the last recording.
    let is_empty = matches!(launched, Some(Err(_)));
    let finish = if is_empty && replacement.has_earlier_files() {
        FileReplacement::undo
    } else {
        FileReplacement::confirm
    };
    capture::as_invoker(|| finish(replacement))?;

    match &launched {
        None => {
            say!("{}", summary::attached(&attached));
            targets::warn_of_clients(attached.iter().map(|(process, _)| &process.command));
        }
        Some(Ok(pid)) => {
            say!("Recording {} (pid {pid}).", quoted(command[0].as_ref()));
            targets::warn_of_clients([&vec![command[0].to_string_lossy().into()]].into_iter());
        }
        Some(Err(_)) => {}
    }
    for warning in recorder.warnings.iter().filter(|_| !is_empty) {
        say!("warning: {warning}.");
    }
    if launched.is_none() {
        say!("Recording, with all new threads and children. Press Ctrl-C to stop.");
    }

    let mut progress = Progress::new(launched.is_some());
    let stop = async {
        let next = sudo::next_stop(&mut signals, socket.as_ref());
        tokio::select! {
            _ = timeout(arguments.duration.unwrap_or(Duration::MAX), next) => {}
            () = launched::watch_orphans(launcher) => {}
        }
    };
    let recorded = recorder
        .run(stop, |records| {
            files.append(records)?;
            progress.show(&files.progress());
            Ok(())
        })
        .await;
    progress.clear();
    drop(socket);
    // First, so that the job is rid of the probes and the ring buffer's memory is free for the rest.
    recorder.detach();
    if let Some(Err(error)) = launched {
        return Ok(launched::not_started(&command[0], &error));
    }
    let written = recorded.and_then(|()| files.finish());
    // Freeing its many stacks one by one would only delay the exit.
    std::mem::forget(files);
    written.map(|()| ExitCode::SUCCESS)
}
