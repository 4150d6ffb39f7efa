//! Opens the file behind a mapping. The target chose that file, and can put another in its place.

use std::{
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::Mapping;
use crate::{
    access::{self, JobFile},
    text,
};

impl Mapping {
    /// Opens the very file that is mapped, even if it is in a container or was deleted.
    ///
    /// `handle` is a living thread of the process.
    pub fn open(&self, handle: u32) -> io::Result<JobFile> {
        // This way needs CAP_SYS_ADMIN.
        let link = format!("/proc/{handle}/map_files/{:x}-{:x}", self.start, self.end);
        match access::ask_process(handle, move || access::locate(&link)) {
            Ok(found) => access::open(handle, &found),
            Err(error) if !self.path.starts_with('/') => Err(error),
            Err(_) => self.open_program(handle).unwrap_or_else(|| self.open_namesake(handle)),
        }
    }

    /// `None` unless it is the executable.
    fn open_program(&self, handle: u32) -> Option<io::Result<JobFile>> {
        let found = access::locate(format!("/proc/{handle}/exe")).ok()?;
        path_of(&found).ok()?.starts_with(&*self.path).then_some(())?;
        let is_other = |file: &JobFile| file.facts.inode != self.inode;
        Some(access::open(handle, &found)).filter(|opened| !opened.as_ref().is_ok_and(is_other))
    }

    /// The file that now has its name must be no secret from the target.
    fn open_namesake(&self, handle: u32) -> io::Result<JobFile> {
        let found = access::find(handle, Path::new(&*self.path)).map_err(|error| {
            if self.is_deleted && error.kind() == io::ErrorKind::NotFound {
                replaced()
            } else {
                error
            }
        })?;
        // The kernel gave the path without symbolic links, so it differs if one was followed.
        if path_of(&found)? != *self.path {
            return Err(replaced());
        }
        let file = access::open(handle, &found)?;
        // Overlay file systems can give one file two inode numbers.
        let is_public = file.facts.mode & u64::from(libc::S_IROTH) != 0;
        let is_same = file.facts.inode == self.inode || is_public && !self.is_deleted;
        if is_same { Ok(file) } else { Err(replaced()) }
    }

    /// Whether users would look for frames in it. Compilers of code at run time map deleted files.
    pub fn is_library_or_program(&self) -> bool {
        self.path.starts_with('/')
            && !self.path.starts_with("/dev/zero")
            && (!self.is_deleted || self.name().contains(".so") || self.name().contains("python"))
    }
}

fn path_of(file: &File) -> io::Result<String> {
    Ok(text::from_bytes(fs::read_link(access::link_to(file))?.as_os_str().as_bytes()))
}

fn replaced() -> io::Error {
    io::Error::other("it was deleted or replaced, and only root can open the old one")
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    };

    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::Mapping;

    #[test]
    fn a_name_leads_to_no_secret_and_to_no_fifo() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().canonicalize().unwrap().join(name);
        for (name, mode) in [("private", 0o600), ("public", 0o644)] {
            fs::write(path(name), name).unwrap();
            fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
        }
        symlink(path("private"), path("link")).unwrap();
        mkfifoat(CWD, path("fifo"), Mode::from(0o644)).unwrap();
        // Nothing is mapped there, as after an `munmap`.
        let opens = |name: &str, inode_of: &str| {
            let inode = path(inode_of).metadata().unwrap().ino();
            let path = path(name);
            let path = path.to_str().unwrap().into();
            let mapping = Mapping {
                start: 1,
                end: 2,
                offset: 0,
                inode,
                path,
                is_deleted: false,
                module: None,
            };
            mapping.open(std::process::id()).is_ok()
        };

        assert!(opens("private", "private") && opens("public", "private"));
        assert!(!opens("private", "public") && !opens("link", "private"));
        assert!(!opens("fifo", "fifo"));
    }
}
