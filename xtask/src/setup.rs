//! Fetches what the optional tests need.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    browser, debian, kernel, readers,
    tools::{self, WheelFile},
    torch,
};

/// The folder that the tests know each environment by, and its conda-forge packages.
const ENVIRONMENTS: &[(&str, &[&str])] = &[
    ("python3.6", &["python=3.6"]),
    ("python3.7", &["python=3.7"]),
    ("python3.8", &["python=3.8"]),
    ("python3.9", &["python=3.9"]),
    ("python3.10", &["python=3.10"]),
    ("python3.11", &["python=3.11"]),
    ("python3.12", &["python=3.12"]),
    ("python3.13", &["python=3.13"]),
    ("python3.13t", &["python-freethreading=3.13"]),
    ("python3.14", &["python=3.14.*=*_cp314"]),
    ("python3.14t", &["python=3.14.*=*_cp314t"]),
    ("python3.15", &["python=3.15.*=*_cp315"]),
    ("pytorch", &["python=3.12", "pytorch-cpu", "numpy", "greenlet"]),
    ("cuda-595", &["--no-deps", "cuda-compat-impl=595.45.04"]),
    ("cuda-575", &["--no-deps", "cuda-compat-impl=575.57.08"]),
];

/// The interpreter, from [`ENVIRONMENTS`], whose pip fetches the rest and which runs the clients.
pub const PYTHON: &str = "python3.12";

/// Real users of libcuda that run on the simulated one, with all that they depend on.
const CLIENTS: &[&str] = &[
    "cuda-bindings==12.9.11",
    "cuda-core==1.3.1",
    "cuda-pathfinder==1.10.2",
    "llvmlite==0.50.0",
    "numba==0.68.1",
    "numba-cuda==0.30.4",
    "numpy==2.4.6",
    "nvidia-cuda-nvcc-cu12==12.9.86",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-nvjitlink-cu12==12.9.86",
    "packaging==26.4",
    "tinygrad==0.14.0",
    "triton==3.9.0",
];

/// Large parts of the clients that no workload loads.
const UNUSED: &[&str] = &[
    "nvidia/cuda_nvrtc/lib/libnvrtc.alt.so.12",
    "triton/backends/amd/lib",
    "triton/backends/nvidia/lib/cupti",
    "triton/backends/nvidia/lib/cupti-blackwell",
];

const PYINSTALLER: &str = "pyinstaller==6.22.3";

const HEADERS: &[WheelFile] = &[
    WheelFile { requirement: "nvidia-cuda-runtime==13.2.86", name: "cuda.h" },
    WheelFile { requirement: "nvidia-nvml-dev==13.5.79", name: "nvml.h" },
];

/// CUPTI's headers and library for each major version of CUDA, as a job's site-packages has them.
const CUPTI: &[(&str, &str)] = &[
    ("cupti-11", "nvidia-cuda-cupti-cu11==11.8.87"),
    ("cupti-12", "nvidia-cuda-cupti-cu12==12.9.79"),
    ("cupti-13", "nvidia-cuda-cupti==13.5.76"),
];

/// What Debian's slurm-wlm installs, with the libraries that a plain system lacks. They are only
/// unpacked, since installing them would start their daemons.
const SLURM: &[&str] =
    &["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "libhwloc15", "libnuma1"];

/// Each with its Debian package.
const PROGRAMS: &[(&str, &str)] =
    &[("tmux", "tmux"), ("sudo", "sudo"), ("setcap", "libcap2-bin"), ("ip", "iproute2")];

pub fn run(shell: &Shell) -> Result<()> {
    for (name, packages) in ENVIRONMENTS {
        tools::conda(shell, name, packages)?;
    }
    let python = tools::folder()?.join(PYTHON).join("bin/python3");
    fetch_clients(shell, &python)?;
    // It needs an interpreter that has a libpython, as the system's may not.
    tools::fetch_once(shell, "pyinstaller", PYINSTALLER, |place| {
        cmd!(shell, "{python} -m venv --without-pip {place}").run()?;
        Ok(cmd!(shell, "{python} -m pip --python {place} install --quiet {PYINSTALLER}").run()?)
    })?;
    tools::from_wheels(shell, &python, "headers", HEADERS)?;
    torch::fetch(shell)?;
    for (name, requirement) in CUPTI {
        tools::fetch_once(shell, name, requirement, |place| {
            Ok(cmd!(
                shell,
                "{python} -m pip install --quiet --no-deps --target {place} {requirement}"
            )
            .run()?)
        })?;
    }
    kernel::fetch(shell)?;
    fetch_slurm(shell)?;
    browser::fetch(shell)?;
    readers::fetch(shell)?;
    debian::install(shell, PROGRAMS)?;
    eprintln!("the test tools are in {}", tools::folder()?.display());
    Ok(())
}

/// Fetches only these of [`ENVIRONMENTS`].
pub fn fetch_environments(shell: &Shell, names: &[&str]) -> Result<()> {
    for (name, packages) in ENVIRONMENTS.iter().filter(|(name, _)| names.contains(name)) {
        tools::conda(shell, name, packages)?;
    }
    Ok(())
}

fn fetch_slurm(shell: &Shell) -> Result<()> {
    if !debian::is_this_system() {
        eprintln!("skipping Slurm: it is fetched with apt, from a Debian system");
        return Ok(());
    }
    let unpack =
        |place: &Path| debian::Suite::open(shell, "bookworm", "amd64")?.unpack(SLURM, place);
    tools::fetch_once(shell, "slurm", &SLURM.join(" "), unpack).map(drop)
}

fn fetch_clients(shell: &Shell, python: &Path) -> Result<()> {
    let version = format!("{PYTHON} {}", CLIENTS.join(" "));
    tools::fetch_once(shell, "clients", &version, |place| {
        cmd!(shell, "{python} -m venv --without-pip {place}").run()?;
        cmd!(
            shell,
            "{python} -m pip --python {place} install --quiet --no-deps --no-compile {CLIENTS...}"
        )
        .run()?;
        let packages = place.join("lib").join(PYTHON).join("site-packages");
        UNUSED.iter().try_for_each(|path| shell.remove_path(packages.join(path)))?;
        tools::compile_python(shell, python, &packages)
    })?;
    Ok(())
}
