//! The mapped files that are open, shared among all of the job's processes.

use std::{fs::File, io, os::fd::AsRawFd, rc::Rc};

use nix::sys::{
    memfd::{MFdFlags, memfd_create},
    resource::{Resource, getrlimit},
};
use rustc_hash::FxHashMap;

use super::{FileId, Mapping, Mappings, Module, table_budget::TableBudget};
use crate::{
    access::{self, JobFile},
    problem::reason,
};

/// With more files open than this, those that no process maps any more are closed.
const SOFT_MAX_OPEN: usize = 512;
/// The limit is this, or half of `RLIMIT_NOFILE` if that is less.
const MAX_OPEN: usize = 16_384;
const VDSO: &str = "[vdso]";

#[derive(Default)]
pub struct Modules {
    open: FxHashMap<FileId, Rc<Module>>,
    vdso: Option<Rc<Module>>,
    budget: Rc<TableBudget>,
}

impl Modules {
    /// Gives a mapping its module, if it has none. `tid` is any living thread of its process.
    pub fn open(&mut self, tid: u32, mapping: &mut Mapping) -> io::Result<()> {
        if mapping.module.is_some() {
            return Ok(());
        }
        if &*mapping.path == VDSO {
            self.vdso = self.vdso.take().or_else(|| self.add(own_vdso()?, mapping));
            mapping.module = self.vdso.clone();
            return Ok(());
        }
        mapping.module = match mapping.open(tid) {
            Ok(file) => self.add(file, mapping),
            // A process that is gone already has often used the same files as another.
            Err(error) => {
                let is_same = |module: &&Rc<Module>| {
                    module.id.inode == mapping.inode && module.path.ends_with(mapping.name())
                };
                Some(self.open.values().find(is_same).ok_or(error)?.clone())
            }
        };
        Ok(())
    }

    /// Gives all of a process's mappings their modules. Returns the files that cannot be opened.
    pub fn open_all(&mut self, tid: u32, mappings: &mut Mappings) -> Vec<(Mapping, io::Error)> {
        let open = |mapping: &mut Mapping| {
            let error = self.open(tid, mapping).err()?;
            mapping.is_library_or_program().then(|| (mapping.clone(), error))
        };
        let mut unopened = Vec::from_iter(mappings.iter_mut().filter_map(open));
        // It may have unmapped them meanwhile, or ended.
        if !unopened.is_empty()
            && let Some(now) = access::if_answered(|| Mappings::read(tid).unwrap_or_default())
        {
            unopened.retain(|(mapping, _)| now.iter().any(|other| other.path == mapping.path));
        }
        for (mapping, error) in &unopened {
            self.budget.warn(&mapping.path, &reason(error));
        }
        unopened
    }

    pub fn get(&self, id: &FileId) -> Option<&Module> {
        self.open.get(id).map(Rc::as_ref)
    }

    /// A warning for each file that could not be read since the last call.
    pub fn take_refusals(&self) -> Vec<String> {
        self.budget.take_warnings()
    }

    /// The module of a mapping whose file is open already.
    pub fn add(&mut self, file: JobFile, mapping: &Mapping) -> Option<Rc<Module>> {
        let limit =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |(soft, _)| soft as usize / 2);
        let limit = limit.min(MAX_OPEN);
        if self.open.len() >= SOFT_MAX_OPEN.min(limit) {
            self.open.retain(|_, module| Rc::strong_count(module) > 1);
        }
        let id = FileId::of(&file);
        let path = mapping.path.clone();
        if self.open.len() >= limit && !self.open.contains_key(&id) {
            self.budget.warn(&path, &format!("the job maps over {limit} files of code"));
            return None;
        }
        let module = || Rc::new(Module::new(file, path, self.budget.clone()));
        Some(self.open.entry(id).or_insert_with(module).clone())
    }
}

/// Our own vDSO, which is the same as every other process's.
fn own_vdso() -> Option<JobFile> {
    let own = Mappings::read(std::process::id()).ok()?;
    let vdso = own.iter().find(|mapping| &*mapping.path == VDSO)?;
    let length = (vdso.end - vdso.start) as usize;
    let file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    // Under another namespace's `/proc`, those mappings are not ours, and only the length holds.
    // SAFETY: only the kernel reads the memory, and it fails on a bad address.
    let written = unsafe {
        libc::write(file.as_raw_fd(), libc::getauxval(libc::AT_SYSINFO_EHDR) as *const _, length)
    };
    JobFile::local(file).ok().filter(|_| written == length as isize)
}
