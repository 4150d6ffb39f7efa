//! The global offset table: the words that the loader fills with the addresses of symbols.

use object::{
    LittleEndian,
    elf::{
        R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, Rela64,
        Sym64,
    },
    pod::slice_from_all_bytes,
    read::elf::Sym,
};
use rustc_hash::FxHashMap;

use super::{Elf, code::IS_ARM64};
use crate::access::JobFile;

/// The entries, by their own linked addresses.
pub struct Got(FxHashMap<u64, GotEntry>);

pub struct GotEntry {
    /// The symbol's address, or zero if another file defines it.
    pub address: u64,
    /// Where in the file the symbol's name is.
    pub name_offset: u64,
}

impl Got {
    pub fn read(file: &JobFile, elf: &Elf) -> Option<Self> {
        let symbols = elf.section(".dynsym")?.read(file)?;
        let names = elf.section(".dynstr")?.offset;
        let symbols: &[Sym64<_>] = slice_from_all_bytes(&symbols).ok()?;
        let kinds = match IS_ARM64 {
            true => [R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT],
            false => [R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT],
        };
        let entry = |relocation: &Rela64<LittleEndian>| {
            let kind = relocation.r_type(LittleEndian, false);
            let symbol = symbols.get(relocation.r_sym(LittleEndian, false) as usize)?;
            let name_offset = names.checked_add(symbol.st_name(LittleEndian).into())?;
            let entry = GotEntry { address: symbol.st_value(LittleEndian), name_offset };
            kinds.contains(&kind).then_some((relocation.r_offset.get(LittleEndian), entry))
        };
        let read_section = |name| elf.section(name)?.read(file);
        let mut entries = FxHashMap::default();
        for table in [".rela.dyn", ".rela.plt"].into_iter().filter_map(read_section) {
            entries.extend(slice_from_all_bytes(&table).ok()?.iter().filter_map(entry));
        }
        Some(Self(entries))
    }

    pub fn entry_at(&self, address: u64) -> Option<&GotEntry> {
        self.0.get(&address)
    }
}
