//! gpuprof's chores: `cargo xtask --help`.

mod demo;
mod ebpf;
mod kernel;
mod setup;
mod test;
mod tools;

use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "gpuprof's chores")]
enum Chore {
    /// Rebuild the checked-in eBPF object, fetching the toolchain for it
    Ebpf {
        /// Change nothing, and fail if the object does not match its source
        #[arg(long)]
        check: bool,
    },
    /// Fetch what the optional tests need: Pythons, PyTorch, NVIDIA's libcuda, Linux 5.10
    Setup,
    /// Run the tests, through sudo unless this is root
    Test {
        /// Passed to the test programs, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run rustfmt, clippy, ruff and mypy
    Lint,
    /// Profile an example job and draw its flame graph
    Demo,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?;
    shell.change_dir(root);
    match Chore::parse() {
        Chore::Ebpf { check } => ebpf::build(&shell, check),
        Chore::Setup => setup::run(&shell),
        Chore::Test { arguments } => test::run(&shell, &arguments),
        Chore::Lint => test::lint(&shell),
        Chore::Demo => demo::run(&shell),
    }
}
