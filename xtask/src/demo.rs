//! Profiles the example job and draws its flame graph.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

pub fn run(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo build --locked --release --package gpuprof").run()?;
    let target = tools::target_folder(shell);
    let gpuprof = target.join("release/gpuprof");
    let folder = shell.create_dir(target.join("demo"))?;

    let mut environment = vec![format!("PATH={}", shell.var("PATH")?)];
    let real = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    let gpu = if real { "this machine's GPU" } else { "a SIMULATED GPU, as there is no real one" };
    if !real {
        let simulator = folder.join("simulated-gpu");
        shell.remove_path(&simulator)?;
        cmd!(shell, "sh tests/simulated_gpu/build.sh {simulator}").run()?;
        environment.push(format!("LD_LIBRARY_PATH={}", simulator.display()));
        environment.push(format!("SIMULATED_GPU_DIR={}", simulator.display()));
    }

    eprintln!("\nProfiling examples/train.py on {gpu}.\n");
    // Past any wrapper script, such as pyenv's, whose shells would crowd the picture.
    let python = cmd!(shell, "python3 -c 'import sys; print(sys.executable)'").read()?;
    let sudo = (!tools::is_root()).then_some("sudo");
    cmd!(shell, "env {sudo...} env {environment...} {gpuprof} record -o {folder}/out")
        .args(["--", &python, "examples/train.py"])
        .quiet()
        .run()?;
    cmd!(shell, "{gpuprof} flamegraph {folder}/out.folded").quiet().run()?;
    eprintln!("\nThe flame graph shows {gpu}.");
    Ok(())
}
