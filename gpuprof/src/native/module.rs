//! The files of machine code that the job has mapped. Each is opened early, since its process may
//! soon be gone, and read late, since most are never on a stack.

use std::{cell::OnceCell, fs::File, io::Write, rc::Rc, sync::Arc};

use iced_x86::{Decoder, DecoderOptions};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rustc_hash::FxHashMap;

use super::{Elf, FileId, Mapping, Mappings, symbols::Symbols, tables::Tables};
use crate::text;

/// With more files open than this, those that no process maps any more are closed.
const KEPT_OPEN: usize = 512;
const VDSO: &str = "[vdso]";

/// The longest near call, and the shortest.
const CALL_BYTES: std::ops::RangeInclusive<usize> = 2..=7;
/// The first function of the loader, or of an old program, has no unwind table. It is shorter than this.
const ENTRY_BYTES: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    Direct,
    Indirect,
}

pub struct Module {
    pub file: File,
    pub id: FileId,
    pub path: Arc<str>,
    layout: OnceCell<Option<Elf>>,
    tables: OnceCell<Option<Tables>>,
    symbols: OnceCell<Option<Symbols>>,
}

impl Module {
    pub fn layout(&self) -> Option<&Elf> {
        self.layout.get_or_init(|| Elf::read_layout(&self.file).ok()).as_ref()
    }

    pub(super) fn tables(&self) -> Option<&Tables> {
        self.tables.get_or_init(|| Tables::read(&self.file, self.layout()?)).as_ref()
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
        let mut code = [0; *CALL_BYTES.end()];
        self.layout()?.read_at(&self.file, address.checked_sub(code.len() as u64)?, &mut code)?;
        CALL_BYTES.rev().find_map(|length| {
            let call =
                Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
            let kind = call.is_call_near().then_some(CallKind::Direct);
            kind.or(call.is_call_near_indirect().then_some(CallKind::Indirect))
                .filter(|_| call.len() == length)
        })
    }

    /// The demangled name of the function at a linked address.
    pub fn function_at(&self, address: u64) -> Option<Arc<str>> {
        let symbols = self.symbols.get_or_init(|| Symbols::read(&self.file, self.layout()?));
        symbols.as_ref()?.name_at(&self.file, address)
    }
}

#[derive(Default)]
pub struct Modules {
    open: FxHashMap<FileId, Rc<Module>>,
    vdso: Option<Rc<Module>>,
}

impl Modules {
    /// Gives a mapping its module, if it has none. `handle` is a living thread of its process.
    pub fn open(&mut self, handle: u32, mapping: &mut Mapping) {
        if mapping.module.is_some() {
            return;
        }
        if &*mapping.path == VDSO {
            self.vdso = self.vdso.take().or_else(|| self.add(own_vdso()?, mapping));
            return mapping.module = self.vdso.clone();
        }
        let opened = mapping.open(handle).ok().and_then(|file| self.add(file, mapping));
        // A process that is gone already has often used the same files as another.
        mapping.module = opened.or_else(|| {
            let is_same = |module: &&Rc<Module>| {
                module.id.inode == mapping.inode && module.path.ends_with(mapping.name())
            };
            self.open.values().find(is_same).cloned()
        });
    }

    fn add(&mut self, file: File, mapping: &Mapping) -> Option<Rc<Module>> {
        if self.open.len() > KEPT_OPEN {
            self.open.retain(|_, module| Rc::strong_count(module) > 1);
        }
        let (id, path) = (FileId::of(&file).ok()?, mapping.path.clone());
        let (layout, tables, symbols) = Default::default();
        let module = || Rc::new(Module { file, id, path, layout, tables, symbols });
        Some(self.open.entry(id).or_insert_with(module).clone())
    }
}

/// The kernel gives every process the same one.
fn own_vdso() -> Option<File> {
    let own = Mappings::read(std::process::id()).ok()?;
    let vdso = own.iter().find(|mapping| &*mapping.path == VDSO)?;
    // SAFETY: the kernel keeps it mapped and readable for the life of the process.
    let image = unsafe {
        std::slice::from_raw_parts(vdso.start as *const u8, (vdso.end - vdso.start) as usize)
    };
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(image).ok()?;
    Some(file)
}
