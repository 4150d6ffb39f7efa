//! Packs the check for real hardware into a folder that needs no Rust, and runs it.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

const SOURCE: &str = "tests/gpu_check";
/// All of it but its own tests and their stand-ins.
const PARTS: &[&str] = &["run", "main.py", "gpu_check", "jobs"];
/// Small enough to send to any machine.
const MAX_BYTES: u64 = 60_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only fill target/gpu-check, to be copied to a machine with a GPU
    #[arg(long, conflicts_with_all = ["python", "out", "only"])]
    pack: bool,

    /// Pack this binary instead of building one
    #[arg(long, value_name = "FILE")]
    gpuprof: Option<PathBuf>,

    /// An interpreter that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,

    /// The folder for the results [default: $OUT, or else target/gpu-check-results]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,

    /// Run only these groups of checks
    #[arg(long, value_name = "GROUP", num_args = 1..)]
    only: Vec<String>,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let Arguments { pack: only_pack, gpuprof, python, out, only } = arguments;
    let target = tools::target_folder(shell);
    let gpuprof = match gpuprof {
        Some(given) => path::absolute(given)?,
        None => {
            cmd!(shell, "cargo build --locked --release --package gpuprof").run()?;
            target.join("release/gpuprof")
        }
    };
    let folder = target.join("gpu-check");
    let bytes = pack(shell, &gpuprof, &folder)?;
    eprintln!("Packed {:.1} MB into {}.", bytes as f64 / 1e6, folder.display());
    if *only_pack {
        eprintln!("Copy that folder to a machine with a GPU and PyTorch, and start `run` in it.");
        return Ok(());
    }

    let given =
        out.clone().or(shell.var_os("OUT").filter(|folder| !folder.is_empty()).map(PathBuf::from));
    let out = given.unwrap_or(target.join("gpu-check-results"));
    let flag = (!only.is_empty()).then_some("--only");
    // The paths in the arguments start from where the user is.
    let _back = shell.push_dir(std::env::current_dir()?);
    let check = cmd!(shell, "{folder}/run --python {python} --out {out} {flag...} {only...}");
    check.quiet().run().context("the check did not pass")
}

/// Returns the folder's size.
fn pack(shell: &Shell, gpuprof: &Path, folder: &Path) -> Result<u64> {
    // Beside it first, since the binary may be the one that is in the folder now.
    let draft = folder.with_extension("new");
    shell.remove_path(&draft)?;
    let mut bytes = copy(gpuprof, &shell.create_dir(&draft)?.join("gpuprof"))?;
    for part in PARTS {
        bytes += copy(&shell.current_dir().join(SOURCE).join(part), &draft.join(part))?;
    }
    if bytes >= MAX_BYTES {
        shell.remove_path(&draft)?;
    }
    ensure!(
        bytes < MAX_BYTES,
        "the check would take {bytes} bytes, and must stay under {MAX_BYTES}; strip {}",
        gpuprof.display()
    );
    shell.remove_path(folder)?;
    fs::rename(draft, folder)?;
    Ok(bytes)
}

/// Follows links, leaves caches out, and returns the number of bytes.
fn copy(from: &Path, to: &Path) -> Result<u64> {
    if !from.is_dir() {
        return fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()));
    }
    fs::create_dir(to)?;
    let mut bytes = 0;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name != "__pycache__" {
            bytes += copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(bytes)
}
