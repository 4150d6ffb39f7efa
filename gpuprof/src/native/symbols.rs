//! Names for the functions in one file.
//!
//! The names stay on disk until they are asked for: libtorch's come to 70 MB.

use std::{
    cell::RefCell, collections::hash_map::Entry, ops::Range, os::unix::fs::FileExt, sync::Arc,
};

use object::{
    LittleEndian,
    elf::{STT_FUNC, STT_GNU_IFUNC, Sym64},
    read::elf::Sym,
};
use rustc_hash::FxHashMap;

use super::{Elf, elf::Section};
use crate::{
    access::JobFile,
    demangle::{self, Detail},
    text,
};

const MAX_SYMBOL_BYTES: usize = 8192;
/// Before template arguments and parameters are dropped.
const MAX_DEMANGLED_BYTES: usize = 256 << 10;

struct Function {
    address: u64,
    size: u32,
    /// Where its name starts in the string table.
    name: u32,
}

pub struct Symbols {
    /// By address.
    functions: Vec<Function>,
    strings: Section,
    names: RefCell<FxHashMap<u32, Arc<str>>>,
}

impl Symbols {
    pub fn read(file: &JobFile, elf: &Elf) -> Option<Self> {
        let tables = |symbols, strings| elf.section(symbols).zip(elf.section(strings));
        let (table, strings) =
            tables(".symtab", ".strtab").or_else(|| tables(".dynsym", ".dynstr"))?;
        let table = table.read(file)?;
        let symbols = object::pod::slice_from_all_bytes::<Sym64<LittleEndian>>(&table).ok()?;

        let is_function = |symbol: &&Sym64<_>| {
            matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC) && symbol.st_size(LittleEndian) > 0
        };
        let function = |symbol: &Sym64<_>| Function {
            address: symbol.st_value(LittleEndian),
            size: symbol.st_size(LittleEndian) as u32,
            name: symbol.st_name(LittleEndian),
        };
        // Of several names for one function the last is found, and global symbols come last.
        let mut functions: Vec<_> = symbols.iter().filter(is_function).map(function).collect();
        functions.sort_by_key(|function| function.address);
        Some(Self { functions, strings, names: RefCell::default() })
    }

    /// `None` between symbols: the nearest name would be a wrong one.
    fn function_at(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.address <= address);
        let function = self.functions.get(after.checked_sub(1)?)?;
        (address - function.address < function.size.into()).then_some(function)
    }

    pub fn name_at(&self, file: &JobFile, address: u64) -> Option<Arc<str>> {
        let function = self.function_at(address)?;
        Some(match self.names.borrow_mut().entry(function.name) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(demangle(&self.symbol(file, function)?).into()).clone()
            }
        })
    }

    /// The symbol as it is in the file, and the addresses that it covers.
    pub fn symbol_at(&self, file: &JobFile, address: u64) -> Option<(String, Range<u64>)> {
        let function = self.function_at(address)?;
        let end = function.address.saturating_add(function.size.into());
        Some((self.symbol(file, function)?, function.address..end))
    }

    fn symbol(&self, file: &JobFile, function: &Function) -> Option<String> {
        let mut symbol = [0; MAX_SYMBOL_BYTES];
        let position = self.strings.offset.saturating_add(function.name.into());
        let length = file.read_at(&mut symbol, position).ok()?;
        Some(text::from_c_buffer(&symbol[..length]))
    }
}

/// A function's name as its author wrote it, without parameters.
fn demangle(symbol: &str) -> String {
    let rust = || rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    // What follows is a symbol's version, or the compiler's name for a part, as in `.cold`.
    let plain = symbol.split(['.', '@']).next().unwrap_or(symbol);
    let cpp = || {
        demangle::cpp(plain, Detail::Name, MAX_DEMANGLED_BYTES).map(|name| without_arguments(&name))
    };
    text::cut(rust().or_else(cpp).unwrap_or_else(|| plain.to_owned()), MAX_SYMBOL_BYTES)
}

/// Empties the brackets in a C++ name. In PyTorch, they run to pages.
fn without_arguments(mut name: &str) -> String {
    const KEPT: [&str; 9] = [
        "(anonymous namespace)",
        "operator<=>",
        "operator<<",
        "operator>>",
        "operator<",
        "operator>",
        "->",
        "<=",
        ">=",
    ];
    let mut short = String::new();
    let mut depth = 0u32;
    while let Some(first) = name.chars().next() {
        let length = KEPT
            .iter()
            .find(|kept| name.starts_with(**kept))
            .map_or(first.len_utf8(), |kept| kept.len());
        let (piece, rest) = name.split_at(length);
        depth = depth.saturating_sub(matches!(piece, ">" | ")").into());
        if depth == 0 {
            short += piece;
        }
        depth += u32::from(matches!(piece, "<" | "("));
        name = rest;
    }
    short
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_their_authors_wrote_them() {
        assert_eq!(demangle("_ZN2at6native4reluERKNS_6TensorE.cold"), "at::native::relu");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("pthread_cond_wait@@GLIBC_2.3.2"), "pthread_cond_wait");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_ZNSt6vectorISt4pairIiiESaIS1_EE5clearEv"), "std::vector<>::clear");
        assert_eq!(
            demangle("_ZN12_GLOBAL__N_11AIiElsEi"),
            "(anonymous namespace)::A<>::operator<<"
        );
    }
}
