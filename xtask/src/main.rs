//! gpuprof's development tasks: `cargo xtask --help`.

mod bench;
mod browser;
mod cross;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod fuzz;
mod gpu_check;
mod kernel;
mod readers;
mod setup;
mod test;
mod tools;
mod torch;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "gpuprof's development tasks")]
enum Task {
    /// Rebuild the checked-in eBPF objects, fetching the toolchain for them
    Ebpf {
        /// Change nothing, and fail if the object does not match its source
        #[arg(long)]
        check: bool,
    },
    /// Build gpuprof for x86-64 or arm64 and an old glibc, and print the path
    Cross(cross::Arguments),
    /// Make the wheels, .debs and tarballs, in target/dist
    Dist(dist::Arguments),
    /// Fetch what the optional tests need: Pythons, PyTorch, NVIDIA's libcuda, three kernels
    Setup,
    /// Run the tests, through sudo unless this is root
    Test {
        /// Run the long tests too, and without a name the fuzzers
        #[arg(long)]
        long: bool,
        /// Passed to the test programs, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check gpuprof against a real GPU and PyTorch, or pack that check for another machine
    GpuCheck(gpu_check::Arguments),
    /// Run rustfmt, clippy, ruff, mypy, tsc and Prettier, and check the licences
    Lint,
    /// Profile an example job and draw its flame graph
    Demo {
        /// Profile PyTorch: your own on a real GPU, or else PyPI's on the simulated one
        #[arg(long)]
        torch: bool,
    },
    /// Measure the figures in docs/reference.md
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    // Returning the error would bury it under a backtrace of xtask's own.
    let outcome = run().inspect_err(|error| eprintln!("error: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run() -> Result<()> {
    let shell = Shell::new()?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?;
    shell.change_dir(root);
    match Task::parse() {
        Task::Ebpf { check } => ebpf::build(&shell, check),
        Task::Cross(arguments) => cross::run(&shell, &arguments),
        Task::Dist(arguments) => dist::run(&shell, &arguments),
        Task::Setup => setup::run(&shell),
        Task::Test { long, arguments } => test::run(&shell, long, &arguments),
        Task::GpuCheck(arguments) => gpu_check::run(&shell, &arguments),
        Task::Lint => test::lint(&shell),
        Task::Demo { torch } => demo::run(&shell, torch),
        Task::Bench(arguments) => bench::run(&shell, &arguments),
    }
}
