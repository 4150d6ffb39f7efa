//! How long `report` takes on the recordings of very many ranks, and how that grows with their number.

use std::{ffi::OsStr, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{
    Cost, MB,
    large_recording::{self, LATE_LINE, Node, Programs, Truth},
    measure,
    program::Random,
    reports::totals_in,
};
use crate::recording::Rank;

const COUNTS: [u32; 3] = [64, 256, 1024];
const RANKS_A_HOST: u32 = 8;
const STEPS_A_MINUTE: u64 = 600;
const LATE_RANK: u32 = 37;
const MOST_SECONDS: f64 = 30.0;
const MOST_BYTES: f64 = 2e9;
/// Of the CPU time for one rank, in the largest job and in the smallest.
const MOST_RATIO: f64 = 1.5;

pub fn run(shell: &Shell, gpuprof: &Path) -> Result<()> {
    println!("| Ranks | Records | Files | Command | Time | CPU time | Peak memory |");
    println!("|---|---|---|---|---|---|---|");
    let costs = COUNTS.map(|count| rows(shell, gpuprof, count));
    let [small, middle, large] = costs;
    let (small, _, large) = (small?, middle?, large?);
    let ratio = large.cpu_seconds / small.cpu_seconds * f64::from(COUNTS[0]) / f64::from(COUNTS[2]);
    println!(
        "Each of {} ranks takes {ratio:.2} times the CPU time that each of {} does",
        COUNTS[2], COUNTS[0]
    );
    // A time says as much of the machine as of gpuprof, so only sizes and ratios can fail.
    let result = if large.wall_seconds < MOST_SECONDS { "met" } else { "missed" };
    println!("A report in under {MOST_SECONDS} s: {result}");
    ensure!(large.peak_bytes < MOST_BYTES, "the report takes over {} MB", MOST_BYTES / MB);
    ensure!(ratio < MOST_RATIO, "the cost grows faster than the number of ranks");
    Ok(())
}

/// Returns the cost of the report as text.
fn rows(shell: &Shell, gpuprof: &Path, count: u32) -> Result<Cost> {
    // They are left there, to profile with.
    let folder = shell
        .create_dir(crate::tools::target_folder(shell).join(format!("bench/{count}-ranks")))?;
    let mut random = Random::new();
    let programs = Programs::new([5000, 400], &mut random);
    let mut truth = Truth::default();
    let mut records = 0;
    let mut bytes = 0;
    for number in 0..count {
        let node = Node {
            host: format!("node{}", number / RANKS_A_HOST),
            ranks: 1,
            workers: 1,
            steps: STEPS_A_MINUTE,
            first: Some(Rank { number, world_size: count, job: "81".into(), ..Rank::default() }),
            is_late: number == LATE_RANK,
        };
        let path = folder.join(format!("{number}.gpuprof"));
        let (own, own_records) = large_recording::write(&path, &node, &programs, &mut random)?;
        truth.launches += own.launches;
        truth.cpu_milliseconds += own.cpu_milliseconds;
        truth.gpu_wait_milliseconds += own.gpu_wait_milliseconds;
        (records, bytes) = (records + own_records, bytes + path.metadata()?.len());
    }
    check(
        &serde_json::from_str(&cmd!(shell, "{gpuprof} report {folder} --json").read()?)?,
        &truth,
    )?;

    let page = folder.with_extension("html");
    let row = |name: &str, flags: &[&dyn AsRef<OsStr>]| {
        let cost =
            measure(shell, &[&[&gpuprof as _, &"report" as _, &folder as _], flags].concat())?;
        println!(
            "| {count} | {:.1} million | {:.0} MB | `{name}` | {:.1} s | {:.1} s | {:.0} MB |",
            records as f64 / 1e6,
            bytes as f64 / MB,
            cost.wall_seconds,
            cost.cpu_seconds,
            cost.peak_bytes / MB
        );
        anyhow::Ok(cost)
    };
    let cost = row("report", &[])?;
    row("report --html", &[&"--html", &page]).map(|_| cost)
}

fn check(report: &Value, truth: &Truth) -> Result<()> {
    let totals = totals_in(report).context("the report's JSON has changed")?;
    ensure!(totals == *truth, "the recordings have {truth:?}, and their report {totals:?}");
    let mut findings = report["findings"].as_array().into_iter().flatten();
    let straggler =
        findings.find(|finding| finding["kind"] == "straggler").context("the late rank is not named")?;
    let is_right = straggler["figures"]["ranks"] == Value::from_iter([LATE_RANK])
        && straggler["line"]["line"] == LATE_LINE;
    ensure!(
        is_right,
        "rank {LATE_RANK} is late at line {LATE_LINE}, but the report has {straggler:#}"
    );
    Ok(())
}
