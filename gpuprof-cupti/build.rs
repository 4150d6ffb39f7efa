//! Compiles this crate a second time, as the shared library that [`LIBRARY`] holds.
//!
//! Stable Cargo cannot make one crate's library the data of another.

use std::{env, process::Command};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo has not set {name}"));
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(injected)");

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "src/lib.rs",
        "--crate-name=gpuprof_cupti",
        "--crate-type=cdylib",
        "--edition=2024",
    ]);
    rustc.args([
        "--cfg=injected",
        "--target",
        &variable("TARGET"),
        "--out-dir",
        &variable("OUT_DIR"),
    ]);
    rustc.args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=debuginfo"]);
    rustc.arg("-Ctarget-feature=-crt-static");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // A cross build names its tools in these. Others, such as a sanitizer's, must not reach the job.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let is_tool = |flag: &&str| flag.starts_with("--sysroot=") || flag.starts_with("-Clinker=");
    rustc.args(flags.split('\x1f').filter(is_tool));
    // With no libc to link against, it names no symbol versions, and loads under any glibc.
    // Its thread and its exit handler must outlive a `dlclose`.
    rustc.args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,nodelete"]);
    let status = rustc.status().expect("cannot run rustc");
    assert!(status.success(), "cannot build libgpuprof_cupti.so");
}
