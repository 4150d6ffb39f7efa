//! What the code of one function refers to.

use std::{collections::hash_map::Entry, ops::Range, os::unix::fs::FileExt, sync::Arc};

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
    code::{self, Call, Function, IS_ARM64, Reference, Value},
};
use crate::{
    access::{self, JobFile},
    text,
};

/// Longer functions are not read.
const LONGEST_FUNCTION: u64 = 512 << 10;
/// In the symbol of a function's rarely run part.
const COLD: &str = ".cold";
const MOST_PARTS: usize = 4;
/// The code after a call of these is reached some other way.
const NEVER_RETURN: [&str; 5] =
    ["abort", "__assert_fail", "__cxa_throw", "__stack_chk_fail", "_Unwind_Resume"];
/// Likewise, by how their symbols start.
const THROWERS: [&str; 3] = [
    "_ZN3c106detail14torchCheckFail",
    "_ZN3c106detail23torchInternalAssertFail",
    "_ZN6caffe28TypeMeta26error_unsupported_typemeta",
];
const MOST_CONSTRUCTORS: usize = 4096;
const MOST_CALLEES: usize = 4096;
const LONGEST_TEXT: usize = 8192;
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
    pub fn read(file: &JobFile, elf: &Elf) -> Option<Self> {
        let symbols = elf.section(".dynsym")?.read(file)?;
        let names = elf.section(".dynstr")?.offset;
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
    /// The code of the function at a linked address, with the parts that the compiler has set aside.
    pub fn function_code(&self, address: u64) -> Option<Function> {
        let mut parts = vec![self.symbol_at(address)?];
        let mut steps = Vec::new();
        while let Some((symbol, extent)) = parts.get(steps.len()).cloned() {
            let part = code::steps(&self.code(extent.clone())?, extent.start);
            for target in part.iter().filter_map(|step| step.flow.target()) {
                if parts.iter().all(|(_, known)| !known.contains(&target))
                    && let Some(other) = self.symbol_at(target)
                    && (other.0.contains(COLD) || symbol.contains(COLD) && other.1.start != target)
                {
                    parts.push(other);
                }
            }
            steps.push(part);
            (parts.len() <= MOST_PARTS).then_some(())?;
        }
        // Only the main part shows where a cold one is entered.
        steps.swap(0, parts.iter().position(|(symbol, _)| !symbol.contains(COLD))?);
        let never_returns = |target| {
            let callee = self.callee_at(target).unwrap_or_default();
            NEVER_RETURN.contains(&&*callee)
                || THROWERS.iter().any(|start| callee.starts_with(start))
        };
        Some(Function::new(steps.into_iter().flatten().collect(), never_returns))
    }

    /// The symbol that a call goes to.
    pub fn callee(&self, call: Call<'_>) -> Option<Arc<str>> {
        match call.target()? {
            Value::Address(target) => self.callee_at(target),
            Value::WordAt(place) => self.imported_at(place).map(Arc::from),
            Value::Argument(_) => None,
        }
    }

    /// The linked address that a value is, if the file alone gives it.
    pub fn address_of(&self, value: Value) -> Option<u64> {
        match value {
            Value::Address(address) => Some(address),
            Value::WordAt(place) => Some(self.slot_at(place)?.address).filter(|&found| found != 0),
            Value::Argument(_) => None,
        }
    }

    pub fn function_starting_at(&self, address: u64) -> Option<String> {
        let (symbol, extent) = self.symbol_at(address)?;
        (extent.start == address).then_some(symbol)
    }

    /// The functions that run as it is loaded. Some linkers leave them to the loader to fill in.
    pub fn constructors(&self) -> Vec<u64> {
        let list = self.layout().and_then(|elf| elf.section(".init_array")?.read(&self.file));
        let list = list.unwrap_or_default();
        let addresses = list.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        addresses.take(MOST_CONSTRUCTORS).collect()
    }

    /// The C string at a linked address.
    pub fn text_at(&self, address: u64) -> Option<String> {
        self.text_in_file(self.layout()?.file_offset(address)?)
    }

    fn text_in_file(&self, position: u64) -> Option<String> {
        let mut bytes = [0; LONGEST_TEXT];
        self.file.read_at(&mut bytes, position).ok()?;
        bytes.contains(&0).then(|| text::from_c_buffer(&bytes))
    }

    fn past_veneer(&self, target: u64) -> Option<u64> {
        if !IS_ARM64
            || self.function_starting_at(target).is_some_and(|name| !name.ends_with(VENEER))
        {
            return None;
        }
        match self.references(target..target.saturating_add(VENEER_BYTES))[..] {
            [Reference::Address(_), Reference::Call(beyond)] => Some(beyond),
            _ => None,
        }
    }

    fn callee_at(&self, target: u64) -> Option<Arc<str>> {
        let read = || {
            let target = self.past_veneer(target).unwrap_or(target);
            let through_plt = || match *self
                .references(target..target.saturating_add(PLT_ENTRY))
                .first()?
            {
                Reference::Load(place) | Reference::CallThrough(place) => self.imported_at(place),
                _ => None,
            };
            self.function_starting_at(target).or_else(through_plt).map(Arc::from)
        };
        let mut callees = self.callees.borrow_mut();
        if callees.len() > MOST_CALLEES {
            callees.clear();
        }
        match callees.entry(target) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(access::if_answered(read)?).clone(),
        }
    }

    fn imported_at(&self, place: u64) -> Option<String> {
        self.text_in_file(self.slot_at(place)?.name)
    }

    fn references(&self, range: Range<u64>) -> Vec<Reference> {
        code::references(&self.code(range.clone()).unwrap_or_default(), range.start)
    }

    fn code(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let length = range.end.saturating_sub(range.start);
        let mut code = vec![0; (length <= LONGEST_FUNCTION).then_some(length)? as usize];
        self.layout()?.read_at(&self.file, range.start, &mut code).map(|()| code)
    }

    fn slot_at(&self, place: u64) -> Option<&Slot> {
        self.slots()?.0.get(&place)
    }
}
