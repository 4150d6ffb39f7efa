//! How long `report` takes on the recordings of very many ranks, and how that grows with their number.
//!
//! Each rank has one minute: 41,000 records, with 6,300 launches a second.

use std::{ffi::OsStr, path::Path};

use anyhow::{Result, ensure};
use xshell::Shell;

use super::{Cost, MB, measure, recordings};

const COUNTS: [u32; 3] = [64, 256, 1024];
const MAX_SECONDS: f64 = 30.0;
const MAX_BYTES: f64 = 2e9;
/// Of the CPU time for one rank, in the largest job and in the smallest.
const MAX_RATIO: f64 = 1.5;

pub fn run(shell: &Shell, gpuprof: &Path) -> Result<()> {
    println!("| Ranks | Records | Files | Command | Time | CPU time | Peak memory |");
    println!("|---|---|---|---|---|---|---|");
    let costs = COUNTS.iter().map(|&count| rows(shell, gpuprof, count));
    let costs = costs.collect::<Result<Vec<_>>>()?;
    let small = &costs[0];
    let large = &costs[2];
    let ratio = large.cpu_seconds / small.cpu_seconds * f64::from(COUNTS[0]) / f64::from(COUNTS[2]);
    println!(
        "Each of {} ranks takes {ratio:.2} times the CPU time that each of {} does",
        COUNTS[2], COUNTS[0]
    );
    // A time says as much of the machine as of gpuprof, so only sizes and ratios can fail.
    let result = if large.wall_seconds < MAX_SECONDS { "met" } else { "missed" };
    println!("A report in under {MAX_SECONDS} s: {result}");
    ensure!(large.peak_bytes < MAX_BYTES, "the report takes over {} MB", MAX_BYTES / MB);
    ensure!(ratio < MAX_RATIO, "the cost grows faster than the number of ranks");
    Ok(())
}

/// Returns the cost of the report as text.
fn rows(shell: &Shell, gpuprof: &Path, count: u32) -> Result<Cost> {
    // They are left there, to profile with.
    let folder = shell
        .create_dir(crate::tools::target_folder(shell).join(format!("bench/{count}-ranks")))?;
    let generated = recordings::generate(shell, "ranks", &folder, count.into())?;
    generated.check_report(shell, gpuprof, &folder)?;

    let page = folder.with_extension("html");
    let row = |name: &str, flags: &[&dyn AsRef<OsStr>]| {
        let cost =
            measure(shell, &[&[&gpuprof as _, &"report" as _, &folder as _], flags].concat())?;
        println!(
            "| {count} | {:.1} million | {:.0} MB | `{name}` | {:.1} s | {:.1} s | {:.0} MB |",
            generated.records / 1e6,
            generated.bytes / MB,
            cost.wall_seconds,
            cost.cpu_seconds,
            cost.peak_bytes / MB
        );
        anyhow::Ok(cost)
    };
    let cost = row("report", &[])?;
    row("report --html", &[&"--html", &page]).map(|_| cost)
}
