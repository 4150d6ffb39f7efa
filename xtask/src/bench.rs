//! Measures the figures in `docs/reference.md`.

mod large_trace;
mod overhead;
mod ranks;
mod recordings;
mod reports;
mod traces;

use std::{
    ffi::OsStr,
    path::{self, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

const MB: f64 = 1e6;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this part
    part: Option<Part>,

    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH")]
    gpuprof: Option<PathBuf>,

    #[command(flatten, next_help_heading = "For `overhead`")]
    overhead: overhead::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// What recording costs, beside other profilers
    Overhead,
    /// Reporting on recordings of one and ten million samples
    Reports,
    /// Reporting on the recordings of up to 1,024 ranks
    Ranks,
    /// Reading traces of 1 GB
    Traces,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let flags = arguments.overhead.flags();
    ensure!(
        flags.is_empty() || arguments.part == Some(Part::Overhead),
        "{} is only for `cargo xtask bench overhead`",
        flags[0]
    );
    let gpuprof = match &arguments.gpuprof {
        Some(given) => path::absolute(given)?,
        None => {
            cmd!(shell, "cargo build --locked --release --package gpuprof").run()?;
            tools::target_folder(shell).join("release/gpuprof")
        }
    };
    let wants = |part| arguments.part.is_none_or(|only| only == part);
    if wants(Part::Overhead) {
        overhead::run(shell, &gpuprof, &flags)?;
    }
    if wants(Part::Reports) {
        reports::run(shell, &gpuprof)?;
    }
    if wants(Part::Ranks) {
        ranks::run(shell, &gpuprof)?;
    }
    if wants(Part::Traces) {
        traces::run(shell, &gpuprof)?;
    }
    Ok(())
}

/// What a command took.
struct Cost {
    cpu_seconds: f64,
    wall_seconds: f64,
    peak_bytes: f64,
}

/// Runs a command from a small process, since a child's peak memory starts at its parent's.
fn measure(shell: &Shell, command: &[&dyn AsRef<OsStr>]) -> Result<Cost> {
    const MEASURE: &str = "
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss * 1024)
";
    let output = cmd!(shell, "python3 -c {MEASURE} {command...}").read()?;
    let mut figures = output.split(' ').map(str::parse::<f64>);
    let mut next = || figures.next().and_then(Result::ok).context("python3 gave no figures");
    Ok(Cost { cpu_seconds: next()?, wall_seconds: next()?, peak_bytes: next()? })
}
