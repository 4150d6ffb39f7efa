//! Runs the generator of synthetic recordings, and checks reports against what it wrote.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

/// What the generator wrote.
pub struct Generated {
    pub records: f64,
    pub bytes: f64,
    /// The late rank and its line, or null.
    late: Value,
    totals: Value,
}

/// `kind` and `size` are as `xtask/recordings` takes them.
pub fn generate(shell: &Shell, kind: &str, path: &Path, size: u64) -> Result<Generated> {
    let size = size.to_string();
    let run = cmd!(shell, "cargo run --quiet --locked --release --package xtask-recordings --");
    let summary: Value = serde_json::from_str(&run.arg(kind).arg(path).arg(size).read()?)?;
    let number = |key| summary[key].as_f64().with_context(|| format!("it gave no {key}"));
    Ok(Generated {
        records: number("records")?,
        bytes: number("bytes")?,
        late: summary["late"].clone(),
        totals: summary["totals"].clone(),
    })
}

impl Generated {
    /// The report on `path` must have the right totals, and name any late rank and its line.
    pub fn check_report(&self, shell: &Shell, gpuprof: &Path, path: &Path) -> Result<()> {
        let report = serde_json::from_str(&cmd!(shell, "{gpuprof} report {path} --json").read()?)?;
        let totals = totals_in(&report).context("the report's JSON has changed")?;
        ensure!(totals == self.totals, "{} was recorded, but {totals} reported", self.totals);
        if self.late.is_null() {
            return Ok(());
        }
        let mut findings = report["findings"].as_array().into_iter().flatten();
        let straggler = findings.find(|finding| finding["kind"] == "straggler");
        let straggler = straggler.context("the late rank is not named")?;
        let is_right = straggler["figures"]["ranks"] == json!([self.late["rank"]])
            && straggler["line"]["line"] == self.late["line"];
        ensure!(is_right, "the late one is {}, but the report has {straggler:#}", self.late);
        Ok(())
    }
}

fn totals_in(report: &Value) -> Option<Value> {
    let lines = report["lines"].as_array()?;
    let sum = |name| lines.iter().map(|line| line[name].as_f64()).sum::<Option<f64>>();
    let milliseconds = |name| Some((sum(name)? * 1e3).round() as u64);
    Some(json!({
        "launches": sum("launches")? as u64,
        "cpu_milliseconds": milliseconds("cpu_seconds")?,
        "gpu_wait_milliseconds": milliseconds("gpu_wait_seconds")?,
    }))
}
