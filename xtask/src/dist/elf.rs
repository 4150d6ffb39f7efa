//! Checks that a binary, and the library inside it, will load on any machine of their kind.

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt, path::Path};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    cross::{self, GLIBC, Machine},
    tools,
};

/// The parts of glibc that every CPython has loaded.
const GLIBC_PARTS: [&str; 4] = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"];
const ALSO_EVERYWHERE: [&str; 5] = [
    "libgcc_s.so.1",
    "librt.so.1",
    "libutil.so.1",
    "ld-linux-x86-64.so.2",
    "ld-linux-aarch64.so.1",
];
/// How a shared library for 64-bit, little-endian Linux starts.
const LIBRARY_START: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0";

pub fn check(shell: &Shell, machine: Machine, binary: &Path) -> Result<()> {
    let bytes = shell.read_binary_file(binary)?;
    let unfit = || format!("{} is not fit to ship", binary.display());
    check_no_paths(shell, &bytes).with_context(unfit)?;
    check_links(shell, machine, binary).with_context(unfit)?;

    // Past the binary's own header, which starts alike.
    let start = find(&bytes[1..], LIBRARY_START).context("the binary embeds no library")? + 1;
    let work = shell.create_temp_dir()?;
    let library = work.path().join("library");
    shell.write_file(&library, &bytes[start..])?;
    check_links(shell, machine, &library)
        .and_then(|()| check_imports(shell, machine, &library))
        .with_context(|| format!("the library in {}", unfit()))
}

fn check_no_paths(shell: &Shell, bytes: &[u8]) -> Result<()> {
    let folders = [
        shell.current_dir().join("gpuprof"),
        tools::target_folder(shell),
        tools::cargo_home()?,
        tools::folder()?,
        cmd!(shell, "rustc --print sysroot").read()?.into(),
    ];
    for folder in folders {
        let is_absent = find(bytes, folder.as_os_str().as_bytes()).is_none();
        ensure!(is_absent, "it holds the path {}; hide that in cross.rs", folder.display());
    }
    Ok(())
}

fn check_links(shell: &Shell, machine: Machine, file: &Path) -> Result<()> {
    let facts = readelf(shell, machine, &["--file-header", "--dynamic", "--version-info"], file)?;
    let label = match machine {
        Machine::X86_64 => "X86-64",
        Machine::Arm64 => "AArch64",
    };
    let is_ours = facts.lines().any(|line| line.contains("Machine:") && line.ends_with(label));
    ensure!(is_ours, "it is not for {}", machine.name());
    ensure!(
        !facts.contains("(RPATH)") && !facts.contains("(RUNPATH)"),
        "it has a search path of its own, from which root would load libraries"
    );
    for line in facts.lines().filter(|line| line.contains("(NEEDED)")) {
        let name = line.split(['[', ']']).nth(1).unwrap_or(line);
        let is_everywhere = GLIBC_PARTS.contains(&name) || ALSO_EVERYWHERE.contains(&name);
        ensure!(is_everywhere, "it needs {name}, which a system may lack; link that statically");
    }
    for line in facts.lines() {
        let Some((_, rest)) = line.split_once("Name: GLIBC_") else { continue };
        let version = rest.split(' ').next().unwrap_or(rest);
        ensure!(
            numbers(version).is_some_and(|needed| Some(needed) <= numbers(GLIBC)),
            "it needs glibc {version}, and {GLIBC} must do; link it as cross.rs does"
        );
    }
    Ok(())
}

/// The library is linked against nothing, so no linker has checked that what it calls exists.
fn check_imports(shell: &Shell, machine: Machine, library: &Path) -> Result<()> {
    let gcc = cross::tool(shell, machine, "gcc")?;
    let sysroot = cmd!(shell, "{gcc} -print-sysroot").read()?;
    let mut missing = symbols(shell, machine, library, false)?;
    for part in GLIBC_PARTS {
        let part = Path::new(&sysroot).join("lib64").join(part);
        missing = &missing - &symbols(shell, machine, &part, true)?;
    }
    ensure!(missing.is_empty(), "it calls {missing:?}, which glibc {GLIBC} lacks; use `syscall`");
    Ok(())
}

/// The names that a file defines, or else those that it cannot load without.
fn symbols(
    shell: &Shell,
    machine: Machine,
    file: &Path,
    defined: bool,
) -> Result<BTreeSet<String>> {
    let table = readelf(shell, machine, &["--dyn-syms"], file)?;
    let name = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, _, "GLOBAL", _, "UND", name, ..] => (!defined).then_some(name.to_owned()),
        [_, _, _, _, "GLOBAL" | "WEAK", _, section, name] if defined && section != "UND" => {
            name.split('@').next().map(String::from)
        }
        _ => None,
    };
    Ok(table.lines().filter_map(name).collect())
}

fn readelf(shell: &Shell, machine: Machine, flags: &[&str], file: &Path) -> Result<String> {
    let readelf = cross::tool(shell, machine, "readelf")?;
    Ok(cmd!(shell, "{readelf} --wide {flags...} {file}").env("LC_ALL", "C").read()?)
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|number| number.parse().ok()).collect()
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|window| window == wanted)
}
