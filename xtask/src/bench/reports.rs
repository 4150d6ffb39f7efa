//! How long `report` takes on a large recording, how large its page is, and how both grow.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{
    Cost, MB,
    large_recording::{self, Node, Programs, Truth},
    measure,
    program::Random,
};

const SAMPLES: u64 = 1_000_000;
/// Of all the threads of four ranks with five workers each.
const SAMPLES_A_STEP: u64 = 200;
const GROWTH: u64 = 10;
const MOST_SECONDS: f64 = 2.0;
const MOST_PAGE_BYTES: f64 = 10e6;
/// About ten times, with room for noise.
const MOST_RATIO: f64 = 12.0;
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
    let result = if small.text.wall_seconds < MOST_SECONDS { "met" } else { "missed" };
    println!("A report in under {MOST_SECONDS} s: {result}");
    ensure!(small.page_bytes < MOST_PAGE_BYTES, "the page is over {} MB", MOST_PAGE_BYTES / MB);
    ensure!(ratios.iter().all(|row| row.1 < MOST_RATIO), "a cost grows faster than the recording");
    Ok(())
}

fn rows(shell: &Shell, gpuprof: &Path, samples: u64) -> Result<Figures> {
    // They are left there, to profile with.
    let folder = shell.create_dir(crate::tools::target_folder(shell).join("bench"))?;
    let recording = folder.join(format!("{samples}.gpuprof"));
    let html = recording.with_extension("html");
    let steps = samples / SAMPLES_A_STEP;
    let node =
        Node { host: String::new(), ranks: 4, workers: 5, steps, first: None, is_late: false };
    let mut random = Random::new();
    let programs = Programs::new([50_000, 2000], &mut random);
    let (truth, records) = large_recording::write(&recording, &node, &programs, &mut random)?;

    let json = cmd!(shell, "{gpuprof} report {recording} --json").read()?;
    let totals =
        totals_in(&serde_json::from_str(&json)?).context("the report's JSON has changed")?;
    ensure!(totals == truth, "the recording has {truth:?}, and its report {totals:?}");

    let runs = if samples == SAMPLES { RUNS } else { 1 };
    let fastest = |flags: &[&dyn AsRef<std::ffi::OsStr>]| {
        let command = [&[&gpuprof as _, &"report" as _, &recording as _], flags].concat();
        let costs = (0..runs).map(|_| measure(shell, &command)).collect::<Result<Vec<_>>>()?;
        costs.into_iter().min_by(|a, b| a.wall_seconds.total_cmp(&b.wall_seconds)).context("no run")
    };
    let text = fastest(&[])?;
    let page = fastest(&[&"--html", &html])?;
    let file_bytes = recording.metadata()?.len();
    let page_bytes = html.metadata()?.len() as f64;
    let size = format!("{:.1} MB", page_bytes / MB);
    for (command, cost, size) in [("report", &text, ""), ("report --html", &page, &size)] {
        println!(
            "| {} million | {:.1} million | {:.0} MB | `{command}` | {:.2} s | {:.2} s | {:.0} MB | {size} |",
            samples / SAMPLES,
            records as f64 / 1e6,
            file_bytes as f64 / MB,
            cost.wall_seconds,
            cost.cpu_seconds,
            cost.peak_bytes / MB
        );
    }
    Ok(Figures { text, page, page_bytes })
}

pub fn totals_in(report: &serde_json::Value) -> Option<Truth> {
    let lines = report["lines"].as_array()?;
    let sum = |name| lines.iter().map(|line| line[name].as_f64()).sum::<Option<f64>>();
    let milliseconds = |name| Some((sum(name)? * 1e3).round() as u64);
    Some(Truth {
        launches: sum("launches")? as u64,
        cpu_milliseconds: milliseconds("cpu_seconds")?,
        gpu_wait_milliseconds: milliseconds("gpu_wait_seconds")?,
    })
}
