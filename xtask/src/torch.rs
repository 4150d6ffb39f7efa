//! Fetches PyPI's CUDA build of PyTorch, to run on the simulated GPU.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    setup::{self, PYTHON},
    tools::{self, Wheel},
};

/// torch, transformers and Lightning, with all that they import but NVIDIA's libraries, which torch
/// would prefer to the stand-ins.
const PACKAGES: &[&str] = &[
    "accelerate==1.16.0",
    "annotated-doc==0.0.7",
    "annotated-types==0.9.0",
    "anyio==4.17.0",
    "click==8.5.1",
    "filelock==4.7.0",
    "fsspec==2026.9.0",
    "h11==0.16.0",
    "hf-xet==1.8.2",
    "httpcore2==2.18.4",
    "httpx2==2.18.4",
    "huggingface-hub==2.9.0",
    "idna==3.22",
    "jinja2==3.1.6",
    "kernels==0.19.3",
    "lightning==2.6.6",
    "lightning-utilities==0.15.3",
    "markdown-it-py==4.4.0",
    "markupsafe==3.0.4",
    "mdurl==0.1.2",
    "mpmath==1.3.0",
    "networkx==3.7",
    "numpy==2.4.6",
    "packaging==26.4",
    "psutil==7.2.2",
    "pydantic==2.14.4",
    "pydantic-core==2.50.5",
    "pygments==2.21.1",
    "pyyaml==6.0.5",
    "regex==2026.12.32",
    "rich==15.0.0",
    "safetensors==0.8.0",
    "setuptools==84.2.1",
    "shellingham==1.5.4",
    "sympy==1.14.0",
    "tokenizers==0.23.3",
    "tomlkit==0.15.3",
    "torch==2.16.0",
    "torchmetrics==1.9.0",
    "tqdm==4.70.2",
    "transformers==5.27.1",
    "truststore==0.10.5",
    "typer==0.35.0",
    "typing-extensions==4.16.0",
    "typing-inspection==0.4.5",
];

/// The stand-ins are compiled against the headers in these.
const HEADERS: &[&str] = &["nvidia-cuda-crt==13.2.86", "nvidia-cuda-runtime==13.2.86"];

/// Other builds, whose libraries are only searched for hooks: the version, the Python that the
/// wheel is for, the machine, and the package that has NVTX if the wheel links it dynamically.
const OTHER_WHEELS: &[(&str, &str, &str, Option<&str>)] = &[
    ("2.0.1", "3.11", "x86_64", Some("nvidia-nvtx-cu11==11.7.91")),
    ("2.4.1", "3.12", "x86_64", Some("nvidia-nvtx-cu12==12.1.105")),
    ("2.16.0", "3.12", "aarch64", None),
];

const HOOKED: &[&str] = &["libc10.so", "libtorch_cpu.so", "libtorch_python.so"];

/// Returns the interpreter that has it.
pub fn fetch(shell: &Shell) -> Result<PathBuf> {
    setup::fetch_environments(shell, &[PYTHON])?;
    let python = tools::folder()?.join(PYTHON).join("bin/python3");
    let version = [&[PYTHON], PACKAGES, HEADERS].concat().join(" ");
    let place = tools::fetch_once(shell, "torch-cuda", &version, |place| {
        let install = ["install", "--quiet", "--no-deps", "--no-compile"];
        cmd!(shell, "{python} -m venv --without-pip {place}").run()?;
        cmd!(shell, "{python} -m pip --python {place} {install...} {PACKAGES...}").run()?;
        tools::compile_python(shell, &python, &place.join("lib"))?;
        Ok(cmd!(shell, "{python} -m pip {install...} --target {place}/cuda {HEADERS...}").run()?)
    })?;
    Ok(place.join("bin/python"))
}

/// Fills `torch-wheels/VERSION-MACHINE` for each of [`OTHER_WHEELS`]. They are 2 GB to download.
pub fn fetch_other_wheels(shell: &Shell) -> Result<()> {
    setup::fetch_environments(shell, &[PYTHON])?;
    let pip = tools::folder()?.join(PYTHON).join("bin/python3");
    tools::fetch_once(shell, "torch-wheels", &format!("{OTHER_WHEELS:?} {HOOKED:?}"), |place| {
        for &(version, python, machine, nvtx) in OTHER_WHEELS {
            let to = place.join(format!("{version}-{machine}"));
            let requirement = &format!("torch=={version}");
            Wheel { requirement, python, machine }.unpack(shell, &pip, HOOKED, &to)?;
            if let Some(requirement) = nvtx {
                let wheel = Wheel { requirement, python, machine };
                wheel.unpack(shell, &pip, &["libnvToolsExt.so.1"], &to)?;
            }
        }
        Ok(())
    })?;
    Ok(())
}
