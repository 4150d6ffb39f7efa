//! Makes the packages.
//!
//! The .deb names no maintainer's address and has no changelog, which lintian counts as errors.

mod deb;
mod elf;
pub mod licences;
mod notices;
mod wheel;

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{
    cross::{self, Machine, Profile},
    debian, tools,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "A profiler for running Python programs on NVIDIA GPUs";
/// As in LICENSE-MIT.
const AUTHORS: &str = "The gpuprof developers";
const BINARY: &str = "bin/gpuprof";
const MAN_PAGE: &str = "share/man/man1/gpuprof.1";
const ZSH_COMPLETIONS: &str = "share/zsh/site-functions/_gpuprof";
const DOCS: &str = "share/doc/gpuprof";
const LICENCES: &str = "share/doc/gpuprof/licences";
/// The files that gpuprof prints, and the arguments for each.
const PRINTED: [(&str, &[&str]); 4] = [
    (MAN_PAGE, &["man"]),
    ("share/bash-completion/completions/gpuprof", &["completions", "bash"]),
    ("share/fish/vendor_completions.d/gpuprof.fish", &["completions", "fish"]),
    (ZSH_COMPLETIONS, &["completions", "zsh"]),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only for this machine
    machine: Option<Machine>,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    match arguments.machine {
        Some(machine) => make(shell, &[machine]),
        None => make(shell, Machine::value_variants()),
    }
}

/// Here rather than in the tests, which run as root and would leave root's files behind.
pub fn prepare_tests(shell: &Shell) -> Result<()> {
    tools::venv(shell, "wheel-checkers", &["auditwheel==6.*", "twine==6.*"])?;
    debian::install(shell, &[("man", "man-db"), ("zsh", "zsh"), ("fish", "fish")])?;
    make(shell, Machine::value_variants())
}

/// The machine whose binary can be run here.
fn this_machine() -> Result<Machine> {
    Machine::from_str(ARCH, false).ok().context("packages are made on x86-64 or arm64")
}

/// Replaces the contents of `target/dist`.
fn make(shell: &Shell, machines: &[Machine]) -> Result<()> {
    let crates = licences::check(shell)?;
    // Every file gets this time, so that one commit always gives the same packages.
    let time = match shell.var("SOURCE_DATE_EPOCH") {
        Ok(time) => time,
        Err(_) => cmd!(shell, "git log -1 --format=%ct")
            .read()
            .context("outside a git checkout, set SOURCE_DATE_EPOCH")?,
    };
    let _time = shell.push_env("SOURCE_DATE_EPOCH", &time);

    let work = shell.create_temp_dir()?;
    let prefix = work.path().join("prefix");
    let out = shell.create_dir(work.path().join("out"))?;
    let native = cross::build(shell, this_machine()?, Profile::Release)?;
    write_manual(shell, &native, &prefix)?;
    notices::write(shell, &crates, &prefix.join(LICENCES))?;
    for &machine in machines {
        let binary = cross::build(shell, machine, Profile::Release)?;
        elf::check(shell, machine, &binary)?;
        cmd!(shell, "install -D {binary} {prefix}/{BINARY}").quiet().run()?;
        wheel::make(shell, machine, &prefix, &licences::expression(&crates), &out)?;
        deb::make(shell, machine, &prefix, &out)?;
        tarball(shell, machine, &prefix, &time, &out)?;
    }

    let names = files_in(shell, &out)?;
    let sums = {
        let _inside = shell.push_dir(&out);
        cmd!(shell, "sha256sum").args(&names).read()?
    };
    shell.write_file(out.join("SHA256SUMS"), sums + "\n")?;
    let folder = tools::target_folder(shell).join("dist");
    shell.remove_path(&folder)?;
    copy(shell, &out, &folder)?;
    names.iter().for_each(|name| println!("{}", folder.join(name).display()));
    Ok(())
}

fn write_manual(shell: &Shell, gpuprof: &Path, prefix: &Path) -> Result<()> {
    for (path, arguments) in PRINTED {
        let text = cmd!(shell, "{gpuprof} {arguments...}").read()?;
        shell.write_file(prefix.join(path), text + "\n")?;
    }
    copy(shell, Path::new("docs"), &prefix.join(DOCS).join("docs"))?;
    Ok(shell.copy_file("README.md", prefix.join(DOCS))?)
}

/// One folder, laid out as `/usr/local` is.
fn tarball(shell: &Shell, machine: Machine, prefix: &Path, time: &str, out: &Path) -> Result<()> {
    let name = format!("gpuprof-{VERSION}-{}-linux", machine.name());
    let work = shell.create_temp_dir()?;
    copy(shell, prefix, &work.path().join(&name))?;
    let _inside = shell.push_dir(work.path());
    let same_anywhere = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner"];
    Ok(cmd!(shell, "tar -czf {out}/{name}.tar.gz {same_anywhere...} --mtime=@{time} {name}")
        .quiet()
        .run()?)
}

/// Copies a folder's contents, with modes that do not depend on the umask.
fn copy(shell: &Shell, from: &Path, to: &Path) -> Result<()> {
    shell.create_dir(to)?;
    cmd!(shell, "cp -R {from}/. {to}").quiet().run()?;
    set_modes(shell, to)
}

fn set_modes(shell: &Shell, folder: &Path) -> Result<()> {
    Ok(cmd!(shell, "chmod -R u=rwX,go=rX {folder}").quiet().run()?)
}

/// The files at any depth, relative to `folder` and in order.
fn files_in(shell: &Shell, folder: &Path) -> Result<Vec<PathBuf>> {
    let found = cmd!(shell, "find {folder} -type f -printf '%P\\n'").read()?;
    let mut files = Vec::from_iter(found.lines().map(PathBuf::from));
    files.sort();
    Ok(files)
}
