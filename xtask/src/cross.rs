//! Builds gpuprof for either machine, against a glibc old enough for any distribution.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{ebpf, tools};

/// The newest glibc that the binaries may ask for.
pub const GLIBC: &str = "2.28";
const GCC: &str = "14.3.0";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Machine {
    #[value(name = "x86-64", aliases = ["x86_64", "amd64"])]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Machine {
    /// As `uname -m` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Dev,
    Release,
}

#[derive(clap::Args)]
pub struct Arguments {
    machine: Machine,

    /// Build in the release profile
    #[arg(long)]
    release: bool,

    /// Only run clippy
    #[arg(long)]
    check: bool,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let profile = if arguments.release { Profile::Release } else { Profile::Dev };
    if arguments.check {
        let clippy = cargo(shell, arguments.machine, profile, "clippy")?;
        return Ok(clippy.args(["--", "-D", "warnings"]).run()?);
    }
    println!("{}", build(shell, arguments.machine, profile)?.display());
    Ok(())
}

/// Returns the binary's path.
pub fn build(shell: &Shell, machine: Machine, profile: Profile) -> Result<PathBuf> {
    cargo(shell, machine, profile, "build")?.run()?;
    let folder = if profile == Profile::Release { "release" } else { "debug" };
    Ok(tools::target_folder(shell).join(machine.triple()).join(folder).join("gpuprof"))
}

/// The path of `gcc`, `ar`, `strip` or the like for that machine and the old glibc.
pub fn tool(shell: &Shell, machine: Machine, name: &str) -> Result<PathBuf> {
    let platform = if machine == Machine::X86_64 { "linux-64" } else { "linux-aarch64" };
    let packages = [&*format!("gcc_impl_{platform}={GCC}"), &format!("sysroot_{platform}={GLIBC}")];
    let folder = tools::conda(shell, &format!("gcc-{}", machine.name()), &packages)?;
    let target = format!("{}-conda-linux-gnu", machine.name());
    // These would make every binary look for libraries in this folder first.
    shell.remove_path(folder.join(format!("lib/gcc/{target}/{GCC}/specs")))?;
    Ok(folder.join(format!("bin/{target}-{name}")))
}

/// `cargo VERB` on the gpuprof crate.
pub fn cargo<'a>(
    shell: &'a Shell,
    machine: Machine,
    profile: Profile,
    verb: &str,
) -> Result<Cmd<'a>> {
    let triple = machine.triple();
    // First, so that the registry's folder is there to be remap_flag.
    cmd!(shell, "cargo fetch --quiet --locked").quiet().run()?;
    let gcc = tool(shell, machine, "gcc")?;
    // As flags, since Cargo would use a configured linker for build scripts too.
    let mut flags = vec![format!("-Clinker={}", gcc.display())];
    if let Some(sysroot) = standard_library(shell, &triple)? {
        flags.push(format!("--sysroot={}", sysroot.display()));
    }
    flags.push(remap_flag(&tools::target_folder(shell), "target"));
    // Where it is installed, rustc names it in the code that it takes from there.
    let source =
        PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?).join("lib/rustlib/src");
    flags.extend(source.exists().then(|| remap_flag(&source, "rust")));
    flags.extend(remap_crates_flags(shell)?);

    let release = (profile == Profile::Release).then_some("--release");
    let suffix = triple.replace('-', "_");
    Ok(cmd!(shell, "cargo {verb} --locked --package gpuprof --target {triple} {release...}")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env(format!("CC_{suffix}"), gcc)
        .env(format!("AR_{suffix}"), tool(shell, machine, "ar")?))
}

fn remap_flag(folder: &Path, name: &str) -> String {
    format!("--remap-path-prefix={}={name}", folder.display())
}

fn remap_crates_flags(shell: &Shell) -> Result<Vec<String>> {
    let registries = shell.read_dir(tools::cargo_home()?.join("registry/src"))?;
    Ok(registries.iter().map(|registry| remap_flag(registry, "crates")).collect())
}

/// A sysroot with `std` built from source, unless the compiler has its own.
///
/// `-Zbuild-std` alone would not do: the build script of gpuprof-cupti needs `core` too.
fn standard_library(shell: &Shell, triple: &str) -> Result<Option<PathBuf>> {
    let libraries = format!("lib/rustlib/{triple}/lib");
    let own = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
    if own.join(&libraries).exists() {
        return Ok(None);
    }
    let version = cmd!(shell, "rustc --version").read()?;
    let sysroot = tools::fetch_once(shell, &format!("std-{triple}"), &version, |place| {
        let source = ebpf::fetch_library(shell, &own)?;
        let work = shell.create_temp_dir()?;
        let _inside = shell.push_dir(work.path());
        shell.write_file("Cargo.toml", "[package]\nname = 'empty'\nedition = '2024'\n")?;
        shell.write_file("src/lib.rs", "")?;
        let mut flags = vec!["-Cembed-bitcode=yes".into(), remap_flag(&source, "rust")];
        flags.extend(remap_crates_flags(shell)?);
        cmd!(shell, "cargo build --release --target {triple} --target-dir built -Zbuild-std")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
            .run()?;
        let to = shell.create_dir(place.join(&libraries))?;
        for file in shell.read_dir(format!("built/{triple}/release/deps"))? {
            shell.copy_file(file, &to)?;
        }
        Ok(())
    });
    Ok(Some(sysroot.with_context(|| format!("try `rustup target add {triple}`"))?))
}
