//! Finds libcuda, and the places to probe in it.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Function, probe_site};
use crate::native::{Elf, Symbol};

const SONAME: &str = "libcuda.so.1";
/// The real entry points are short wrappers. A longer function is probed at its entry.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

pub fn is_driver(file_name: &str) -> bool {
    file_name.starts_with("libcuda.so")
}

/// The function behind each place to probe, by file offset.
pub fn probe_sites(file: &File) -> Result<FxHashMap<u64, &'static Function>> {
    let elf = Elf::read(file, |symbol| Function::of_symbol(symbol).is_some())?;
    let site = |(name, &Symbol { address, size }): (&String, _)| {
        let mut code = vec![0; if size <= MAX_FUNCTION_BYTES { size as usize } else { 0 }];
        elf.read_at(file, address, &mut code)?;
        Some((elf.file_offset(address)? + probe_site::choose(&code), Function::of_symbol(name)?))
    };
    Ok(elf.symbols.iter().filter_map(site).collect())
}

/// The files where the loader would look for the driver, for a command started from here.
pub fn find_driver() -> impl Iterator<Item = PathBuf> {
    let folders = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&folders).filter(|_| !folders.is_empty()).collect();

    // The cache ends in a table of NUL-terminated paths, which is all that is needed of it.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached: Vec<_> = cache
        .split(|&byte| byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)))
        .filter(|path| path.is_absolute() && path.ends_with(SONAME))
        .collect();

    let defaults = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"].map(PathBuf::from);
    let inside = |folder: PathBuf| folder.join(SONAME);
    let all = folders.into_iter().map(inside).chain(cached).chain(defaults.map(inside));
    all.filter(|path| path.is_file())
}
