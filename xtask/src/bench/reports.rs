//! How long `report` takes on a large recording, how large its page is, and how both grow.
//!
//! The recording has 500 s of four ranks with five workers each: a million CPU samples on 50,000
//! native stacks, and 12.5 million launches from 2,000 stacks. Times are by the wall clock.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::{Cost, MB, measure, recordings};

const SAMPLES: u64 = 1_000_000;
const GROWTH: u64 = 10;
const MAX_SECONDS: f64 = 2.0;
const MAX_PAGE_BYTES: f64 = 10e6;
/// About ten times, with room for noise.
const MAX_RATIO: f64 = 12.0;
/// The fastest counts, since whatever else runs can only slow one down.
const RUNS: usize = 5;

struct Figures {
    text: Cost,
    page: Cost,
    page_bytes: f64,
}

pub fn run(shell: &Shell, gpuprof: &Path) -> Result<()> {
    println!("| Samples | Records | File | Command | Time | CPU time | Peak memory | Page |");
    println!("|---|---|---|---|---|---|---|---|");
    let small = rows(shell, gpuprof, SAMPLES)?;
    let large = rows(shell, gpuprof, GROWTH * SAMPLES)?;
    let ratios = [
        ("the report's time", large.text.wall_seconds / small.text.wall_seconds),
        ("the report's memory", large.text.peak_bytes / small.text.peak_bytes),
        ("the page's time", large.page.wall_seconds / small.page.wall_seconds),
        ("the page's memory", large.page.peak_bytes / small.page.peak_bytes),
        ("the page's size", large.page_bytes / small.page_bytes),
    ];
    for (what, ratio) in ratios {
        println!("{GROWTH} times the samples: {ratio:.1} times {what}");
    }
    // A time says as much of the machine as of gpuprof, so only sizes and ratios can fail.
    let result = if small.text.wall_seconds < MAX_SECONDS { "met" } else { "missed" };
    println!("A report in under {MAX_SECONDS} s: {result}");
    ensure!(small.page_bytes < MAX_PAGE_BYTES, "the page is over {} MB", MAX_PAGE_BYTES / MB);
    ensure!(
        ratios.iter().all(|&(_, ratio)| ratio < MAX_RATIO),
        "a cost grows faster than the recording"
    );
    Ok(())
}

fn rows(shell: &Shell, gpuprof: &Path, samples: u64) -> Result<Figures> {
    // They are left there, to profile with.
    let folder = shell.create_dir(crate::tools::target_folder(shell).join("bench"))?;
    let recording = folder.join(format!("{samples}.gpuprof"));
    let html = recording.with_extension("html");
    let generated = recordings::generate(shell, "large", &recording, samples)?;
    generated.check_report(shell, gpuprof, &recording)?;

    let runs = if samples == SAMPLES { RUNS } else { 1 };
    let fastest = |flags: &[&dyn AsRef<std::ffi::OsStr>]| {
        let command = [&[&gpuprof as _, &"report" as _, &recording as _], flags].concat();
        let costs = (0..runs).map(|_| measure(shell, &command)).collect::<Result<Vec<_>>>()?;
        costs.into_iter().min_by(|a, b| a.wall_seconds.total_cmp(&b.wall_seconds)).context("no run")
    };
    let text = fastest(&[])?;
    let page = fastest(&[&"--html", &html])?;
    let page_bytes = html.metadata()?.len() as f64;
    let size = format!("{:.1} MB", page_bytes / MB);
    for (command, cost, size) in [("report", &text, ""), ("report --html", &page, &size)] {
        println!(
            "| {} million | {:.1} million | {:.0} MB | `{command}` | {:.2} s | {:.2} s | {:.0} MB | {size} |",
            samples / SAMPLES,
            generated.records / 1e6,
            generated.bytes / MB,
            cost.wall_seconds,
            cost.cpu_seconds,
            cost.peak_bytes / MB
        );
    }
    Ok(Figures { text, page, page_bytes })
}
