//! Fetches the kernels that the tests boot in QEMU, and what else those machines need.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    cross::{self, Machine, Profile},
    debian::{self, Suite},
    tools,
};

/// The folder that the tests know a kernel by, its suite of Debian, and its flavour there.
type Kernel = (&'static str, &'static str, &'static str);

const OLDEST_X86_64: Kernel = ("linux-5.10", "bullseye", "cloud-amd64");
const NEWER_X86_64: [Kernel; 2] =
    [("linux-6.1", "bookworm", "cloud-amd64"), ("linux-6.12", "trixie", "cloud-amd64")];
const ARM64: [Kernel; 2] =
    [("arm64-linux-5.10", "bullseye", "cloud-arm64"), ("arm64-linux-6.12", "trixie", "arm64-16k")];

/// Each is a root folder with Python. Only the later suite signs its return addresses.
const ARM64_ROOTS: [(&str, &str, &str); 2] =
    [("arm64-bookworm", "bookworm", "python3.11"), ("arm64-trixie", "trixie", "python3.13")];

/// A program, and the Debian package that has it.
const PROGRAMS: [(&str, &str); 3] =
    [("qemu-system-x86_64", "qemu-system-x86"), ("busybox", "busybox-static"), ("cpio", "cpio")];

/// Fetches the one kernel that CI boots.
pub fn fetch(shell: &Shell) -> Result<()> {
    fetch_x86_64(shell, &[OLDEST_X86_64])
}

/// Fetches the x86-64 kernels that only the long tests boot.
pub fn fetch_newer(shell: &Shell) -> Result<()> {
    fetch_x86_64(shell, &NEWER_X86_64)
}

fn fetch_x86_64(shell: &Shell, kernels: &[Kernel]) -> Result<()> {
    if !debian::is_this_system() {
        eprintln!("skipping the kernels: they are fetched with apt, from a Debian system");
        return Ok(());
    }
    debian::install(shell, &PROGRAMS)?;
    kernels.iter().try_for_each(|kernel| fetch_kernel(shell, *kernel, "amd64"))
}

/// Fetches and builds what only the long tests need, and returns the variables that tell them of it.
pub fn prepare_arm64(shell: &Shell) -> Result<[(&'static str, PathBuf); 2]> {
    fetch_arm64(shell)?;
    Ok([
        ("GPUPROF_ARM64", cross::build(shell, Machine::Arm64, Profile::Dev)?),
        ("GPUPROF_ARM64_CC", cross::tool(shell, Machine::Arm64, "gcc")?),
    ])
}

fn fetch_arm64(shell: &Shell) -> Result<()> {
    if !debian::is_this_system() {
        eprintln!("skipping the arm64 machines: they are fetched with apt, from a Debian system");
        return Ok(());
    }
    debian::install(shell, &[("qemu-system-aarch64", "qemu-system-arm"), ("cpio", "cpio")])?;
    ARM64.into_iter().try_for_each(|kernel| fetch_kernel(shell, kernel, "arm64"))?;
    for (name, suite, python) in ARM64_ROOTS {
        let program = format!("{python}-minimal");
        let library = format!("lib{python}-minimal");
        let standard = format!("lib{python}-stdlib");
        let others = ["busybox-static", "libc6", "libgcc-s1", "libexpat1", "libffi8", "zlib1g"];
        let packages = [&[&*program, &library, &standard], &others[..]].concat();
        tools::fetch_once(shell, name, &packages.join(" "), |place| {
            Suite::open(shell, suite, "arm64")?.unpack(&packages, place)
        })?;
    }
    Ok(())
}

fn fetch_kernel(shell: &Shell, (name, suite, flavour): Kernel, architecture: &str) -> Result<()> {
    tools::fetch_once(shell, name, &format!("{suite} overlay"), |place| {
        let suite = Suite::open(shell, suite, architecture)?;
        let work = shell.create_temp_dir()?;
        let dependencies = suite.dependencies(&format!("linux-image-{flavour}"))?;
        let found =
            dependencies.iter().find_map(|name| Some((name, name.strip_prefix("linux-image-")?)));
        let (package, release) = found.context("the suite has no such kernel")?;
        suite.unpack(&[package], work.path())?;
        let image = work.path().join(format!("boot/vmlinuz-{release}"));
        shell.copy_file(image, shell.create_dir(place)?.join("vmlinuz"))?;
        // It may be compressed, which busybox sees for itself.
        let root = work.path();
        let module = cmd!(shell, "find {root} -name overlay.ko*").read()?;
        Ok(shell.copy_file(module, place.join("overlay.ko"))?)
    })?;
    Ok(())
}
