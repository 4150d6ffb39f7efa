//! `gpuprof top`.

use std::{
    io::ErrorKind,
    process::ExitCode,
    sync::{Arc, mpsc::sync_channel},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    record::{CostArguments, parse_duration},
    shared::OwnArgument,
    signals::StopSignals,
    sudo::{self, RecorderSocket, SudoArguments, SudoOutcome, SudoRequest},
    targets::{self, TargetArguments},
};
use crate::{
    analysis::{
        StackForm, View,
        live::{Grouping, LiveView, Query, VIEWS},
    },
    capture::{Options, Session},
    output::{
        labels,
        top::{self, Display, Event},
    },
    problem::{self, Problem},
    recording::Record,
};

/// How long a terminal or a pipe that takes no output may delay a stop, at each of two tries.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);
/// Should the totals fall this many seconds behind, the recorder waits, and counts what it loses.
const MAX_BATCHES: usize = 16;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    #[command(flatten)]
    targets: TargetArguments,

    /// Stop after this long, such as 30s or 5m [default: at q, or when the job ends]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    #[command(flatten)]
    cost: CostArguments,

    /// Start in this view: time, cpu, wall, gil, launches, copies, gpu-memory, ioctls or tensors
    #[arg(long, value_enum, default_value_t, hide_possible_values = true)]
    view: View,

    /// Start with a row for each of these
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    by: Grouping,

    /// Start with the innermost lines, in libraries too, and not your own lines that led there
    #[arg(long)]
    innermost: bool,

    #[command(flatten)]
    own: OwnArgument,

    /// Show native frames among Python's
    #[arg(long)]
    native: bool,

    /// Show PyTorch's ranges, modules and operators under your lines, without its own frames
    #[arg(long, conflicts_with = "native")]
    model: bool,

    /// Print text every 5 s; this is automatic where there is no terminal
    #[arg(long)]
    plain: bool,

    /// CPU samples a second
    #[arg(short, long, default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,

    /// Poll stacks without eBPF; this is automatic where eBPF is not allowed
    #[arg(long)]
    no_ebpf: bool,

    #[command(flatten)]
    sudo: SudoArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        VIEWS.contains(&arguments.view),
        Problem::new(
            format!("cannot show the view {} live", labels::view(arguments.view)),
            "the GPU time of a running job is only estimated, which is too rough to rank lines by",
            "--view launches, or `gpuprof record --kernel-times -- COMMAND` to measure it"
        )
    );
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = StopSignals::listen()?;
        let targets = &arguments.targets;
        let wants_ebpf = !arguments.no_ebpf;
        let request =
            SudoRequest { verb: "top", targets, command: &[], launcher: None, wants_ebpf };
        match arguments.sudo.acquire_rights(request, &mut signals).await? {
            SudoOutcome::Recorder(socket) => {
                watch(arguments, signals, socket).await.map(|()| ExitCode::SUCCESS)
            }
            SudoOutcome::Done(status) => Ok(status),
        }
    })
}

async fn watch(
    arguments: &Arguments,
    mut signals: StopSignals,
    socket: Option<RecorderSocket>,
) -> Result<()> {
    let Arguments { view, by: grouping, innermost: is_innermost, native, model, .. } = *arguments;
    let targets = arguments.targets.find()?;
    let sample_rate = arguments.rate;
    let wants_ebpf = !arguments.no_ebpf;
    let mut recorder = Session::new(Options {
        sample_rate,
        wants_ebpf,
        wants_kernel_times: false,
        wants_source: false,
        masking: Default::default(),
        wants_tensors: !arguments.cost.no_tensors,
        budget: arguments.cost.budget,
    })?;
    let attached = recorder.attach(targets)?;
    targets::warn_of_clients(attached.iter().map(|(process, _)| &process.command));

    let has_screen = !arguments.plain && top::is_usable();
    let query = Query { view, grouping, is_innermost, ..Query::default() };
    let display = Display::start(query, has_screen)?;
    if has_screen {
        handle_terminal_signals(&display)?;
    }
    let (batches, inbox) = sync_channel::<Vec<Record>>(MAX_BATCHES);
    let shown = display.clone();
    let ownership = arguments.own.ownership();
    let counter = thread::Builder::new().name("totals".into()).spawn(move || {
        let mut live = LiveView::new(StackForm::of_flags(native, model), ownership);
        // The first batch has only what was there at the attach.
        inbox.iter().map(|batch| live.add(batch)).skip(1).for_each(|snapshot| shown.show(snapshot));
    })?;

    let mut has_ended = true;
    let mut was_interrupted = false;
    let stop = async {
        tokio::select! {
            _ = sudo::next_stop(&mut signals, socket.as_ref()) => was_interrupted = true,
            () = display.quit.notified() => was_interrupted = true,
            () = sleep(arguments.duration.unwrap_or(Duration::MAX)) => {}
        }
        has_ended = false;
    };
    let recorded = recorder.run(stop, |records| Ok(batches.send(records.to_vec())?)).await;
    drop(batches);
    let _ = counter.join();
    display.end(match (&recorded, has_ended) {
        (Ok(()), true) => "The job has ended.".into(),
        _ => "The job runs on. To keep a profile of it, use `gpuprof record`.".into(),
    });
    recorder.detach();

    let is_done = !was_interrupted
        && tokio::select! {
            () = display.done.notified() => true,
            () = display.quit.notified() => false,
            _ = sudo::next_stop(&mut signals, socket.as_ref()) => false,
        };
    if !is_done && timeout(OUTPUT_TIMEOUT, display.done.notified()).await.is_err() {
        top::unblock();
        if timeout(OUTPUT_TIMEOUT, display.done.notified()).await.is_err() {
            top::leave_raw_mode();
        }
    }
    recorded?;
    match display.failure.get() {
        // The pipe was closed, or the terminal hung up.
        Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Some(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
        Some(error) => Err(Problem::new(
            "cannot show the figures",
            problem::reason(error),
            "gpuprof top --plain, with its output sent somewhere writable",
        )
        .into()),
        None => Ok(()),
    }
}

/// Handles the signals that would otherwise leave the terminal in raw mode, or garbled.
fn handle_terminal_signals(display: &Arc<Display>) -> Result<()> {
    let listen = |number| signal(SignalKind::from_raw(number));
    let mut suspend = listen(libc::SIGTSTP)?;
    let mut resume = listen(libc::SIGCONT)?;
    let mut quit = listen(libc::SIGQUIT)?;
    let display = display.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = suspend.recv() => display.send(Event::Suspend),
                _ = resume.recv() => display.send(Event::Redraw),
                _ = quit.recv() => display.quit.notify_one(),
            }
        }
    });
    Ok(())
}
