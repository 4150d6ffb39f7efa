//! The files of machine code that the job has mapped. Each is opened early, since its process may
//! soon be gone, and read late, since most are never on a stack.

use std::{
    cell::{Cell, OnceCell, RefCell},
    fs::File,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
    rc::Rc,
    sync::Arc,
};

use nix::sys::{
    memfd::{MFdFlags, memfd_create},
    resource::{Resource, getrlimit},
};
use object::elf::ELFMAG;
use rustc_hash::FxHashMap;

use super::{
    Elf, FileId, Mapping, Mappings,
    allowance::Allowance,
    code::{CallKind, LONGEST_CALL, last_call},
    references::Slots,
    symbols::Symbols,
    tables::Tables,
};
use crate::{
    access::{self, JobFile},
    problem::reason,
    text,
};

/// With more files open than this, those that no process maps any more are closed.
const KEPT_OPEN: usize = 512;
/// Nor more than half of what the process may open, which leaves room for all else.
const MOST_OPEN: usize = 16_384;
const VDSO: &str = "[vdso]";

/// The first function of the loader, or of an old program, has no unwind table. It is shorter than this.
const ENTRY_BYTES: u64 = 64;

pub struct Module {
    pub file: JobFile,
    pub id: FileId,
    pub path: Arc<str>,
    layout: OnceCell<Option<Elf>>,
    tables: OnceCell<Option<Tables>>,
    symbols: OnceCell<Option<Symbols>>,
    slots: OnceCell<Option<Slots>>,
    /// The symbols of the addresses that its code has been seen to call.
    pub(super) callees: RefCell<FxHashMap<u64, Option<Arc<str>>>>,
    allowance: Rc<Allowance>,
    /// What it has taken of that.
    taken: Cell<u64>,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.allowance.give_back(self.taken.get());
    }
}

impl Module {
    pub fn layout(&self) -> Option<&Elf> {
        let read = || Elf::read_layout(&self.file).inspect_err(|error| self.refuse(error)).ok();
        self.once(&self.layout, read)
    }

    /// Keeps what `read` gives, unless the file system was silent. It may yet come back.
    fn once<'a, T>(
        &self,
        cell: &'a OnceCell<Option<T>>,
        read: impl FnOnce() -> Option<T>,
    ) -> Option<&'a T> {
        if let Some(known) = cell.get() {
            return known.as_ref();
        }
        let value = self.if_answered(read)?;
        cell.get_or_init(|| value).as_ref()
    }

    /// What `read` gives, or else a note that the file system was silent.
    pub fn if_answered<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let value = access::if_answered(read);
        if value.is_none() {
            self.allowance.refuse(&self.path, access::NO_ANSWER);
        }
        value
    }

    /// Its layout, with the exported symbols that are `wanted`.
    pub fn exports(&self, wanted: impl Fn(&str) -> bool) -> Option<Elf> {
        Elf::read(&self.file, wanted).inspect_err(|error| self.refuse(error)).ok()
    }

    fn refuse(&self, error: &anyhow::Error) {
        // Compilers of code at run time map files of their own making.
        let mut start = [0; ELFMAG.len()];
        match self.file.read_at(&mut start, 0) {
            Ok(_) if start != ELFMAG => {}
            Ok(_) => self.allowance.refuse(&self.path, &error.to_string()),
            Err(error) => self.allowance.refuse(&self.path, &reason(&error)),
        }
    }

    /// Reads what is made of these sections, or tells why not. Without the first there is nothing.
    fn load<T>(&self, sections: &[&str], read: fn(&JobFile, &Elf) -> Option<T>) -> Option<T> {
        let elf = self.layout()?;
        elf.section(sections[0])?;
        let attempt = || {
            let lengths =
                sections.iter().filter_map(|it| Some(elf.section(it)?.checked_length(it)));
            let bytes = lengths.sum::<anyhow::Result<u64>>().map_err(|error| error.to_string())?;
            self.allowance.take(bytes)?;
            let Some(contents) = self.if_answered(|| read(&self.file, elf)).flatten() else {
                self.allowance.give_back(bytes);
                return Err(format!("its {} is cut short or malformed", sections[0]));
            };
            self.taken.set(self.taken.get() + bytes);
            Ok(contents)
        };
        attempt().inspect_err(|why| self.allowance.refuse(&self.path, why)).ok()
    }

    pub(super) fn tables(&self) -> Option<&Tables> {
        self.once(&self.tables, || self.load(&[".eh_frame", ".eh_frame_hdr"], Tables::read))
    }

    /// Whether a linked address is in the code that a process starts with.
    pub(super) fn is_entry(&self, address: u64) -> bool {
        let is_loader = text::file_name(&self.path).starts_with("ld-");
        self.layout().is_some_and(|elf| {
            (is_loader || elf.section(".interp").is_some())
                && address.wrapping_sub(elf.entry) < ENTRY_BYTES
        })
    }

    /// The call that ends at a linked address, if the bytes there can be read as one.
    pub(super) fn call_before(&self, address: u64) -> Option<CallKind> {
        let mut code = [0; LONGEST_CALL];
        self.layout()?.read_at(&self.file, address.checked_sub(code.len() as u64)?, &mut code)?;
        last_call(&code)
    }

    /// The demangled name of the function at a linked address.
    pub fn function_at(&self, address: u64) -> Option<Arc<str>> {
        let symbols = self.symbols()?;
        self.if_answered(|| symbols.name_at(&self.file, address))?
    }

    /// Its symbol, and the addresses that it covers.
    pub fn symbol_at(&self, address: u64) -> Option<(String, Range<u64>)> {
        self.symbols()?.symbol_at(&self.file, address)
    }

    fn symbols(&self) -> Option<&Symbols> {
        let read = || {
            let is_whole = self.layout()?.section(".symtab").is_some();
            self.load(&[if is_whole { ".symtab" } else { ".dynsym" }], Symbols::read)
        };
        self.once(&self.symbols, read)
    }

    pub(super) fn slots(&self) -> Option<&Slots> {
        let read = || self.load(&[".dynsym", ".rela.dyn", ".rela.plt"], Slots::read);
        self.once(&self.slots, read)
    }
}

