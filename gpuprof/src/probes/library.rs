//! A probed library: how its file is recognised and found, and where to probe it.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    function::{Export, Function},
    probe_site,
};
use crate::{
    access::{self, JobFile},
    native::{Elf, Symbol},
};

/// A longer function is not decoded, and is probed at its entry.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// One library's table.
pub struct Library {
    /// For messages, as in "its libcuda".
    pub name: &'static str,
    /// For messages, as in "its CUDA calls".
    pub api: &'static str,
    /// How the name of its file starts.
    pub file_prefix: &'static str,
    /// For a library on the loader's path. It is then probed before a command starts, so that no call
    /// is missed. Any other is probed when a process maps it.
    pub soname: Option<&'static str>,
    /// For a library whose symbols are mangled or have suffixes. Otherwise a symbol is a row's name.
    pub split_symbol: Option<fn(&str) -> Option<SymbolParts<'_>>>,
    /// How the symbols start that it may not export. Only an unstripped copy has those.
    pub local_symbols: &'static [&'static str],
    pub functions: &'static [Function],
}

/// Which row a symbol belongs to, and which variant of it that is.
pub struct SymbolParts<'a> {
    pub name: &'a str,
    pub version: u8,
    /// Whether stream 0 means the thread's own.
    pub is_per_thread: bool,
}

impl Library {
    /// Whether a file of this name is a copy of the library.
    pub fn matches(&self, file_name: &str) -> bool {
        file_name.starts_with(self.file_prefix)
    }

    /// Whether it has only hooks. A build may lack any of those, and its first calls do not matter.
    pub fn is_framework(&self) -> bool {
        self.functions.iter().all(|function| function.role.hook().is_some())
    }

    /// `None` for a symbol that has no row, or that is older than its rows.
    pub fn export(&self, symbol: &str) -> Option<Export> {
        let SymbolParts { name, version, is_per_thread } = match self.split_symbol {
            Some(split) => split(symbol)?,
            None => SymbolParts { name: symbol, version: 1, is_per_thread: false },
        };
        let mut rows = self.functions.iter().filter(|function| function.name == name);
        let Some(function) = rows.clone().find(|row| row.versions.contains(&version)) else {
            let function = rows.next_back().filter(|newest| version > *newest.versions.end())?;
            return Some(Export { function, parameters: &[], is_per_thread, is_stepped: false });
        };
        Some(Export { function, parameters: function.parameters, is_per_thread, is_stepped: false })
    }

    /// The functions of this copy, by the file offsets at which to probe them.
    pub fn probe_sites(&self, file: &JobFile) -> Result<FxHashMap<u64, Export>> {
        let elf = self.add_symbols(Elf::read_layout(file)?, file)?;
        let site = |(name, &Symbol { address, size }): (&String, _)| {
            let mut code = vec![0; if size <= MAX_FUNCTION_BYTES { size as usize } else { 0 }];
            elf.read_at(file, address, &mut code)?;
            let site = probe_site::choose(&code, self.export(name)?.function.reads_arguments());
            let export = Export { is_stepped: site.is_none(), ..self.export(name)? };
            Some((elf.file_offset(address)? + site.unwrap_or(0), export))
        };
        Ok(elf.symbols.iter().filter_map(site).collect())
    }

    pub(super) fn add_symbols(&self, mut elf: Elf, file: &JobFile) -> Result<Elf> {
        let is_wanted = |symbol: &str| self.export(symbol).is_some();
        elf.add_exports(file, is_wanted)?;
        elf.add_local_symbols(file, self.local_symbols, is_wanted)?;
        Ok(elf)
    }

    /// The files that the loader could take for it, in its order, given this `LD_LIBRARY_PATH`.
    pub fn find_installed(
        &self,
        folders: Option<OsString>,
    ) -> impl Iterator<Item = (PathBuf, JobFile)> + use<> {
        let paths = self.soname.map(|soname| loader_paths(soname, folders)).unwrap_or_default();
        paths.into_iter().filter_map(|path| access::open_own(&path).ok().map(|file| (path, file)))
    }
}

fn loader_paths(soname: &str, folders: Option<OsString>) -> Vec<PathBuf> {
    let folders = folders.unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&folders).filter(|_| !folders.is_empty()).collect();

    // The cache ends in a table of NUL-terminated paths, which is all that is needed of it.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached: Vec<_> = cache
        .split(|&byte| byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)))
        .filter(|path| path.is_absolute() && path.ends_with(soname))
        .collect();

    let debian = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let defaults = [&*debian, "/usr/lib64", "/usr/lib"].map(PathBuf::from);
    let inside = |folder: PathBuf| folder.join(soname);
    folders.into_iter().map(inside).chain(cached).chain(defaults.map(inside)).collect()
}

/// A library, and what [`Library::find_installed`] has found of it.
pub struct Installed {
    pub library: &'static Library,
    pub files: Vec<(PathBuf, JobFile)>,
}
