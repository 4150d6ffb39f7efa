//! Reads a file that a process has named, if both that process and the invoking user may.

use std::{
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{Viewpoint, text};
use crate::{
    capture::{as_invoker, invoker_name},
    problem::reason,
    recording::SECOND,
};

const MAX_BYTES: u64 = 2 << 20;
/// A rename in the meantime makes the kernel ask for another try.
const TRIES: usize = 8;

/// Its bytes, or why not. It may hang, and it leaves this thread with the process's rights.
pub fn read(viewpoint: &Viewpoint, name: &str) -> Result<Vec<u8>, String> {
    let path = viewpoint.folder.join(text::to_path(name));
    // The recording is theirs. The job's own failure says more, so it comes first.
    let invokers = as_invoker(|| open(viewpoint, &path).map(|(_, facts)| facts));
    let user = |error| format!("its user's rights cannot be taken on ({})", reason(&error));
    viewpoint.rights.assume().map_err(user)?;
    let (file, facts) = open(viewpoint, &path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => "the job's user may not read it".into(),
        io::ErrorKind::Unsupported => "reading it safely takes Linux 5.6".into(),
        _ => reason(&error),
    })?;
    if !invokers.flatten().is_ok_and(|theirs| identity(&theirs) == identity(&facts)) {
        let name = invoker_name().unwrap_or("gpuprof".into());
        return Err(format!("{name}, who gets the recording, may not read it"));
    }
    if facts.len() > MAX_BYTES {
        return Err("it is over 2 MiB".into());
    }

    // No further than its length: what /proc has to tell the reader about itself has none.
    let mut bytes = Vec::new();
    (&file).take(facts.len()).read_to_end(&mut bytes).map_err(|error| reason(&error))?;
    // Unlike the time of modification, this one is not carried over by a copy or a rename.
    let facts = file.metadata().map_err(|error| reason(&error))?;
    let changed = i128::from(facts.ctime()) * i128::from(SECOND) + i128::from(facts.ctime_nsec());
    if changed > viewpoint.started.into() {
        return Err("it changed after its process started".into());
    }
    Ok(bytes)
}

/// The names that both the process and the invoking user can find. It may hang, and it leaves this
/// thread with the process's rights.
pub fn existing_paths(viewpoint: &Viewpoint, names: Vec<String>) -> Vec<String> {
    let existing = |mut names: Vec<String>| {
        let path = |name: &str| viewpoint.folder.join(text::to_path(name));
        names.retain(|name| open_inside(viewpoint, &path(name), OFlags::PATH).is_ok());
        names
    };
    let invokers = as_invoker(|| existing(names)).unwrap_or_default();
    viewpoint.rights.assume().map(|()| existing(invokers)).unwrap_or_default()
}

fn identity(facts: &Metadata) -> (u64, u64) {
    (facts.dev(), facts.ino())
}

fn open_inside(viewpoint: &Viewpoint, path: &Path, flags: OFlags) -> io::Result<File> {
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let flags = flags | OFlags::CLOEXEC;
    let attempt = || openat2(&viewpoint.root.folder, path, flags, Mode::empty(), inside);
    let mut attempts = std::iter::repeat_with(attempt).take(TRIES);
    let settled = attempts.find(|opened| !matches!(opened, Err(rustix::io::Errno::AGAIN)));
    Ok(File::from(settled.unwrap_or_else(attempt)?))
}

fn open(viewpoint: &Viewpoint, path: &Path) -> io::Result<(File, Metadata)> {
    let open_regular = |flags| {
        let file = open_inside(viewpoint, path, flags)?;
        let facts = file.metadata()?;
        match facts.is_file() {
            true => Ok((file, facts)),
            false => Err(io::Error::other("it is not a regular file")),
        }
    };
    // Merely opening a device or a FIFO has effects, so look first.
    open_regular(OFlags::PATH)?;
    open_regular(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)
}
