//! Finds the crates that end up in the binary, and checks that their licences let us ship them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;
use spdx::{Expression, Licensee, ParseMode};
use xshell::{Shell, cmd};

use crate::cross::Machine;

/// Those that ask only for a notice. Of a choice, we take the first.
const PERMISSIVE: &[&str] = &[
    "MIT",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "Zlib",
    "Unicode-3.0",
    "Unicode-DFS-2016",
];
/// The eBPF program tells the kernel that it is also under GPL 2, which Apache's does not fit.
const FOR_EBPF: &[&str] = &["MIT", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib"];
/// A crate whose licence asks for its source too, which the packages therefore hold.
pub const WITH_SOURCE: (&str, &str) = ("inferno", "CDDL-1.0");
/// The licences that are in no crate's manifest: Unicode's tables in `std`, and the font Inter.
const BESIDES_CRATES: [&str; 2] = ["Unicode-3.0", "OFL-1.1"];

pub struct Crate {
    pub name: String,
    pub version: String,
    pub repository: Option<String>,
    pub folder: PathBuf,
    /// Those of its licences that we use it under.
    pub licences: Vec<String>,
}

/// Returns other people's crates, by name.
pub fn check(shell: &Shell) -> Result<Vec<Crate>> {
    let triples = Vec::from_iter(Machine::value_variants().iter().map(|machine| machine.triple()));
    let targets = Vec::from_iter(triples.iter().map(|triple| format!("--target={triple}")));
    let mut allowed = BTreeMap::new();
    allowed.extend(linked(shell, "gpuprof", &targets)?.into_iter().map(|id| (id, PERMISSIVE)));
    let bpf = ["--features=bpf".into(), "--target=bpfel-unknown-none".into()];
    allowed.extend(linked(shell, "gpuprof-ebpf", &bpf)?.into_iter().map(|id| (id, FOR_EBPF)));

    let platforms = triples.iter().map(|triple| format!("--filter-platform={triple}"));
    let metadata = cmd!(shell, "cargo metadata --locked --format-version=1 {platforms...}")
        .arg("--features=gpuprof-ebpf/bpf")
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;

    let mut crates = Vec::new();
    for ((name, version), allowed) in allowed {
        let package = packages
            .iter()
            .find(|package| package["name"] == *name && package["version"] == *version);
        let package = package.with_context(|| format!("cargo does not describe {name}"))?;
        let text = |key: &str| package[key].as_str();
        let manifest = Path::new(text("manifest_path").context("a crate has no manifest")?);
        let is_ours = metadata["workspace_members"]
            .as_array()
            .is_some_and(|members| members.contains(&package["id"]));
        if is_ours {
            continue;
        }
        let exception = (name == WITH_SOURCE.0).then_some(WITH_SOURCE.1);
        let offered = text("license").unwrap_or("no standard licence");
        let licences = choose(offered, allowed.iter().copied().chain(exception));
        let licences = licences.with_context(|| {
            format!(
                "{name} {version} is under {offered}, and only {} may be shipped there; \
                 `cargo tree --invert {name}@{version}` shows what to replace",
                allowed.join(", ")
            )
        })?;
        let repository = text("repository").map(String::from);
        let folder = manifest.with_file_name("");
        crates.push(Crate { name, version, repository, folder, licences });
    }
    eprintln!("the licences of {} crates allow shipping them", crates.len());
    Ok(crates)
}

/// The SPDX expression for the binary as a whole.
pub fn expression(crates: &[Crate]) -> String {
    let of_crates = crates.iter().flat_map(|dependency| &dependency.licences).map(String::as_str);
    let all = Vec::from_iter(BTreeSet::from_iter(of_crates.chain(BESIDES_CRATES)));
    format!("({}) AND {}", env!("CARGO_PKG_LICENSE"), all.join(" AND "))
}

/// The names and versions of the crates linked into `package`. Build tools are not shipped.
fn linked(shell: &Shell, package: &str, flags: &[String]) -> Result<Vec<(String, String)>> {
    let tree = cmd!(shell, "cargo tree --locked --package {package} {flags...}")
        .args(["--edges=normal,no-proc-macro", "--prefix=none", "--color=never"])
        .read()?;
    let id = |line: &str| {
        let (name, rest) = line.split_once(" v")?;
        Some((name.into(), rest.split(' ').next()?.into()))
    };
    Ok(tree.lines().filter_map(id).collect())
}

/// The fewest of the allowed licences that satisfy what is offered.
fn choose<'a>(offered: &str, allowed: impl Iterator<Item = &'a str>) -> Option<Vec<String>> {
    let allowed = Vec::from_iter(allowed.filter_map(|name| Licensee::parse(name).ok()));
    // Old crates write `MIT/Apache-2.0`.
    let offered = Expression::parse_mode(offered, ParseMode::LAX).ok()?;
    Some(offered.minimized_requirements(&allowed).ok()?.iter().map(ToString::to_string).collect())
}
