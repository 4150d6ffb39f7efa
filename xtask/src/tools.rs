//! The folder of fetched tools, which all checkouts share.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// `$GPUPROF_TOOLS`, or `~/.cache/gpuprof`. The tests look in the same places.
pub fn folder() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("GPUPROF_TOOLS") {
        return Ok(folder.into());
    }
    Ok(env::home_dir().context("set HOME or GPUPROF_TOOLS")?.join(".cache/gpuprof"))
}

/// The folder of the tool `name`, filled by `fetch` unless it already holds `version`.
pub fn fetch_once(
    shell: &Shell,
    name: &str,
    version: &str,
    fetch: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let place = shell.create_dir(folder()?)?.join(name);
    // Written last, so that a fetch that was cut short starts again.
    let stamp = place.join(".fetched");
    if shell.read_file(&stamp).ok().as_deref() != Some(version) {
        shell.remove_path(&place)?;
        fetch(&place).with_context(|| format!("cannot fetch {name}"))?;
        shell.write_file(stamp, version)?;
    }
    Ok(place)
}

/// Makes an environment of conda-forge packages.
pub fn conda(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    fetch_once(shell, name, &packages.join(" "), |place| {
        let client = conda_client().context(
            "this needs micromamba, mamba or conda on PATH; see https://mamba.readthedocs.io",
        )?;
        let channel = ["--override-channels", "--channel", "conda-forge"];
        Ok(cmd!(shell, "{client} create --yes --quiet --prefix {place} {channel...} {packages...}")
            .run()?)
    })
}

pub fn conda_client() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|client| is_installed(client))
}

pub fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

pub fn is_root() -> bool {
    Path::new("/proc/self").metadata().is_ok_and(|own| own.uid() == 0)
}

/// Where cargo puts what it builds.
pub fn target_folder(shell: &Shell) -> PathBuf {
    shell.current_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
