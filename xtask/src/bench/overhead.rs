//! Fetches other profilers to compare with, and starts the benchmark in `bench/`.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{debian, setup, tools, torch};

/// The peers, and all that Scalene needs but NVML's bindings, with which it could set a GPU's modes.
const PEERS: &[&str] = &[
    // Austin 4 needs a newer glibc than Debian 12 has.
    "austin-dist==3.7.0",
    "py-spy==0.4.4",
    "scalene==2.4.0",
    "annotated-types==0.8.0",
    "cloudpickle==3.1.3",
    "jinja2==3.1.6",
    "markdown-it-py==4.4.0",
    "markupsafe==3.0.4",
    "mdurl==0.1.2",
    "numpy==2.4.6",
    "psutil==7.2.2",
    "pydantic==2.14.4",
    "pydantic-core==2.50.5",
    "pygments==2.21.1",
    "pyyaml==6.0.5",
    "rich==15.0.0",
    "typing-extensions==4.16.0",
    "typing-inspection==0.4.5",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run one short round of each measure, only to see that it works
    #[arg(long)]
    brief: bool,

    /// Run only these measures of bench/overhead/measures; a wrong name lists them
    #[arg(long, value_name = "NAME[,NAME...]")]
    only: Option<String>,

    /// Run this many rounds of each measure
    #[arg(long)]
    rounds: Option<u32>,

    /// Leave out the other profilers that no target is set against
    #[arg(long)]
    few_peers: bool,
}

impl Options {
    /// The same, for `bench/main.py`.
    pub fn flags(&self) -> Vec<String> {
        let flags = [
            self.brief.then(|| "--brief".into()),
            self.only.as_ref().map(|names| format!("--only={names}")),
            self.rounds.map(|rounds| format!("--rounds={rounds}")),
            self.few_peers.then(|| "--few-peers".into()),
        ];
        flags.into_iter().flatten().collect()
    }
}

pub fn run(shell: &Shell, gpuprof: &Path, flags: &[String]) -> Result<()> {
    setup::fetch_environments(shell, &["python3.12", "python3.15", "pytorch", "cuda-595"])?;
    torch::fetch(shell)?;
    let folder = tools::folder()?;
    let python = folder.join("python3.12/bin/python3");
    // Not a venv, since Scalene must also be importable beside PyTorch.
    tools::fetch_once(shell, "peers", &PEERS.join(" "), |place| {
        Ok(cmd!(shell, "{python} -m pip install --quiet --no-deps --target {place} {PEERS...}")
            .run()?)
    })?;
    debian::install(shell, &[("bpftrace", "bpftrace"), ("objdump", "binutils")])?;

    let sudo = (!tools::is_root()).then_some("sudo");
    let path = format!("PATH={}", shell.var("PATH")?);
    // Bytecode files would belong to root, and the user could not remove them.
    cmd!(shell, "env {sudo...} env {path} PYTHONDONTWRITEBYTECODE=1 {python} bench/main.py")
        .args(["--gpuprof".as_ref(), gpuprof, "--tools".as_ref(), &folder])
        .args(flags)
        .quiet()
        .run()?;
    Ok(())
}
