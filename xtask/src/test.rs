//! Runs the tests and the linters.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{browser, dist, ebpf, fuzz, kernel, tools};

pub fn run(shell: &Shell, is_long: bool, arguments: &[String]) -> Result<()> {
    let is_named = arguments.iter().any(|word| !word.starts_with('-'));
    if is_long && (!is_named || arguments.iter().any(|it| it.contains("packages"))) {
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
    cargo.arg("--").args(long).args(arguments).env("GPUPROF_TOOLS", tools::folder()?).run()?;
    if is_long && !is_named { fuzz::run(shell) } else { Ok(()) }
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
