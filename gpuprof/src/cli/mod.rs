//! The command line: parsing and printing.

/// Like `eprintln!`, which panics once the terminal or the pipe is gone.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}

mod diff;
mod doctor;
mod dump;
mod export;
mod flamegraph;
mod inputs;
mod launched;
mod manual;
mod messages;
mod output_prefix;
mod outputs;
mod page;
mod progress;
mod ps;
mod record;
mod record_files;
mod recording_file;
mod replacement;
mod report;
mod shared;
mod signals;
mod sudo;
mod targets;
mod top;
mod view_totals;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use log::LevelFilter;
use messages::report_error;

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
    /// Watch a running job's GPUs and hottest lines, live
    Top(top::Arguments),
    /// Print where every thread of a running job is now
    Dump(dump::Arguments),
    /// List the processes on each GPU
    Ps(ps::Arguments),
    /// Check whether recording can work here, and say what to do if not
    Doctor(doctor::Arguments),
    /// Say what holds a recorded job back, where, and what to try
    Report(report::Arguments),
    /// Draw a flame graph from folded files, recordings or torch.profiler traces
    Flamegraph(flamegraph::Arguments),
    /// Compare two profiles: the largest changes, and a flame graph of them
    Diff(diff::Arguments),
    /// Write a view of recordings or torch.profiler traces in a format that other tools read
    Export(export::Arguments),
    /// Print a script that lets a shell complete gpuprof's commands and options
    Completions(manual::Completions),
    /// Print the man page; read it with `gpuprof man | man -l -`
    Man,
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose { LevelFilter::Debug } else { LevelFilter::Off };
    env_logger::Builder::new().filter_module("gpuprof", level).init();

    let as_user = |work: &(dyn Fn() -> anyhow::Result<()> + Sync)| {
        capture::as_invoker(work)?.map(|()| ExitCode::SUCCESS)
    };
    let result = match &arguments.command {
        Command::Record(arguments) => record::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Dump(arguments) => dump::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Ps(arguments) => ps::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Flamegraph(arguments) => as_user(&|| flamegraph::run(arguments)),
        Command::Report(arguments) => as_user(&|| report::run(arguments)),
        Command::Diff(arguments) => as_user(&|| diff::run(arguments)),
        Command::Export(arguments) => as_user(&|| export::run(arguments)),
        Command::Completions(arguments) => {
            as_user(&|| manual::completions(arguments, Arguments::command()))
        }
        Command::Man => as_user(&|| manual::man(Arguments::command())),
    };
    result.unwrap_or_else(report_error)
}
