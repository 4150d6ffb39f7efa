//! Reads the layout and symbols of an ELF file, which may be malformed.

use std::{ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use object::{
    LittleEndian, ReadCache,
    elf::{EM_AARCH64, EM_X86_64, FileHeader64, PF_W, PF_X, PT_LOAD, SHT_NOBITS, Sym64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};
use rustc_hash::FxHashMap;

use super::code::IS_ARM64;
use crate::access::JobFile;

/// Far above the largest real table, libtorch's.
const MAX_SECTION_BYTES: u64 = 256 << 20;
/// For segments and for sections. Real files have a few dozen; a sparse one can claim billions.
const MAX_HEADERS: usize = 1024;
/// No section or symbol that is looked for has a longer name.
const MAX_NAME_BYTES: usize = 256;
const MAX_LOCAL_SYMBOLS: usize = 64;
/// A whole number of symbols.
const PIECE_BYTES: usize = size_of::<Sym64<LittleEndian>>() << 13;

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// As linked: add the load bias to find it in a process.
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Section {
    address: u64,
    pub offset: u64,
    length: u64,
}

impl Section {
    pub fn addresses(self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length)
    }

    /// Its length, or why it is not read.
    pub fn checked_length(self, name: &str) -> Result<u64> {
        ensure!(self.length <= MAX_SECTION_BYTES, "its {name} is over 256 MiB");
        Ok(self.length)
    }

    /// With `read`, not `mmap`: a file that shrinks must not kill the recorder with `SIGBUS`.
    pub fn read(self, file: &JobFile) -> Option<Vec<u8>> {
        let mut bytes =
            vec![0; (self.length <= MAX_SECTION_BYTES).then_some(self.length)? as usize];
        file.read_exact_at(&mut bytes, self.offset).ok().map(|()| bytes)
    }

    /// Calls `visit` with each piece and its offset. A piece runs on into the next by `overlap`.
    fn scan(
        self,
        file: &JobFile,
        name: &str,
        overlap: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let length = self.checked_length(name)? as usize;
        let mut buffer = vec![0; PIECE_BYTES + overlap];
        for start in (0..length).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..(length - start).min(PIECE_BYTES + overlap)];
            file.read_exact_at(piece, self.offset.saturating_add(start as u64))
                .with_context(|| format!("its {name} is cut short"))?;
            visit(start, piece);
        }
        Ok(())
    }
}

/// A table may lack NULs, and each symbol would then search all of it.
fn leading_name(strings: &[u8]) -> Option<&str> {
    let end = memchr::memchr(0, &strings[..strings.len().min(MAX_NAME_BYTES)])?;
    str::from_utf8(&strings[..end]).ok()
}

#[derive(Debug)]
struct Segment {
    contents: Section,
    /// With the zeros that follow its contents.
    memory_length: u64,
    flags: u32,
}

/// Where a part of a file lies in a process.
pub struct MappedRange {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

/// The layout of an ELF file, and some of its symbols.
#[derive(Debug)]
pub struct Elf {
    /// Where a program starts, as linked.
    pub entry: u64,
    segments: Vec<Segment>,
    sections: FxHashMap<Vec<u8>, Section>,
    pub symbols: FxHashMap<String, Symbol>,
}

impl Elf {
    /// Reads no symbols.
    pub fn read_layout(file: &JobFile) -> Result<Self> {
        Self::read_layout_for(file, IS_ARM64)
    }

    /// The same for a file of arm64's, or else of x86-64's, whatever this machine is.
    pub fn read_layout_for(file: &JobFile, is_arm64: bool) -> Result<Self> {
        let data = &ReadCache::new(file.reader());
        let endian = LittleEndian;
        let header = FileHeader64::<LittleEndian>::parse(data)?;
        let (machine, name) = if is_arm64 { (EM_AARCH64, "arm64") } else { (EM_X86_64, "x86-64") };
        ensure!(header.e_machine(endian) == machine, "it is not for {name}");

        let count = header.phnum(endian, data)?.max(header.shnum(endian, data)?);
        ensure!(count <= MAX_HEADERS, "it has over {MAX_HEADERS} sections or segments");

        let loaded = header.program_headers(endian, data)?.iter();
        let segments = loaded
            .filter(|segment| segment.p_type(endian) == PT_LOAD)
            .map(|segment| Segment {
                contents: Section {
                    address: segment.p_vaddr(endian),
                    offset: segment.p_offset(endian),
                    length: segment.p_filesz(endian),
                },
                memory_length: segment.p_memsz(endian),
                flags: segment.p_flags(endian),
            })
            .collect();

        let table = header.sections(endian, data)?;
        let stored = table.iter().filter(|section| section.sh_type(endian) != SHT_NOBITS);
        let sections = stored
            .filter_map(|section| {
                let address = section.sh_addr(endian);
                let offset = section.sh_offset(endian);
                let name = table.section_name(endian, section).ok();
                let name = name.filter(|name| name.len() <= MAX_NAME_BYTES)?.to_vec();
                Some((name, Section { address, offset, length: section.sh_size(endian) }))
            })
            .collect();
        Ok(Self {
            entry: header.e_entry(endian),
            segments,
            sections,
            symbols: FxHashMap::default(),
        })
    }