#[derive(Default)]
pub struct Modules {
    open: FxHashMap<FileId, Rc<Module>>,
    vdso: Option<Rc<Module>>,
    allowance: Rc<Allowance>,
}

impl Modules {
    /// Gives a mapping its module, if it has none. `handle` is a living thread of its process.
    pub fn open(&mut self, handle: u32, mapping: &mut Mapping) -> io::Result<()> {
        if mapping.module.is_some() {
            return Ok(());
        }
        if &*mapping.path == VDSO {
            self.vdso = self.vdso.take().or_else(|| self.add(own_vdso()?, mapping));
            mapping.module = self.vdso.clone();
            return Ok(());
        }
        mapping.module = match mapping.open(handle) {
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
    pub fn open_all(&mut self, handle: u32, mappings: &mut Mappings) -> Vec<(Mapping, io::Error)> {
        let open = |mapping: &mut Mapping| {
            let error = self.open(handle, mapping).err()?;
            mapping.is_library_or_program().then(|| (mapping.clone(), error))
        };
        let mut unopened = Vec::from_iter(mappings.iter_mut().filter_map(open));
        // It may have unmapped them meanwhile, or ended.
        if !unopened.is_empty()
            && let Some(now) = access::if_answered(|| Mappings::read(handle).unwrap_or_default())
        {
            unopened.retain(|(mapping, _)| now.iter().any(|other| other.path == mapping.path));
        }
        for (mapping, error) in &unopened {
            self.allowance.refuse(&mapping.path, &reason(error));
        }
        unopened
    }

    pub fn get(&self, id: &FileId) -> Option<&Module> {
        self.open.get(id).map(Rc::as_ref)
    }

    /// A sentence for each file that was found wanting since the last call.
    pub fn take_refusals(&self) -> Vec<String> {
        self.allowance.take_refusals()
    }

    /// The module of a mapping whose file is open already.
    pub fn add(&mut self, file: JobFile, mapping: &Mapping) -> Option<Rc<Module>> {
        let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |it| it.0 as usize / 2);
        let most = most.min(MOST_OPEN);
        if self.open.len() >= KEPT_OPEN.min(most) {
            self.open.retain(|_, module| Rc::strong_count(module) > 1);
        }
        let id = FileId::of(&file);
        let path = mapping.path.clone();
        if self.open.len() >= most && !self.open.contains_key(&id) {
            self.allowance.refuse(&path, &format!("the job maps over {most} files of code"));
            return None;
        }
        let (layout, tables, symbols, slots, callees, taken) = Default::default();
        let allowance = self.allowance.clone();
        let module = || {
            Rc::new(Module {
                file,
                id,
                path,
                layout,
                tables,
                symbols,
                slots,
                callees,
                allowance,
                taken,
            })
        };
        Some(self.open.entry(id).or_insert_with(module).clone())
    }
}

/// The kernel gives every process the same one.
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
