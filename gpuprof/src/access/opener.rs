//! Finds and opens a job's files, here or in a helper, with whichever rights work.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
    sync::Arc,
};

use rustix::{fs::ResolveFlags, io::Errno};

use super::{
    JobFile, Rights, can_hang,
    helper::Helper,
    locate,
    mounts::{is_local, mount_at, mount_of},
    pool::{self, Purpose},
    protocol::{Request, opcode},
    syscalls,
};

/// Opens files through a helper, or if it has none, on this thread.
pub struct Opener(Option<Arc<Helper>>);

impl Opener {
    /// An opener with exactly these rights and no timeout, which no other caller uses meanwhile.
    pub fn for_source(rights: &Rights) -> io::Result<Self> {
        Self::helper(rights, Purpose::Source)
    }

    fn helper(rights: &Rights, purpose: Purpose) -> io::Result<Self> {
        Ok(Self(Some(pool::helper(rights, purpose)?)))
    }

    /// An `O_PATH` descriptor of what is at `path`.
    pub fn find(&self, folder: &File, path: &Path, rules: ResolveFlags) -> io::Result<File> {
        let Some(helper) = &self.0 else { return syscalls::find(folder, path, rules) };
        let path = path.as_os_str().as_bytes();
        if path.len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG.into());
        } else if path.contains(&0) {
            return Err(Errno::INVAL.into());
        }
        let request =
            Request { opcode: opcode::FIND, position: rules.bits(), ..Default::default() };
        let reply = helper.ask(request, (path, Some(folder.as_fd())), &mut [])?;
        Ok(reply.descriptor.ok_or(Errno::MFILE)?.into())
    }

    /// Opens what was found, if it is a regular file.
    pub fn open(&self, found: &File) -> io::Result<JobFile> {
        match &self.0 {
            Some(helper) => JobFile::open_in(helper, found),
            None => JobFile::open_here(found),
        }
    }
}

/// Finds a path in the root of a process, or in its working folder if the path is relative.
///
/// `tid` is any living thread of the process.
pub fn find(tid: u32, path: &Path) -> io::Result<File> {
    let link = format!("/proc/{tid}/{}", if path.is_absolute() { "root" } else { "cwd" });
    let folder = locate(&link)?;
    let inside = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
    let purpose = || {
        let start = fs::read_link(&link).ok().filter(|_| path.is_relative()).unwrap_or_default();
        Purpose::Finding(mount_at(tid, &start.join(path)))
    };
    let find = |opener: Opener| opener.find(&folder, &inside, ResolveFlags::empty());
    with_either_rights(tid, !can_hang(tid), purpose, find)
}

/// Opens an `O_PATH` descriptor of a file of the process that has the thread `tid`.
pub fn open(tid: u32, found: &File) -> io::Result<JobFile> {
    let purpose = || Purpose::Reading(mount_of(found));
    with_either_rights(tid, is_local(tid, found), purpose, |opener| opener.open(found))
}

/// Opens a path of our own, with this thread's rights.
pub fn open_own(path: &Path) -> io::Result<JobFile> {
    open(std::process::id(), &find(std::process::id(), path)?)
}

/// Tries our rights and the job's, starting with those that are more likely to work.
fn with_either_rights<T>(
    tid: u32,
    is_local: bool,
    purpose: impl Fn() -> Purpose,
    task: impl Fn(Opener) -> io::Result<T>,
) -> io::Result<T> {
    let as_ourselves = || match is_local {
        true => task(Opener(None)),
        false => task(Opener::helper(&Rights::own()?, purpose())?),
    };
    let as_job = || {
        let rights = (tid != std::process::id()).then(|| Rights::of(tid)).flatten();
        task(Opener::helper(&rights.ok_or(Errno::ACCESS)?, purpose())?)
    };
    let [first, second]: [&dyn Fn() -> io::Result<T>; 2] =
        if is_local { [&as_ourselves, &as_job] } else { [&as_job, &as_ourselves] };
    match first() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => second(),
        result => result,
    }
}
