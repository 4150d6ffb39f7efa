//! Writes synthetic recordings for `cargo xtask bench`, and prints what they hold as JSON.

mod job;
mod program;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use gpuprof::records::Rank;
use job::{LATE_LINE, Node, Programs, Totals};
use program::Random;
use serde_json::json;

/// Of all the threads of four ranks with five workers each.
const SAMPLES_PER_STEP: u64 = 200;
const STEPS_PER_MINUTE: u64 = 600;
const RANKS_PER_HOST: u32 = 8;
const LATE_RANK: u32 = 37;

#[derive(Parser)]
enum Command {
    /// One recording of four ranks, with this many CPU samples
    Large { path: PathBuf, samples: u64 },
    /// A recording of one minute for each of this many ranks, one of which is late
    Ranks { folder: PathBuf, count: u32 },
}

fn main() -> Result<()> {
    let (totals, late) = match Command::parse() {
        Command::Large { path, samples } => (write_large(&path, samples)?, None),
        Command::Ranks { folder, count } => {
            (write_ranks(&folder, count)?, Some(json!({"rank": LATE_RANK, "line": LATE_LINE})))
        }
    };
    let summary = json!({
        "records": totals.records,
        "bytes": totals.bytes,
        "late": late,
        "totals": {
            "launches": totals.launches,
            "cpu_milliseconds": totals.cpu_milliseconds,
            "gpu_wait_milliseconds": totals.gpu_wait_milliseconds,
        },
    });
    println!("{summary}");
    Ok(())
}

fn write_large(path: &Path, samples: u64) -> Result<Totals> {
    let steps = samples / SAMPLES_PER_STEP;
    let node =
        Node { host: String::new(), ranks: 4, workers: 5, steps, first: None, is_late: false };
    let mut random = Random::new();
    let programs = Programs::new([50_000, 2000], &mut random);
    let mut totals = Totals::default();
    job::write(path, &node, &programs, &mut random, &mut totals)?;
    Ok(totals)
}

fn write_ranks(folder: &Path, count: u32) -> Result<Totals> {
    let mut random = Random::new();
    let programs = Programs::new([5000, 400], &mut random);
    let mut totals = Totals::default();
    for number in 0..count {
        let node = Node {
            host: format!("node{}", number / RANKS_PER_HOST),
            ranks: 1,
            workers: 1,
            steps: STEPS_PER_MINUTE,
            first: Some(Rank { number, world_size: count, job: "81".into(), ..Rank::default() }),
            is_late: number == LATE_RANK,
        };
        let path = folder.join(format!("{number}.gpuprof"));
        job::write(&path, &node, &programs, &mut random, &mut totals)?;
    }
    Ok(totals)
}
