//! How fast a 1 GB trace is read, and in how much memory.
//!
//! Three inputs repeat a real trace's events with later times. `crowded` has 90-byte events 2 µs
//! apart, and no name twice. Speeds are by CPU time, against Python's `json.load` on 100 MB of the
//! same events.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{
    MB,
    large_trace::{Kernels, Pattern},
    measure,
};

const SIZE: usize = 1_000_000_000;
/// Python needs several times a file's size.
const BASELINE_SIZE: usize = 100_000_000;
const BASELINE: &str = "import json, sys; json.load(open(sys.argv[1]))";
/// One of each kind: Python functions, operators alone, and stacks as arguments.
const REAL: [&str; 3] = ["h100-qwen", "a100-graphs", "v100-resnet50-0-workers"];

pub fn run(shell: &Shell, gpuprof: &Path) -> Result<()> {
    let folder = env::var_os("GPUPROF_TRACES").unwrap_or("../shared/traces".into());
    let mut rows = Vec::new();
    for name in REAL {
        let path = Path::new(&folder).join(format!("{name}.json.gz"));
        let json = cmd!(shell, "gzip -dc {path}").read();
        let json = json.context("set GPUPROF_TRACES to the folder of real traces")?;
        rows.push(row(shell, gpuprof, name, &Pattern::of_real(&json)?)?);
    }
    rows.push(row(shell, gpuprof, "crowded", &Pattern::crowded()?)?);
    println!("| Trace | MB | Peak MB | MB/s | Speed against `json.load` | Its peak, per MB |");
    println!("|---|---|---|---|---|---|\n{}", rows.join("\n"));
    Ok(())
}

fn row(shell: &Shell, gpuprof: &Path, name: &str, pattern: &Pattern) -> Result<String> {
    eprintln!("Measuring {name}");
    let folder = shell.create_temp_dir()?;
    let trace = folder.path().join("trace.json");
    let table = folder.path().join("operations.tsv");

    pattern.write(&trace, BASELINE_SIZE)?;
    let small = trace.metadata()?.len() as f64;
    let baseline = measure(shell, &[&"python3", &"-c", &BASELINE, &trace])?;

    let written = pattern.write(&trace, SIZE)?;
    let size = trace.metadata()?.len() as f64;
    let picture = folder.path().join("trace.svg");
    let cost = measure(shell, &[&gpuprof, &"flamegraph", &trace, &"-o", &picture])?;
    ensure!(cost.peak_bytes < size, "{name} took {} bytes of memory", cost.peak_bytes);

    cmd!(shell, "{gpuprof} export {trace} --format operations -o {table}")
        .quiet()
        .ignore_stderr()
        .run()?;
    let read =
        kernels_in(&shell.read_file(table)?).context("the table of operations has changed")?;
    let is_near = (read.microseconds / written.microseconds - 1.0).abs() < 1e-6;
    ensure!(read.count == written.count && is_near, "{name} has {written:?}, not {read:?}");

    let speed = size / cost.cpu_seconds;
    Ok(format!(
        "| {name} | {:.0} | {:.0} | {:.0} | {:.1}× | {:.1} MB |",
        size / MB,
        cost.peak_bytes / MB,
        speed / MB,
        speed / (small / baseline.cpu_seconds),
        baseline.peak_bytes / small,
    ))
}

fn kernels_in(table: &str) -> Option<Kernels> {
    let mut rows = table.lines().map(|row| Vec::from_iter(row.split('\t')));
    let columns = rows.next()?;
    let [kind, count, time] = ["kind", "count", "microseconds"]
        .map(|name| columns.iter().position(|column| *column == name));
    let mut kernels = Kernels::default();
    for row in rows.filter(|row| kind.is_some_and(|kind| row[kind] == "kernel")) {
        kernels.count += row[count?].parse::<u64>().ok()?;
        kernels.microseconds += row[time?].parse::<f64>().ok()?;
    }
    Some(kernels)
}
