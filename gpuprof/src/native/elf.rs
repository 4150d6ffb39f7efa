use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Result, ensure};
use object::{
    Endianness, ReadCache, SectionIndex,
    elf::{EM_X86_64, FileHeader64, PF_X, PT_LOAD, SHT_DYNSYM},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};
use rustc_hash::FxHashMap;

use super::Mapping;

/// Far above the largest real table, libtorch's.
const MAX_TABLE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// As linked: add the load bias to find it in a process.
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
struct Segment {
    address: u64,
    offset: u64,
    length: u64,
    executable: bool,
}

/// The layout of an ELF file, and some of the symbols that it exports.
#[derive(Debug)]
pub struct Elf {
    segments: Vec<Segment>,
    pub symbols: FxHashMap<String, Symbol>,
}

impl Elf {
    /// Reads with `read`, not `mmap`: a file that shrinks must not kill the agent.
    pub fn read(file: &File, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<Endianness>::parse(data)?;
        let endian = header.endian()?;
        ensure!(header.e_machine(endian) == EM_X86_64, "it is not for x86-64");

        let loaded = header.program_headers(endian, data)?.iter();
        let segments = loaded
            .filter(|segment| segment.p_type(endian) == PT_LOAD)
            .map(|segment| Segment {
                address: segment.p_vaddr(endian),
                offset: segment.p_offset(endian),
                length: segment.p_filesz(endian),
                executable: segment.p_flags(endian) & PF_X != 0,
            })
            .collect();

        let sections = header.sections(endian, data)?;
        let mut symbols = FxHashMap::default();
        if let Some(table) = sections.iter().find(|section| section.sh_type(endian) == SHT_DYNSYM) {
            let names = sections.section(SectionIndex(table.sh_link(endian) as usize))?;
            let bytes = table.sh_size(endian).max(names.sh_size(endian));
            ensure!(bytes <= MAX_TABLE_BYTES, "its symbol table is too large");
            let names = names.data(endian, data)?;
            let names = object::StringTable::new(names, 0, names.len() as u64);
            for symbol in table.data_as_array::<object::elf::Sym64<_>, _>(endian, data)? {
                if !symbol.is_undefined(endian)
                    && let Ok(Ok(name)) = symbol.name(endian, names).map(str::from_utf8)
                    && wanted(name)
                {
                    let (address, size) = (symbol.st_value(endian), symbol.st_size(endian));
                    symbols.insert(name.to_owned(), Symbol { address, size });
                }
            }
        }
        Ok(Self { segments, symbols })
    }

    /// The position in the file of a linked address.
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let inside = address.checked_sub(segment.address).filter(|&at| at < segment.length)?;
            segment.offset.checked_add(inside)
        })
    }

    /// Fills `into` from a linked address in `file`, which must be the one that was read.
    pub fn read_at(&self, file: &File, address: u64, into: &mut [u8]) -> Option<()> {
        file.read_exact_at(into, self.file_offset(address)?).ok()
    }

    /// What to add to a linked address, given one of this file's executable mappings.
    pub fn load_bias(&self, mapping: &Mapping) -> Option<u64> {
        let mapped_end = mapping.file_offset(mapping.end);
        let segment = self.segments.iter().find(|segment| {
            segment.executable
                && segment.offset < mapped_end
                && mapping.offset < segment.offset.saturating_add(segment.length)
        })?;
        let file_start = mapping.start.wrapping_sub(mapping.offset);
        Some(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address))
    }
}
