//! Opens the file behind a mapping. The target chose that file, and can put another in its place.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, OpenOptionsExt},
        },
    },
};

use super::Mapping;
use crate::text;

impl Mapping {
    /// Opens the very file that is mapped, even if it is in a container or was deleted.
    ///
    /// `handle` is a living thread of the process.
    pub fn open(&self, handle: u32) -> io::Result<File> {
        // Merely opening a device or a FIFO has effects, so it is only found at first.
        let find = |path: &str| {
            let mut options = File::options();
            options.read(true).custom_flags(libc::O_PATH).open(format!("/proc/{handle}/{path}"))
        };
        let if_same = |file: File| match file.metadata()?.ino() == self.inode {
            true => Ok(file),
            false => Err(replaced()),
        };
        // The first way needs CAP_SYS_ADMIN.
        let found = find(&format!("map_files/{:x}-{:x}", self.start, self.end))
            .or_else(|_| find("exe").and_then(if_same))
            .or_else(|_| self.check_namesake(find(&format!("root{}", self.path))?))?;
        if !found.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // The target may hold a lease on it.
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(&found))
    }

    /// The file that now has its name must be no secret from the target.
    fn check_namesake(&self, file: File) -> io::Result<File> {
        let facts = file.metadata()?;
        // The kernel gave the path without symbolic links, so it differs if one was followed.
        let path = text::from_bytes(fs::read_link(link_to(&file))?.as_os_str().as_bytes());
        // Overlay file systems can give one file two inode numbers.
        let is_public = facts.mode() & libc::S_IROTH != 0;
        let is_same = facts.ino() == self.inode || is_public && !self.is_deleted;
        if is_same && path == *self.path { Ok(file) } else { Err(replaced()) }
    }
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn replaced() -> io::Error {
    io::Error::other("it was replaced, and only root can open the old one")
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
            let (inode, path) = (path(inode_of).metadata().unwrap().ino(), path(name));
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
