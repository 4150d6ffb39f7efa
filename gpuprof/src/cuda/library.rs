//! Finds libcuda, and the places to probe in it.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Export, probe_site};
use crate::{
    access::{self, JobFile},
    native::{Elf, Symbol},
};

const SONAME: &str = "libcuda.so.1";
/// The real entry points are short wrappers. A longer function is probed at its entry.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

pub fn is_driver(file_name: &str) -> bool {
    file_name.starts_with("libcuda.so")
}

/// The function behind each place to probe, by file offset.
pub fn probe_sites(file: &JobFile) -> Result<FxHashMap<u64, Export>> {
    let elf = Elf::read(file, |symbol| Export::of_symbol(symbol).is_some())?;
    let site = |(name, &Symbol { address, size }): (&String, _)| {
        let mut code = vec![0; if size <= MAX_FUNCTION_BYTES { size as usize } else { 0 }];
        elf.read_at(file, address, &mut code)?;
        let site = probe_site::choose(&code);
        let export = Export { is_stepped: site.is_none(), ..Export::of_symbol(name)? };
        Some((elf.file_offset(address)? + site.unwrap_or(0), export))
    };
    Ok(elf.symbols.iter().filter_map(site).collect())
}

/// The files that the loader could take for the driver, given this `LD_LIBRARY_PATH`.
pub fn find_driver(folders: Option<OsString>) -> impl Iterator<Item = (PathBuf, JobFile)> {
    let folders = folders.unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&folders).filter(|_| !folders.is_empty()).collect();

    // The cache ends in a table of NUL-terminated paths, which is all that is needed of it.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached: Vec<_> = cache
        .split(|&byte| byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)))
        .filter(|path| path.is_absolute() && path.ends_with(SONAME))
        .collect();

    let debian = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let defaults = [&*debian, "/usr/lib64", "/usr/lib"].map(PathBuf::from);
    let inside = |folder: PathBuf| folder.join(SONAME);
    let all = folders.into_iter().map(inside).chain(cached).chain(defaults.map(inside));
    all.filter_map(|path| access::open_own(&path).ok().map(|file| (path, file)))
}
