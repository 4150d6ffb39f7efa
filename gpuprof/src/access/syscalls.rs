//! The system calls on a job's file that may hang. The recorder makes them itself only on local disks.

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

/// `openat2` fails with `EAGAIN` if a rename races with it.
const MAX_RETRIES: usize = 8;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// What `stat` says of a file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileStat {
    pub device: u64,
    pub inode: u64,
    pub mode: u64,
    pub length: u64,
    /// Its ctime, in seconds and nanoseconds since the Unix epoch.
    pub changed: [i64; 2],
}

impl FileStat {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            mode: metadata.mode().into(),
            length: metadata.len(),
            changed: [metadata.ctime(), metadata.ctime_nsec()],
        })
    }
}

/// An `O_PATH` descriptor of what a link in `/proc` leads to. Its file system is not asked.
pub fn locate(link: impl AsRef<Path>) -> io::Result<File> {
    Ok(rustix::fs::open(link.as_ref(), PATH_ONLY, Mode::empty())?.into())
}

/// A path that leads to this open file, even if it was renamed or deleted.
pub fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// An `O_PATH` descriptor of `path` within `folder`. Any `rules` need Linux 5.6.
pub fn find(folder: impl AsFd, path: &Path, rules: ResolveFlags) -> io::Result<File> {
    if rules.is_empty() {
        return Ok(openat(folder, path, PATH_ONLY, Mode::empty())?.into());
    }
    let attempt = || openat2(&folder, path, PATH_ONLY, Mode::empty(), rules);
    let mut attempts = std::iter::repeat_with(attempt).take(MAX_RETRIES);
    let result = attempts.find(|result| !matches!(result, Err(Errno::AGAIN)));
    Ok(result.unwrap_or_else(attempt)?.into())
}

/// Opening a device or a FIFO has side effects, so this checks the type first.
pub fn open_regular(found: &File) -> io::Result<(File, FileStat)> {
    let facts = FileStat::of(found)?;
    if facts.mode as u32 & libc::S_IFMT != libc::S_IFREG {
        return Err(not_regular());
    }
    // A blocking open would wait if the job holds a lease on the file.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(found))?;
    Ok((file, facts))
}

pub fn not_regular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")
}
