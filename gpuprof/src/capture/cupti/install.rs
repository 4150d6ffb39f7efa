//! Puts the library where the job can load it.
//!
//! It stays there. A worker may start CUDA long after gpuprof has gone, and would then load whatever
//! anyone had put at that path.

use std::{
    env,
    fs::{self, DirBuilder, File},
    hash::BuildHasher,
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use gpuprof_cupti::LIBRARY;
use nix::{
    sys::statvfs::{FsFlags, statvfs},
    unistd::{User, geteuid},
};
use rustc_hash::FxBuildHasher;

use crate::{capture::host::shell::Shell, problem::reason};

/// Call with the rights of the job's user. Fails with each place that was tried, and why not there.
pub fn install() -> Result<PathBuf, String> {
    let user = geteuid();
    let folder_in =
        |name| Shell::get().variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let homes = [folder_in("HOME"), User::from_uid(user).ok().flatten().map(|account| account.dir)];
    let is_own = |folder: &PathBuf| {
        fs::metadata(folder).is_ok_and(|metadata| metadata.uid() == user.as_raw())
    };
    let home = homes.into_iter().flatten().find(is_own);
    let caches =
        [folder_in("XDG_CACHE_HOME").filter(is_own), home.map(|folder| folder.join(".cache"))];
    let caches = caches.into_iter().flatten().map(|cache| cache.join("gpuprof/lib"));
    let shared = [env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];

    let mut refusals = Vec::new();
    for folder in caches.chain(shared.map(|folder| folder.join(format!("gpuprof-{user}")))) {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {}", folder.display(), reason(&error))),
        }
    }
    Err(refusals.join("; "))
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let facts = fs::symlink_metadata(folder)?;
    if !facts.is_dir() || facts.uid() != geteuid().as_raw() || facts.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    } else if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let name = format!("libgpuprof_cupti-{:016x}.so", FxBuildHasher.hash_one(LIBRARY));
    let path = std::path::absolute(folder.join(name))?;
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        // Other ranks may be doing the same, even on other hosts, and jobs may have it mapped.
        let draft = path.with_added_extension(super::listener::random_text()?);
        let mut file = File::options().write(true).create_new(true).mode(0o644).open(&draft)?;
        let written = file.write_all(LIBRARY).and_then(|()| file.sync_all());
        written
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
    }
    Ok(path)
}
