//! One mapped file of machine code. It is opened early, since its process may soon be gone, and
//! read lazily, since most files are never on a stack. All addresses here are as linked.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::hash_map::Entry,
    ops::Range,
    os::unix::fs::FileExt,
    rc::Rc,
    sync::Arc,
};

use object::elf::ELFMAG;
use rustc_hash::FxHashMap;

use super::{
    Elf,
    code::{self, Call, CallKind, Function, IS_ARM64, MAX_CALL_BYTES, Reference, Value, last_call},
    got::{Got, GotEntry},
    symbols::Symbols,
    table_budget::TableBudget,
    unwind_tables::UnwindTables,
};
use crate::{
    access::{self, JobFile},
    frameworks,
    problem::reason,
    text,
};

/// The entry point of the loader, or of an old program, has no unwind table. It is shorter than this.
const ENTRY_BYTES: u64 = 64;
/// Longer functions are not read.
const MAX_FUNCTION_BYTES: u64 = 512 << 10;
/// Marks the symbol of a rarely run part that the compiler has split from its function.
const COLD: &str = ".cold";
const MAX_PARTS: usize = 4;
/// Execution does not continue after a call of these.
const NEVER_RETURN: [&str; 5] =
    ["abort", "__assert_fail", "__cxa_throw", "__stack_chk_fail", "_Unwind_Resume"];
const MAX_CONSTRUCTORS: usize = 4096;
const MAX_CALLEES: usize = 4096;
const MAX_STRING_BYTES: usize = 8192;
const PLT_ENTRY_BYTES: u64 = 16;
/// Ends the name of a stub that the linker adds where an arm64 call cannot reach its target.
const VENEER: &str = "_veneer";
const VENEER_BYTES: u64 = 12;

/// Identifies one version of a file, whatever its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    pub inode: u64,
    /// Its ctime, which changes when it is rewritten, or an overlay copies it up.
    changed: [i64; 2],
}

impl FileId {
    pub fn of(file: &JobFile) -> Self {
        Self { device: file.facts.device, inode: file.facts.inode, changed: file.facts.changed }
    }
}

pub struct Module {
    pub file: JobFile,
    pub id: FileId,
    pub path: Arc<str>,
    layout: OnceCell<Option<Elf>>,
    unwind_tables: OnceCell<Option<UnwindTables>>,
    symbols: OnceCell<Option<Symbols>>,
    got: OnceCell<Option<Got>>,
    /// The symbols of the addresses that its code has been seen to call.
    callees: RefCell<FxHashMap<u64, Option<Arc<str>>>>,
    budget: Rc<TableBudget>,
    reserved_bytes: Cell<u64>,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.budget.release(self.reserved_bytes.get());
    }
}

impl Module {
    pub(super) fn new(file: JobFile, path: Arc<str>, budget: Rc<TableBudget>) -> Self {
        Self {
            id: FileId::of(&file),
            file,
            path,
            layout: OnceCell::new(),
            unwind_tables: OnceCell::new(),
            symbols: OnceCell::new(),
            got: OnceCell::new(),
            callees: RefCell::default(),
            budget,
            reserved_bytes: Cell::new(0),
        }
    }

    pub fn layout(&self) -> Option<&Elf> {
        let read =
            || Elf::read_layout(&self.file).inspect_err(|error| self.warn_unreadable(error)).ok();
        self.cached(&self.layout, read)
    }

    /// Caches what `read` gives, unless the file system timed out, since it may recover.
    fn cached<'a, T>(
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

