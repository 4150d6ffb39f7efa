//! Gathers the notices that must go with the binary.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{
    files_in,
    licences::{Crate, WITH_SOURCE},
};

const MIT: &str = include_str!("../../../LICENSE-MIT");
/// Ruff's crates are published without it. This is the part that covers its parser.
const RUFF: &str = include_str!("LICENSE.ruff");
const VENDOR: &str = "gpuprof/src/output/page/vendor";
/// How the names of files with notices start, in capitals.
const NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
/// These hold the GPL, for what is not shipped: zstd's other choice, and procfs's documentation.
const NOT_SHIPPED: [(&str, &str); 2] = [("zstd-sys", "zstd/COPYING"), ("procfs", "COPYRIGHT.txt")];
/// The standard library's own notices name these without giving their text.
const OF_STD: [&str; 5] = ["Apache-2.0", "BSD-2-Clause", "LLVM-exception", "MIT", "Unicode-3.0"];

pub fn overview() -> String {
    let (name, licence) = WITH_SOURCE;
    format!(
        "{}\n\
         \n\
         gpuprof is under LICENSE-MIT or LICENSE-APACHE, at your option.\n\
         \n\
         Its binary holds other people's work too. THIRD-PARTY.txt has the notices of\n\
         the crates, with their C code and those of the eBPF program, and of Prism and\n\
         the font Inter. The folder rust has those of Rust's standard library.\n\
         \n\
         One of the crates, {name}, is under {licence}. It is used unchanged, and its\n\
         source code, which is under that licence alone, is in {name}-source.tar.gz.\n\
         Any terms for this binary that differ from that licence are offered by\n\
         gpuprof's distributor alone, not by {name}'s developers or contributors, and\n\
         do not limit your rights in that source code.\n",
        MIT.lines().find(|line| line.starts_with("Copyright")).unwrap_or_default()
    )
}

pub fn write(shell: &Shell, crates: &[Crate], folder: &Path) -> Result<()> {
    shell.write_file(folder.join("README.txt"), overview())?;
    shell.copy_file("LICENSE-MIT", folder)?;
    shell.copy_file("LICENSE-APACHE", folder)?;
    shell.write_file(folder.join("THIRD-PARTY.txt"), third_party(shell, crates)?)?;
    for dependency in crates.iter().filter(|dependency| dependency.name == WITH_SOURCE.0) {
        shell.copy_file(
            download(dependency)?,
            folder.join(format!("{}-source.tar.gz", dependency.name)),
        )?;
    }

    let docs = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join("share/doc/rust");
    let texts = OF_STD.iter().map(|name| format!("licenses/{name}.txt"));
    for file in texts.chain(["COPYRIGHT-library.html".into()]) {
        shell
            .copy_file(docs.join(file), shell.create_dir(folder.join("rust"))?)
            .context("this Rust lacks its library's notices; use one from rustup")?;
    }
    Ok(())
}

/// A list of the parts, and then each different text once.
fn third_party(shell: &Shell, crates: &[Crate]) -> Result<String> {
    let mut parts = Vec::new();
    for dependency in crates {
        let name = format!("{} {}", dependency.name, dependency.version);
        parts.push((name, dependency.licences.join(" AND "), texts(shell, dependency, crates)?));
    }
    for (name, licence) in [("Prism", "MIT"), ("Inter", "OFL-1.1")] {
        let text = shell.read_file(format!("{VENDOR}/LICENSE.{}", name.to_lowercase()))?;
        parts.push((name.into(), licence.into(), vec![text]));
    }

    let mut page =
        String::from("The parts of gpuprof, and the licence that each is used under:\n\n");
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for (name, licence, texts) in &parts {
        page += &format!("{name:40} {licence}\n");
        for text in texts {
            let text = text.replace('\r', "").trim_matches('\n').to_owned();
            owners.entry(text).or_default().push(name.as_str());
        }
    }
    let mut sections = Vec::from_iter(owners.into_iter().map(|(text, owners)| (owners, text)));
    sections.sort();
    let rule = "=".repeat(80);
    for (owners, text) in sections {
        page += &format!("\n{rule}\n{}\n{rule}\n\n{text}\n", owners.join("\n"));
    }
    Ok(page)
}

/// Some crates are published without their licence, which then comes from a sibling or a header.
fn texts(shell: &Shell, dependency: &Crate, all: &[Crate]) -> Result<Vec<String>> {
    if dependency.name.starts_with("ruff_") {
        return Ok(vec![RUFF.into()]);
    }
    let is_sibling = |other: &&Crate| {
        dependency.repository.is_some() && other.repository == dependency.repository
    };
    for source in [dependency].into_iter().chain(all.iter().filter(is_sibling)) {
        let texts = own_texts(shell, source)?;
        if !texts.is_empty() {
            return Ok(texts);
        }
    }
    let source = shell.read_file(dependency.folder.join("src/lib.rs")).unwrap_or_default();
    let holder = source.lines().find_map(|line| line.strip_prefix("// Copyright"));
    let lacking =
        || format!("{} has no notice to ship; teach notices.rs where it is", dependency.name);
    ensure!(dependency.licences == ["MIT"], lacking());
    let terms = &MIT[MIT.find("Permission").context("LICENSE-MIT grants no permission")?..];
    Ok(vec![format!("Copyright{}\n\n{terms}", holder.with_context(lacking)?)])
}

/// At any depth, since C code and tables keep theirs beside them.
fn own_texts(shell: &Shell, dependency: &Crate) -> Result<Vec<String>> {
    let is_notice = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        let is_left_out =
            |&(owner, path): &(&str, &str)| dependency.name.starts_with(owner) && file == path;
        NAMES.iter().any(|start| name.starts_with(start))
            && !name.ends_with(".RS")
            && !NOT_SHIPPED.iter().any(is_left_out)
    };
    let files = files_in(shell, &dependency.folder)?.into_iter().filter(is_notice);
    files.map(|file| Ok(shell.read_file(dependency.folder.join(file))?)).collect()
}

/// The archive that cargo unpacked `registry/src/REGISTRY/CRATE` from.
fn download(dependency: &Crate) -> Result<PathBuf> {
    let registry =
        dependency.folder.parent().and_then(Path::file_name).context("it has no registry")?;
    let name = format!("{}-{}.crate", dependency.name, dependency.version);
    Ok(dependency.folder.join("../../../cache").join(registry).join(name))
}
