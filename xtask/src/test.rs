//! Runs the tests and the linters.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, tools};

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let mut cargo = cmd!(shell, "cargo test --locked --no-fail-fast");
    if !tools::is_root() {
        // Only the test programs run as root, so the build folder stays the user's.
        let path = format!("PATH={}", shell.var("PATH")?);
        let runner = format!("target.'cfg(unix)'.runner=['sudo', '-E', 'env', {path:?}]");
        cargo = cargo.args(["--config", &runner]);
    }
    Ok(cargo.arg("--").args(arguments).env("GPUPROF_TOOLS", tools::folder()?).run()?)
}

pub fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    ebpf::lint(shell)?;

    let linters = tools::fetch_once(shell, "linters", &LINTERS.join(" "), |place| {
        cmd!(shell, "python3 -m venv {place}").run()?;
        Ok(cmd!(shell, "{place}/bin/pip install --quiet {LINTERS...}").run()?)
    })?;
    cmd!(shell, "{linters}/bin/ruff check").run()?;
    cmd!(shell, "{linters}/bin/ruff format --check").run()?;
    Ok(cmd!(shell, "{linters}/bin/mypy --strict examples").run()?)
}

const LINTERS: &[&str] = &["ruff==0.14.*", "mypy==1.18.*"];
