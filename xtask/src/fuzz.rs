//! Fuzzes the parsers, each for a bounded time.
//!
//! `fuzz/corpus` keeps the inputs that a run has found. The ordinary tests replay the seeds, which
//! include each input that has exposed a bug.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

const CARGO_FUZZ: &str = "0.13.2";
/// Holds a folder of inputs for each parser, under its name.
const SEEDS: &str = "tests/fixtures/fuzz";
/// Slow inputs are only reported. The timeout is by the wall clock, so it is set far above them.
const LIMITS: [&str; 4] = ["-max_total_time=30", "-max_len=8192", "-timeout=30", "-verbosity=0"];

pub fn run(shell: &Shell) -> Result<()> {
    let tool = tools::fetch_once(shell, "cargo-fuzz", CARGO_FUZZ, |place| {
        let flags = ["--quiet", "--locked", "--debug", "--version", CARGO_FUZZ];
        Ok(cmd!(shell, "cargo install {flags...} --root {place} cargo-fuzz").run()?)
    })?;
    // So that it fuzzes the versions that are shipped.
    shell.copy_file("Cargo.lock", "fuzz/Cargo.lock")?;
    // With no sanitizer, stable Rust will do.
    let target = tools::target_folder(shell).join("fuzz");
    let build = ["--dev", "--sanitizer=none", "--target-dir"];

    let mut broken = Vec::new();
    for seeds in shell.read_dir(SEEDS)? {
        let name = seeds.file_name().unwrap_or_default();
        let corpus = shell.create_dir(Path::new("fuzz/corpus").join(name))?;
        let fuzzer = cmd!(
            shell,
            "{tool}/bin/cargo-fuzz run {build...} {target} parsers {corpus} {seeds} -- {LIMITS...}"
        );
        if fuzzer.env("GPUPROF_PARSER", name).run().is_err() {
            broken.push(name.display().to_string());
        }
    }
    ensure!(
        broken.is_empty(),
        "fuzzing failed for {}; fix the bug, and move its input from fuzz/artifacts to {SEEDS}",
        broken.join(", ")
    );
    Ok(())
}
