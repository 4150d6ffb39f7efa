//! Runs the tests and the linters.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{browser, dist, ebpf, fuzz, kernel, tools, torch};

/// So much of each failed test's message is repeated at the end.
const REPEATED_LINES: usize = 6;
/// They are a second build of the library, and optimising that takes longer than it saves.
const UNIT_TESTS: &[&str] = &["--lib", "--config=profile.dev.package.gpuprof.opt-level=0"];
const SLOWEST_TESTS: usize = 10;
/// More than there are end-to-end tests, so that their own scheduler can choose among them all.
const E2E_THREADS: &str = "2000";

pub fn run(shell: &Shell, is_long: bool, arguments: &[String]) -> Result<()> {
    let names = Vec::from_iter(arguments.iter().filter(|word| !word.starts_with('-')));
    // A name may select the long tests of a module by a part of its path, or by a key word.
    let wants_long = |module: &str, word: &str| {
        let selects = |name: &&String| module.contains(name.as_str()) || name.contains(word);
        is_long && (names.is_empty() || names.iter().any(selects))
    };
    if wants_long("packages::", "packages") {
        dist::prepare_tests(shell)?;
    }
    if wants_long("machines::x86_64::each_kernel::rest", "each_kernel") {
        kernel::fetch_newer(shell)?;
    }
    if wants_long("probes::", "torch_wheels") {
        torch::fetch_other_wheels(shell)?;
    }
    let mut variables = vec![("GPUPROF_TOOLS", tools::folder()?)];
    if wants_long("machines::arm64::", "arm64") {
        variables.extend(kernel::prepare_arm64(shell)?);
    }

    let mut cargo = vec!["test".to_owned(), "--locked".into(), "--no-fail-fast".into()];
    if !tools::is_root() {
        // Only the test programs run as root, so the build folder stays the user's.
        let path = format!("PATH={}", shell.var("PATH")?);
        let runner = format!("--config=target.'cfg(unix)'.runner=['sudo', '-E', 'env', {path:?}]");
        cargo.push(runner);
    }
    let long = is_long.then_some("--include-ignored");
    let tests = |kind: &[&str]| {
        let cargo = &cargo;
        cmd!(shell, "cargo {cargo...} {kind...} -- {long...} {arguments...}")
            .envs(variables.clone())
    };
    let times = tools::target_folder(shell).join("tmp/e2e-times.tsv");
    let e2e = tests(&["--test=*"]).env("RUST_TEST_THREADS", E2E_THREADS);
    shell.remove_path(&times)?;
    let mut failures = Vec::new();
    for command in [tests(UNIT_TESTS), tests(&["--doc"]), e2e] {
        failures.extend(run_and_collect_failures(command.into())?);
    }
    if let Ok(table) = shell.read_file(&times) {
        print_slowest(&table);
        eprintln!("every test's time is in {}", times.display());
    }
    // They come last, since the end is what is read of a long log.
    ensure!(failures.is_empty(), "the tests failed{}", failures.concat());
    if is_long && names.is_empty() { fuzz::run(shell) } else { Ok(()) }
}

fn print_slowest(table: &str) {
    let seconds = |row: &&str| row.split('\t').next()?.parse::<f64>().ok();
    let mut rows = Vec::from_iter(table.lines());
    rows.sort_by(|left, right| {
        seconds(right).unwrap_or(0.0).total_cmp(&seconds(left).unwrap_or(0.0))
    });
    eprintln!("the slowest end-to-end tests, in seconds:");
    rows.iter().take(SLOWEST_TESTS).for_each(|row| eprintln!("  {row}"));
}

/// If any test fails, returns where and why each did.
fn run_and_collect_failures(mut tests: Command) -> Result<Option<String>> {
    let mut tests = tests.stdout(Stdio::piped()).spawn().context("cannot run cargo")?;
    let output = tests.stdout.take().context("cargo has no output")?;
    let mut failures = String::new();
    let mut lines_to_repeat = 0usize;
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        // libtest counts a test's wait for its turn as running.
        if line.ends_with("has been running for over 60 seconds") {
            continue;
        }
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
    Ok((!tests.wait()?.success()).then_some(failures))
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
