//! Builds the eBPF objects, to the same bytes in any folder.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

/// Each object, and the features that make it.
const OBJECTS: [(&str, &str); 2] =
    [("gpuprof/ebpf/x86_64.bpf.o", "bpf"), ("gpuprof/ebpf/aarch64.bpf.o", "bpf,arm64")];
/// Another compiler gives other bytes, and this linker loads this compiler's LLVM.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.10.3";

pub fn build(shell: &Shell, check: bool) -> Result<()> {
    let toolchain = Toolchain::fetch(shell)?;
    for (object, features) in OBJECTS {
        toolchain.cargo(shell, "build", features)?.run()?;
        save(shell, &toolchain, object, check)?;
    }
    Ok(())
}

fn save(shell: &Shell, toolchain: &Toolchain, object: &str, check: bool) -> Result<()> {
    let built = tools::target_folder(shell).join("ebpf/bpfel-unknown-none/ebpf/gpuprof-ebpf");
    let stripped = built.with_extension("o");
    let objcopy = toolchain.host_tools.join("rust-objcopy");
    cmd!(shell, "{objcopy} --strip-unneeded {built} {stripped}")
        .env("LD_LIBRARY_PATH", toolchain.sysroot.join("lib"))
        .quiet()
        .run()?;

    let fresh = shell.read_binary_file(stripped)?;
    if check {
        let current = shell.read_binary_file(object)? == fresh;
        ensure!(
            current,
            "{object} does not match its source: run `cargo xtask ebpf` and commit it"
        );
        eprintln!("{object} matches its source");
    } else {
        shell.write_file(object, fresh)?;
        eprintln!("wrote {object}");
    }
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    let toolchain = Toolchain::fetch(shell)?;
    for (_, features) in OBJECTS {
        toolchain.cargo(shell, "clippy", features)?.args(["--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

struct Toolchain {
    sysroot: PathBuf,
    host_tools: PathBuf,
    /// The source of `core`, which has no prebuilt form for eBPF.
    library: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn fetch(shell: &Shell) -> Result<Self> {
        let mut rustc = vec!["rustc"];
        if !cmd!(shell, "rustc --version").read()?.starts_with(&format!("rustc {RUST} ")) {
            cmd!(shell, "rustup toolchain install {RUST} --profile minimal -c clippy -c rust-src")
                .run()
                .with_context(|| format!("the eBPF object is built with Rust {RUST}"))?;
            rustc = vec!["rustup", "run", RUST, "rustc"];
        }
        let print = |what| -> Result<PathBuf> {
            Ok(shell.cmd(rustc[0]).args(&rustc[1..]).args(["--print", what]).read()?.into())
        };
        let sysroot = print("sysroot")?;
        let host_tools = print("target-libdir")?.with_file_name("bin");

        let linker = tools::fetch_once(shell, "bpf-linker", LINKER, |place| {
            let cargo = sysroot.join("bin/cargo");
            // LLVM does its work, so optimising it would only slow the build.
            let install = cmd!(shell, "{cargo} install bpf-linker@{LINKER} --locked --debug");
            Ok(install.arg("--root").arg(place).env("CARGO_PROFILE_DEV_DEBUG", "false").run()?)
        })?;
        let library = fetch_library(shell, &sysroot)?;
        Ok(Self { sysroot, host_tools, library, linker })
    }

    fn cargo<'a>(&self, shell: &'a Shell, verb: &str, features: &str) -> Result<Cmd<'a>> {
        let target = tools::target_folder(shell).join("ebpf");
        // Of aya's bindings, only those are used that all processors share.
        let mut flags = vec!["--cfg=bpf_target_arch=\"x86_64\"".into(), "-Clink-arg=--btf".into()];
        let mut hide = |folder: &Path, name| {
            flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
        };
        hide(&shell.current_dir(), ".");
        hide(&target, "target");
        hide(&self.library, "rust");
        for registry in shell.read_dir(tools::cargo_home()?.join("registry/src"))? {
            hide(&registry, "crates");
        }

        let inherited = env::var_os("PATH").unwrap_or_default();
        let own = [self.sysroot.join("bin"), self.linker.join("bin")];
        let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)))?;
        let cargo = self.sysroot.join("bin/cargo");
        Ok(cmd!(shell, "{cargo} {verb} --locked --package gpuprof-ebpf --features {features}")
            .args(["--profile", "ebpf", "--target", "bpfel-unknown-none", "-Zbuild-std=core"])
            .env("PATH", path)
            .env("CARGO_TARGET_DIR", target)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library))
    }
}

pub fn fetch_library(shell: &Shell, sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    if !sysroot.join(LIBRARY).exists() {
        if tools::conda_client().is_some() {
            let package = format!("rust-src={RUST}");
            return Ok(tools::conda(shell, "rust-src", &["--no-deps", &package])?.join(LIBRARY));
        }
        cmd!(shell, "rustup component add rust-src").run()?;
    }
    Ok(sysroot.join(LIBRARY))
}
