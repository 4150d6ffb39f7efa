//! The command line: parsing and printing.

/// Like `eprintln!`, which panics once the terminal or the pipe is gone.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}

mod dump;
mod export;
mod flamegraph;
mod inputs;
mod launched;
mod outputs;
mod progress;
mod record;
mod signals;
mod targets;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use log::LevelFilter;

use crate::capture;

/// A profiler for running Python programs on NVIDIA GPUs
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Print diagnostics, those of the eBPF program too
    #[arg(short, long, global = true)]
    verbose: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a running job, or a command, with all its threads and child processes
    Record(record::Arguments),
    /// Print where every thread of a running job is now
    Dump(dump::Arguments),
    /// Draw a flame graph from folded files or recordings
    Flamegraph(flamegraph::Arguments),
    /// Write a view of recordings in a format that other tools read
    Export(export::Arguments),
}

pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose { LevelFilter::Debug } else { LevelFilter::Off };
    env_logger::Builder::new().filter_module("gpuprof", level).init();

    let as_user = |work: &(dyn Fn() -> anyhow::Result<()> + Sync)| {
        capture::as_invoker(work)?.map(|()| ExitCode::SUCCESS)
    };
    let result = match &arguments.command {
        Command::Record(arguments) => record::run(arguments),
        Command::Dump(arguments) => dump::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Flamegraph(arguments) => as_user(&|| flamegraph::run(arguments)),
        Command::Export(arguments) => as_user(&|| export::run(arguments)),
    };
    result.unwrap_or_else(|error| {
        say!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// A path as it must be typed in a shell.
fn quoted(path: &std::path::Path) -> String {
    let text = crate::text::printable(&path.to_string_lossy());
    let is_plain = text.chars().all(|each| each.is_alphanumeric() || "/._-+,:@%=".contains(each));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Why a file could not be used. In a root shell from `sudo -s`, a refusal would be a riddle.
fn file_error(error: &std::io::Error) -> String {
    let reason = crate::problem::reason(error);
    match capture::invoker_name().filter(|_| error.kind() == std::io::ErrorKind::PermissionDenied) {
        Some(user) => format!("{reason} to {user}, who ran sudo (to act as root, unset SUDO_UID)"),
        None => reason,
    }
}
