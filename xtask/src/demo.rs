//! Profiles an example job and draws its flame graph.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{tools, torch};

pub fn run(shell: &Shell, is_torch: bool) -> Result<()> {
    let is_real = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    let python = match (is_torch, is_real) {
        (false, _) => own_python(shell, "sys")?,
        (true, true) => own_python(shell, "sys, torch")
            .context("python3 needs PyTorch; activate an environment that has it")?,
        (true, false) => torch::fetch(shell)?,
    };

    cmd!(shell, "cargo build --locked --release --package gpuprof").run()?;
    let target = tools::target_folder(shell);
    let gpuprof = target.join("release/gpuprof");
    let folder = shell.create_dir(target.join("demo"))?;

    // PyTorch's pool of threads spins, which on a busy host slows the job several times over.
    let mut environment = vec![format!("PATH={}", shell.var("PATH")?), "OMP_NUM_THREADS=1".into()];
    if !is_real {
        let simulator = folder.join("simulated-gpu");
        shell.remove_path(&simulator)?;
        cmd!(shell, "sh tests/simulated_gpu/build.sh {simulator}").run()?;
        environment.push(format!("LD_LIBRARY_PATH={}", simulator.display()));
        environment.push(format!("SIMULATED_GPU_DIR={}", simulator.display()));
        if is_torch {
            cmd!(shell, "sh tests/simulated_gpu/build.sh --torch {simulator}").run()?;
            environment.push("SIMULATED_DRIVER_VERSION=595.45.04".into());
        }
    }

    let job = if is_torch { "examples/train_torch.py" } else { "examples/train.py" };
    let gpu =
        if is_real { "this machine's GPU" } else { "a SIMULATED GPU, as there is no real one" };
    eprintln!("\nProfiling {job} on {gpu}.\n");
    let sudo = (!tools::is_root()).then_some("sudo");
    cmd!(shell, "env {sudo...} env {environment...} {gpuprof} record -o {folder}/out")
        .arg("--")
        .arg(python)
        .arg(job)
        .quiet()
        .run()?;
    cmd!(shell, "{gpuprof} flamegraph {folder}/out.folded").quiet().run()?;
    eprintln!("\nThe flame graph shows {gpu}.");
    Ok(())
}

/// The user's interpreter, if it can import `modules`. It is found past any wrapper script, such as
/// pyenv's, whose shells would crowd the picture.
fn own_python(shell: &Shell, modules: &str) -> Result<PathBuf> {
    let code = format!("import {modules}; print(sys.executable)");
    Ok(cmd!(shell, "python3 -c {code}").read()?.into())
}
