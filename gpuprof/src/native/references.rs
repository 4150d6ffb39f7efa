//! What the code of one function refers to.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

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

use super::{
    Elf, Module,
    code::{IS_ARM64, Reference, references},
};
use crate::text;

/// Longer functions are not read.
const LONGEST_FUNCTION: u64 = 16 << 10;
const LONGEST_NAME: usize = 64;
const PLT_ENTRY: u64 = 16;
/// How the linker names its stepping stones to what is beyond the reach of an arm64 call.
const VENEER: &str = "_veneer";
const VENEER_BYTES: u64 = 12;

/// The words that the loader fills with the addresses of symbols, by their own addresses.
pub struct Slots(FxHashMap<u64, Slot>);

struct Slot {
    /// The symbol's address, if this file defines it, and where in the file its name is.
    address: u64,
    name: u64,
}

impl Slots {
    pub fn read(file: &File, elf: &Elf) -> Option<Self> {
        let (symbols, names) =
            (elf.section(".dynsym")?.read(file)?, elf.section(".dynstr")?.offset);
        let symbols: &[Sym64<_>] = slice_from_all_bytes(&symbols).ok()?;
        let slot = |relocation: &Rela64<LittleEndian>| {
            let kind = relocation.r_type(LittleEndian, false);
            let symbol = symbols.get(relocation.r_sym(LittleEndian, false) as usize)?;
            let name = names.checked_add(symbol.st_name(LittleEndian).into())?;
            let slot = Slot { address: symbol.st_value(LittleEndian), name };
            let kinds = match IS_ARM64 {
                true => [R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT],
                false => [R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT],
            };
            kinds.contains(&kind).then_some((relocation.r_offset.get(LittleEndian), slot))
        };
        let mut slots = FxHashMap::default();
        for table in [".rela.dyn", ".rela.plt"].iter().filter_map(|it| elf.section(it)?.read(file))
        {
            slots.extend(slice_from_all_bytes(&table).ok()?.iter().filter_map(slot));
        }
        Some(Self(slots))
    }
}

impl Module {
    /// The linked addresses that a function loads as values.
    pub fn addresses_taken(&self, function: Range<u64>) -> Vec<u64> {
        let taken = |reference| match reference {
            Reference::Address(address) => Some(address),
            Reference::Load(place) => Some(self.slot_at(place)?.address),
            _ => None,
        };
        self.references(function).into_iter().filter_map(taken).collect()
    }

    /// Whether a function calls the one with this short symbol, in this file or in another.
    pub fn calls(&self, function: Range<u64>, symbol: &str) -> bool {
        let callee = |reference| match reference {
            Reference::Call(target) => self.callee_at(self.past_veneer(target).unwrap_or(target)),
            Reference::CallThrough(place) => self.imported_at(place),
            _ => None,
        };
        self.references(function).into_iter().filter_map(callee).any(|name| name == symbol)
    }

    fn past_veneer(&self, target: u64) -> Option<u64> {
        if !IS_ARM64 || self.symbol_at(target).is_some_and(|(name, _)| !name.ends_with(VENEER)) {
            return None;
        }
        match self.references(target..target.saturating_add(VENEER_BYTES))[..] {
            [Reference::Address(_), Reference::Call(beyond)] => Some(beyond),
            _ => None,
        }
    }

    fn callee_at(&self, target: u64) -> Option<String> {
        let through_plt =
            || match *self.references(target..target.saturating_add(PLT_ENTRY)).first()? {
                Reference::Load(place) | Reference::CallThrough(place) => self.imported_at(place),
                _ => None,
            };
        self.symbol_at(target).map(|(name, _)| name).or_else(through_plt)
    }

    fn imported_at(&self, place: u64) -> Option<String> {
        let mut name = [0; LONGEST_NAME];
        self.file.read_at(&mut name, self.slot_at(place)?.name).ok()?;
        Some(text::from_c_buffer(&name))
    }

    fn references(&self, range: Range<u64>) -> Vec<Reference> {
        let length = range.end.saturating_sub(range.start);
        let mut code = vec![0; if length <= LONGEST_FUNCTION { length as usize } else { 0 }];
        let read = self.layout().and_then(|elf| elf.read_at(&self.file, range.start, &mut code));
        references(read.map_or(&[], |()| &code), range.start)
    }

    fn slot_at(&self, place: u64) -> Option<&Slot> {
        self.slots()?.0.get(&place)
    }
}
