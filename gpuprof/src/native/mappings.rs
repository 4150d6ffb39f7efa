//! A process's executable mappings, and opening the files behind them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    rc::Rc,
    sync::Arc,
};

use super::{Module, elf::MappedRange};
use crate::{
    access::{self, JobFile},
    proc::read_stat,
    text,
};

/// A file's code in a process.
#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The position of `start` in the file.
    pub offset: u64,
    pub inode: u64,
    /// As the process sees it. Only the file's name, until `/proc` has been read.
    pub path: Arc<str>,
    pub is_deleted: bool,
    /// The file itself, once opened.
    pub module: Option<Rc<Module>>,
}

impl Mapping {
    pub fn name(&self) -> &str {
        text::file_name(&self.path)
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        (address - self.start).wrapping_add(self.offset)
    }

    /// Opens the very file that is mapped, even if it is in a container or was deleted. The job
    /// chose that file, and can put another in its place.
    ///
    /// `tid` is any living thread of the process.
    pub fn open(&self, tid: u32) -> io::Result<JobFile> {
        // This way needs CAP_SYS_ADMIN.
        let link = format!("/proc/{tid}/map_files/{:x}-{:x}", self.start, self.end);
        match access::ask_process(tid, move || access::locate(&link)) {
            Ok(found) => access::open(tid, &found),
            Err(error) if !self.path.starts_with('/') => Err(error),
            Err(_) => self.open_program(tid).unwrap_or_else(|| self.open_by_path(tid)),
        }
    }

    /// `None` unless it is the executable.
    fn open_program(&self, tid: u32) -> Option<io::Result<JobFile>> {
        let found = access::locate(format!("/proc/{tid}/exe")).ok()?;
        path_of(&found).ok()?.starts_with(&*self.path).then_some(())?;
        let is_other = |file: &JobFile| file.facts.inode != self.inode;
        Some(access::open(tid, &found)).filter(|opened| !opened.as_ref().is_ok_and(is_other))
    }

    /// Opens it by its path, which must not lead to a file that the job may not read.
    fn open_by_path(&self, tid: u32) -> io::Result<JobFile> {
        let found = access::find(tid, Path::new(&*self.path)).map_err(|error| {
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
        let file = access::open(tid, &found)?;
        // Overlay file systems can give one file two inode numbers.
        let is_public = file.facts.mode & u64::from(libc::S_IROTH) != 0;
        let is_same = file.facts.inode == self.inode || is_public && !self.is_deleted;
        if is_same { Ok(file) } else { Err(replaced()) }
    }

    /// Whether users expect frames from it to have names. JIT compilers map deleted files.
    pub fn is_library_or_program(&self) -> bool {
        self.path.starts_with('/')
            && !self.path.starts_with("/dev/zero")
            && (!self.is_deleted || self.name().contains(".so") || self.name().contains("python"))
    }
}

impl From<&Mapping> for MappedRange {
    fn from(mapping: &Mapping) -> Self {
        Self { addresses: mapping.start..mapping.end, file_offset: mapping.offset }
    }
}

/// The executable mappings of one process, by address.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn read(pid: u32) -> io::Result<Self> {
        let listing = access::ask_process(pid, move || fs::read(format!("/proc/{pid}/maps")))?;
        let mappings = listing.split(|&byte| byte == b'\n').filter_map(parse_line);
        Ok(Self(mappings.map(|mapping| (mapping.start, mapping)).collect()))
    }

    /// Adds a mapping, in place of those that it overlaps.
    pub fn insert(&mut self, mapping: Mapping) {
        while let Some((&start, last)) = self.0.range(..mapping.end).next_back()
            && last.end > mapping.start
        {
            self.0.remove(&start);
        }
        self.0.insert(mapping.start, mapping);
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// The code of the executable. `stat` on `/proc/PID/exe` would ask its file system.
    pub fn program(&self, tid: u32) -> Option<&Mapping> {
        self.find(read_stat(tid)?.startcode)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Mapping> {
        self.0.values_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }
}

/// Parses `start-end permissions offset device inode path`. The path may hold any bytes, which
/// procfs would refuse.
fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();

    let (start, end) = field()?.split_once('-')?;
    if !field()?.contains('x') {
        return None;
    }
    let offset = hex(field()?)?;
    let _device = field()?;
    let inode = field()?.parse().ok()?;
    let path = fields.next()?.trim_ascii_start();
    let former_path = path.strip_suffix(b" (deleted)");
    let path = text::from_bytes(former_path.unwrap_or(path));
    let is_deleted = former_path.is_some();
    let start = hex(start)?;
    let end = hex(end)?;
    (!path.is_empty()).then(|| Mapping {
        start,
        end,
        offset,
        inode,
        path: path.into(),
        is_deleted,
        module: None,
    })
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
    fn opening_by_path_refuses_private_files_links_and_fifos() {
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