    /// What `read` gives, or `None` and a warning if the file system timed out.
    pub fn if_answered<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let value = access::if_answered(read);
        if value.is_none() {
            self.budget.warn(&self.path, access::NO_ANSWER);
        }
        value
    }

    /// Its layout, with the exported symbols that are `wanted`.
    pub fn exports(&self, wanted: impl Fn(&str) -> bool) -> Option<Elf> {
        Elf::read(&self.file, wanted).inspect_err(|error| self.warn_unreadable(error)).ok()
    }

    fn warn_unreadable(&self, error: &anyhow::Error) {
        // JIT compilers map files that are not ELF, which need no warning.
        let mut start = [0; ELFMAG.len()];
        match self.file.read_at(&mut start, 0) {
            Ok(_) if start != ELFMAG => {}
            Ok(_) => self.budget.warn(&self.path, &error.to_string()),
            Err(error) => self.budget.warn(&self.path, &reason(&error)),
        }
    }

    /// Parses these sections within the memory budget, or warns why not. Only the first must exist.
    fn load<T>(&self, sections: &[&str], read: fn(&JobFile, &Elf) -> Option<T>) -> Option<T> {
        let elf = self.layout()?;
        elf.section(sections[0])?;
        let attempt = || {
            let lengths =
                sections.iter().filter_map(|name| Some(elf.section(name)?.checked_length(name)));
            let bytes = lengths.sum::<anyhow::Result<u64>>().map_err(|error| error.to_string())?;
            self.budget.reserve(bytes)?;
            let Some(contents) = self.if_answered(|| read(&self.file, elf)).flatten() else {
                self.budget.release(bytes);
                return Err(format!("its {} is cut short or malformed", sections[0]));
            };
            self.reserved_bytes.set(self.reserved_bytes.get() + bytes);
            Ok(contents)
        };
        attempt().inspect_err(|why| self.budget.warn(&self.path, why)).ok()
    }

    pub(super) fn unwind_tables(&self) -> Option<&UnwindTables> {
        self.cached(&self.unwind_tables, || {
            self.load(&[".eh_frame", ".eh_frame_hdr"], UnwindTables::read)
        })
    }

    /// Whether an address is in the code that a process starts with.
    pub(super) fn is_entry(&self, address: u64) -> bool {
        let is_loader = text::file_name(&self.path).starts_with("ld-");
        self.layout().is_some_and(|elf| {
            (is_loader || elf.section(".interp").is_some())
                && address.wrapping_sub(elf.entry) < ENTRY_BYTES
        })
    }

    /// The call that ends at an address, if the bytes there can be read as one.
    pub(super) fn call_before(&self, address: u64) -> Option<CallKind> {
        let mut code = [0; MAX_CALL_BYTES];
        self.layout()?.read_at(&self.file, address.checked_sub(code.len() as u64)?, &mut code)?;
        last_call(&code)
    }

    /// The demangled name of the function at an address.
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
            let has_symtab = self.layout()?.section(".symtab").is_some();
            self.load(&[if has_symtab { ".symtab" } else { ".dynsym" }], Symbols::read)
        };
        self.cached(&self.symbols, read)
    }

    fn got_entry_at(&self, address: u64) -> Option<&GotEntry> {
        let read = || self.load(&[".dynsym", ".rela.dyn", ".rela.plt"], Got::read);
        self.cached(&self.got, read)?.entry_at(address)
    }

    /// The code of the function at an address, with its cold parts.
    pub fn function_code(&self, address: u64) -> Option<Function> {
        let mut parts = vec![self.symbol_at(address)?];
        let mut lifted = Vec::new();
        while let Some((symbol, extent)) = parts.get(lifted.len()).cloned() {
            let part = code::lift(&self.code(extent.clone())?, extent.start);
            for target in part.iter().filter_map(|instruction| instruction.flow.target()) {
                if parts.iter().all(|(_, known)| !known.contains(&target))
                    && let Some((other, range)) = self.symbol_at(target)
                    && (other.contains(COLD) || symbol.contains(COLD) && range.start != target)
                {
                    parts.push((other, range));
                }
            }
            lifted.push(part);
            (parts.len() <= MAX_PARTS).then_some(())?;
        }
        // Only the main part shows where a cold one is entered.
        lifted.swap(0, parts.iter().position(|(symbol, _)| !symbol.contains(COLD))?);
        let never_returns = |target| {
            let callee = self.callee_at(target).unwrap_or_default();
            NEVER_RETURN.contains(&&*callee) || frameworks::always_throws(&callee)
        };
        Some(Function::new(lifted.into_iter().flatten().collect(), never_returns))
    }

    /// The symbol that a call goes to.
    pub fn callee(&self, call: Call<'_>) -> Option<Arc<str>> {
        match call.target()? {
            Value::Address(target) => self.callee_at(target),
            Value::WordAt(place) => self.imported_at(place).map(Arc::from),
            Value::Argument(_) => None,
        }
    }

    /// Resolves a value to an address, if that does not depend on another file.
    pub fn address_of(&self, value: Value) -> Option<u64> {
        match value {
            Value::Address(address) => Some(address),
            Value::WordAt(place) => {
                Some(self.got_entry_at(place)?.address).filter(|&found| found != 0)
            }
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
        addresses.take(MAX_CONSTRUCTORS).collect()
    }

    /// The C string at an address.
    pub fn text_at(&self, address: u64) -> Option<String> {
        self.text_in_file(self.layout()?.file_offset(address)?)
    }

    fn text_in_file(&self, position: u64) -> Option<String> {
        let mut bytes = [0; MAX_STRING_BYTES];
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
                .references(target..target.saturating_add(PLT_ENTRY_BYTES))
                .first()?
            {
                Reference::Load(place) | Reference::CallThrough(place) => self.imported_at(place),
                _ => None,
            };
            self.function_starting_at(target).or_else(through_plt).map(Arc::from)
        };
        let mut callees = self.callees.borrow_mut();
        if callees.len() > MAX_CALLEES {
            callees.clear();
        }
        match callees.entry(target) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(access::if_answered(read)?).clone(),
        }
    }

    fn imported_at(&self, place: u64) -> Option<String> {
        self.text_in_file(self.got_entry_at(place)?.name_offset)
    }

    fn references(&self, range: Range<u64>) -> Vec<Reference> {
        code::references(&self.code(range.clone()).unwrap_or_default(), range.start)
    }

    fn code(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let length = range.end.saturating_sub(range.start);
        let mut code = vec![0; (length <= MAX_FUNCTION_BYTES).then_some(length)? as usize];
        self.layout()?.read_at(&self.file, range.start, &mut code).map(|()| code)
    }
}