    /// Also reads the exported symbols that are `wanted`.
    pub fn read(file: &JobFile, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut elf = Self::read_layout(file)?;
        elf.add_exports(file, wanted)?;
        Ok(elf)
    }

    pub fn add_exports(&mut self, file: &JobFile, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let contents = |name| -> Result<_> {
            let Some(table) = self.section(name) else { return Ok(Vec::new()) };
            table.checked_length(name)?;
            table.read(file).with_context(|| format!("its {name} is cut short"))
        };
        let symbols = contents(".dynsym")?;
        let names = contents(".dynstr")?;
        let name_at = |start| leading_name(names.get(start..)?).filter(|name| wanted(name));
        self.add_symbols(&symbols, name_at);
        Ok(())
    }

    /// Adds the `wanted` symbols that start with one of `prefixes`, from the full symbol table.
    ///
    /// That is read a piece at a time, as libtorch's names come to 70 MB.
    pub fn add_local_symbols(
        &mut self,
        file: &JobFile,
        prefixes: &[&str],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let tables = self.section(".symtab").zip(self.section(".strtab"));
        let Some((symbols, strings)) = tables.filter(|_| !prefixes.is_empty()) else {
            return Ok(());
        };
        let mut names = FxHashMap::default();
        strings.scan(file, ".strtab", MAX_NAME_BYTES, |start, piece| {
            let found = prefixes.iter().flat_map(|prefix| memmem::find_iter(piece, prefix));
            let found = found.filter_map(|at| Some((start + at, leading_name(&piece[at..])?)));
            let found =
                found.filter(|(_, name)| wanted(name)).take(MAX_LOCAL_SYMBOLS - names.len());
            names.extend(found.map(|(at, name)| (at, name.to_owned())));
        })?;
        symbols.scan(file, ".symtab", 0, |_, piece| {
            self.add_symbols(piece, |start| names.get(&start).map(String::as_str));
        })
    }

    /// `name_at` gives the name at an offset among the strings, if that is wanted.
    fn add_symbols<'a>(&mut self, table: &[u8], name_at: impl Fn(usize) -> Option<&'a str>) {
        for symbol in object::pod::slice_from_all_bytes::<Sym64<_>>(table).unwrap_or_default() {
            if !symbol.is_undefined(LittleEndian)
                && let Some(name) = name_at(symbol.st_name(LittleEndian) as usize)
            {
                let address = symbol.st_value(LittleEndian);
                let size = symbol.st_size(LittleEndian);
                self.symbols.insert(name.to_owned(), Symbol { address, size });
            }
        }
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        self.sections.get(name.as_bytes()).copied()
    }

    /// Where its global variables are.
    pub fn variables(&self) -> Option<Symbol> {
        let segment = self.segments.iter().rfind(|segment| segment.flags & PF_W != 0)?;
        Some(Symbol { address: segment.contents.address, size: segment.memory_length })
    }

    /// The position in the file of a linked address.
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let mut contents = self.segments.iter().map(|segment| segment.contents);
        let holder = contents.find(|contents| contents.addresses().contains(&address))?;
        holder.offset.checked_add(address - holder.address)
    }

    /// Fills `into` from a linked address in `file`, which must be the one that was read.
    pub fn read_at(&self, file: &JobFile, address: u64, into: &mut [u8]) -> Option<()> {
        file.read_exact_at(into, self.file_offset(address)?).ok()
    }

    /// What to add to a linked address, given one of this file's executable mappings.
    pub fn load_bias(&self, mapping: impl Into<MappedRange>) -> Option<u64> {
        let MappedRange { addresses, file_offset } = mapping.into();
        let mapped_end = (addresses.end - addresses.start).wrapping_add(file_offset);
        let executable = self.segments.iter().filter(|segment| segment.flags & PF_X != 0);
        let code = executable.map(|segment| segment.contents).find(|code| {
            code.offset < mapped_end && file_offset < code.offset.saturating_add(code.length)
        })?;
        let file_start = addresses.start.wrapping_sub(file_offset);
        Some(file_start.wrapping_add(code.offset).wrapping_sub(code.address))
    }
}
