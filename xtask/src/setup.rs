//! Fetches what the optional tests need.

use anyhow::Result;
use xshell::Shell;

use crate::{kernel, tools};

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

pub fn run(shell: &Shell) -> Result<()> {
    for (name, packages) in ENVIRONMENTS {
        tools::conda(shell, name, packages)?;
    }
    kernel::fetch(shell)?;
    eprintln!("the test tools are in {}", tools::folder()?.display());
    Ok(())
}
