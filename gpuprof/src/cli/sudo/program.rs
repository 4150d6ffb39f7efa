//! The path by which root can run this gpuprof.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::access;

pub struct Program {
    pub path: PathBuf,
    /// It must stay open until sudo has started it.
    pub copy: Option<File>,
}

impl Program {
    /// Its own path wherever that will do, since a rule in sudoers may name it.
    pub fn find() -> io::Result<Self> {
        let path = std::env::current_exe()?;
        if !path.ancestors().any(is_unreadable_by_root) {
            return Ok(Self { path, copy: None });
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut copy = File::from(memfd_create("gpuprof", flags)?);
        io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
        fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd());
        Ok(Self { path: path.into(), copy: Some(copy) })
    }
}

/// FUSE serves only its mounter, and a server such as NFS's may treat root as nobody.
fn is_unreadable_by_root(path: &Path) -> bool {
    let kind = access::locate(path).ok().and_then(|file| access::served_as(&file));
    let needed = if path.is_dir() { libc::S_IXOTH } else { libc::S_IXOTH | libc::S_IROTH };
    let is_private = path.metadata().is_ok_and(|file| file.mode() & needed != needed);
    kind.is_some_and(|kind| kind.starts_with("fuse") || is_private)
}
