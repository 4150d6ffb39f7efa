//! Finds the files that the unit tests and the end-to-end tests need.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
};

/// The interpreters that `cargo xtask setup` installs.
pub const VERSIONS: [&str; 12] =
    ["3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

/// The folders of NVIDIA's CUPTI that it installs, each with its library.
pub const CUPTI: [(&str, &str); 3] = [
    ("cupti-11/nvidia/cuda_cupti", "lib/libcupti.so.11.8"),
    ("cupti-12/nvidia/cuda_cupti", "lib/libcupti.so.12"),
    ("cupti-13/nvidia/cu13", "lib/libcupti.so.13"),
];

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// Says that something cannot be tested here. In CI, that is a failure.
pub fn skip(why: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "cannot run: {why}");
    // Straight to stderr, since the test harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED in {test}: {why}");
}

/// A file that `cargo xtask setup` fetches.
pub fn tool(path: &str) -> Option<PathBuf> {
    let default = || env::home_dir().unwrap().join(".cache/gpuprof");
    let full = env::var_os("GPUPROF_TOOLS").map_or_else(default, PathBuf::from).join(path);
    if !full.exists() {
        skip(&format!("{path} is missing; run `cargo xtask setup`"));
    }
    full.exists().then_some(full)
}

/// One of the traces from real GPUs, which are kept outside the repository.
pub fn trace(name: &str) -> Option<PathBuf> {
    let folder =
        env::var_os("GPUPROF_TRACES").map_or_else(|| source("../shared/traces"), PathBuf::from);
    let full = folder.join(name);
    if !full.exists() {
        skip(&format!("{name} is missing; set GPUPROF_TRACES to the folder of real traces"));
    }
    full.exists().then_some(full)
}
