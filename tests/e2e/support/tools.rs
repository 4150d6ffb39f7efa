//! Finds what tests need. The unit tests use this too.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
};

/// The interpreters that `cargo xtask setup` installs.
pub const VERSIONS: [&str; 12] =
    ["3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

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
