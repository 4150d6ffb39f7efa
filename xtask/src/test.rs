//! Runs the tests and the linters.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{browser, dist, ebpf, fuzz, kernel, tools};

/// So much of each failed test's message is repeated at the end.
const REPEATED_LINES: usize = 6;

pub fn run(shell: &Shell, is_long: bool, arguments: &[String]) -> Result<()> {
    let is_named = arguments.iter().any(|word| !word.starts_with('-'));
    if is_long && (!is_named || arguments.iter().any(|word| word.contains("packages"))) {
        dist::prepare_tests(shell)?;
    }
    let mut cargo = cmd!(shell, "cargo test --locked --no-fail-fast");
    if !tools::is_root() {
        // Only the test programs run as root, so the build folder stays the user's.
        let path = format!("PATH={}", shell.var("PATH")?);
        let runner = format!("target.'cfg(unix)'.runner=['sudo', '-E', 'env', {path:?}]");
        cargo = cargo.args(["--config", &runner]);
    }
    let picks_arm64 = |word: &String| "machines::".contains(word) || word.contains("arm64");
    if is_long && (!is_named || arguments.iter().any(picks_arm64)) {
        cargo = cargo.envs(kernel::prepare_arm64(shell)?);
    }
    let long = is_long.then_some("--include-ignored");
    let cargo = cargo.arg("--").args(long).args(arguments).env("GPUPROF_TOOLS", tools::folder()?);
    run_and_repeat_failures(cargo.into())?;
    if is_long && !is_named { fuzz::run(shell) } else { Ok(()) }
}

/// Ends with where and why each test failed, since the end is what is read of a long log.
fn run_and_repeat_failures(mut tests: Command) -> Result<()> {
    let mut tests = tests.stdout(Stdio::piped()).spawn().context("cannot run cargo")?;
    let output = tests.stdout.take().context("cargo has no output")?;
    let mut failures = String::new();
    let mut lines_to_repeat = 0usize;
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        if line.starts_with("thread '") && line.contains(" panicked at ") {
            lines_to_repeat = REPEATED_LINES;
        } else if line == "stack backtrace:" {
            lines_to_repeat = 0;
        }
        if lines_to_repeat > 0 || line.starts_with("  left: ") || line.starts_with(" right: ") {
            failures += &format!("\n{line:.250}");
        }
        lines_to_repeat = lines_to_repeat.saturating_sub(1);
    }
    ensure!(tests.wait()?.success(), "the tests failed{failures}");
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "rustfmt --check --edition 2024 fuzz/parsers.rs").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    ebpf::lint(shell)?;
    browser::lint(shell)?;
    dist::licences::check(shell)?;

    let linters = tools::venv(shell, "linters", LINTERS)?;
    cmd!(shell, "{linters}/bin/ruff check").run()?;
    cmd!(shell, "{linters}/bin/ruff format --check").run()?;
    cmd!(shell, "{linters}/bin/mypy --strict examples").run()?;
    {
        let _inside = shell.push_dir("bench");
        cmd!(shell, "{linters}/bin/mypy --strict main.py overhead jobs").run()?;
    }
    // Apart, since its jobs have the examples' tiny_cuda among them.
    let _inside = shell.push_dir("tests/gpu_check");
    Ok(cmd!(shell, "{linters}/bin/mypy --strict main.py gpu_check jobs").run()?)
}

const LINTERS: &[&str] = &["ruff==0.14.*", "mypy==1.18.*"];
