//! The calls on a job's file that may hang. The recorder makes them itself only on local disks.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use bytemuck::{Pod, Zeroable};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat, openat2},
    io::Errno,
};

/// A rename in the meantime makes the kernel ask for another try.
const TRIES: usize = 8;
const ONLY_FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// What `stat` says of a file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Facts {
    pub device: u64,
    pub inode: u64,
    pub mode: u64,
    pub length: u64,
    /// Seconds and nanoseconds since the Unix epoch.
    pub changed: [i64; 2],
}

impl Facts {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let about = file.metadata()?;
        Ok(Self {
            device: about.dev(),
            inode: about.ino(),
            mode: about.mode().into(),
            length: about.len(),
            changed: [about.ctime(), about.ctime_nsec()],
        })
    }
}

/// An `O_PATH` descriptor of what a link in `/proc` leads to. Its file system is not asked.
pub fn locate(link: impl AsRef<Path>) -> io::Result<File> {
    Ok(rustix::fs::open(link.as_ref(), ONLY_FIND, Mode::empty())?.into())
}

/// A path to that very file, whatever has become of its name.
pub fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// An `O_PATH` descriptor. Any `rules` take Linux 5.6.
pub fn find(folder: impl AsFd, path: &Path, rules: ResolveFlags) -> io::Result<File> {
    if rules.is_empty() {
        return Ok(openat(folder, path, ONLY_FIND, Mode::empty())?.into());
    }
    let attempt = || openat2(&folder, path, ONLY_FIND, Mode::empty(), rules);
    let mut attempts = std::iter::repeat_with(attempt).take(TRIES);
    let settled = attempts.find(|result| !matches!(result, Err(Errno::AGAIN)));
    Ok(settled.unwrap_or_else(attempt)?.into())
}

/// Merely opening a device or a FIFO has effects, so it looks first.
pub fn open_regular(found: &File) -> io::Result<(File, Facts)> {
    let facts = Facts::of(found)?;
    if facts.mode as u32 & libc::S_IFMT != libc::S_IFREG {
        return Err(not_regular());
    }
    // The job may hold a lease on it.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(found))?;
    Ok((file, facts))
}

pub fn not_regular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")
}
