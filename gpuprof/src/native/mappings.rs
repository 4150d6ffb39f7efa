use std::{collections::BTreeMap, fs, io, rc::Rc, sync::Arc};

use super::Module;
use crate::{
    access::{self, JobFile},
    text,
};

/// Tells files apart, whatever their paths, and a rewritten file from what it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    pub inode: u64,
    /// Its ctime, which a rewrite moves, and so does an overlay that copies it up.
    changed: [i64; 2],
}

impl FileId {
    pub fn of(file: &JobFile) -> Self {
        Self { device: file.facts.device, inode: file.facts.inode, changed: file.facts.changed }
    }
}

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
    pub fn program(&self, handle: u32) -> Option<&Mapping> {
        self.find(procfs::process::Process::new(handle as i32).ok()?.stat().ok()?.startcode)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Mapping> {
        self.0.values_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }
}

/// Parses `start-end permissions offset device inode path`. The path may hold any bytes.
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
