//! Reads and changes the loader's tables of the objects in this process.

use core::{
    ffi::{c_char, c_int, c_ulong, c_void},
    ptr::with_exposed_provenance_mut,
    slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::c;

const AT_PAGESZ: c_ulong = 6;
const RTLD_DL_SYMENT: c_int = 1;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const PROT_EXEC: c_int = 4;
const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;
/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that hold the address of an imported function.
const IMPORTS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };
/// How many symbols one function may have, as `_exit` is also `_Exit`.
const MAX_ALIASES: usize = 8;

/// The start of a `dl_phdr_info`.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// An `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: usize,
    address: usize,
    _unused: [usize; 2],
    bytes: usize,
    _alignment: usize,
}

/// An `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    address: usize,
    kind: u32,
    _symbol: u32,
    _addend: usize,
}

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn dladdr1(address: usize, found: &mut [usize; 4], symbol: &mut usize, flags: c_int) -> c_int;
    fn mprotect(page: usize, bytes: usize, rights: c_int) -> c_int;
}

/// No object is unloaded meanwhile.
pub fn for_each(mut visit: impl FnMut(&Object)) {
    type Visit<'a> = &'a mut dyn FnMut(&Object);
    extern "C" fn call(object: &Object, _: usize, state: *mut c_void) -> c_int {
        // SAFETY: `state` is the one below.
        unsafe { (*state.cast::<Visit>())(object) };
        0
    }
    let mut state: Visit = &mut visit;
    // SAFETY: `call` expects that state.
    unsafe { dl_iterate_phdr(call, (&raw mut state).cast()) };
}

/// Of each pair of functions, makes other objects call the second in place of the first. That holds
/// for `dlsym` and for objects that are loaded later, but not for an address that was copied earlier.
///
/// # Safety
///
/// The second must do as the first does, and both must stay loaded.
pub unsafe fn redirect(pairs: &[(usize, usize)]) {
    for &(old, new) in pairs {
        for value in (0..MAX_ALIASES).map_while(|_| value_of_symbol_at(old)) {
            // SAFETY: the symbol then stands for `new`.
            for_each(|object| unsafe { object.write(value, new.wrapping_sub(object.base)) });
        }
    }
    // This waits for any object that is being loaded, whose pages are not yet as its headers say.
    // SAFETY: it loads nothing.
    unsafe { c::dlopen(core::ptr::null(), c::RTLD_LAZY) };
    for_each(|object| {
        for import in object.imports() {
            // SAFETY: it is a word of this object.
            let target = unsafe { word_at(import) }.load(Relaxed);
            if let Some(&(_, new)) = pairs.iter().find(|(old, _)| *old == target) {
                // SAFETY: as the caller promises.
                unsafe { object.write(import, new) };
            }
        }
    });
}

/// Keeps the loader from handing out the library that has this function in place of another file
/// of the same name.
pub fn hide_name_of_library(function: usize) {
    for_each(|object| {
        if let Some(name) = object.segment_at(function).and_then(|_| object.dynamic(DT_SONAME)) {
            // SAFETY: a table of strings starts with the empty one.
            unsafe { object.write(name, 0) };
        }
    });
}

/// Where the `st_value` is of a symbol that stands for exactly this address.
fn value_of_symbol_at(address: usize) -> Option<usize> {
    let mut found = [0; 4];
    let mut symbol = 0;
    // SAFETY: it writes a `Dl_info` and a pointer.
    unsafe { dladdr1(address, &mut found, &mut symbol, RTLD_DL_SYMENT) };
    (found[3] == address && symbol != 0).then_some(symbol + 8)
}

/// # Safety
///
/// It must be aligned, and stay mapped for as long as the result is used.
unsafe fn word_at<'a>(address: usize) -> &'a AtomicUsize {
    // SAFETY: as the caller promises.
    unsafe { &*with_exposed_provenance_mut(address) }
}

impl Object {
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader keeps it as long as the object.
        unsafe { c::bytes_at(self.path) }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        // SAFETY: as above.
        let all = unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) };
        all.iter().filter(move |segment| segment.kind == kind)
    }

    fn segment_at(&self, address: usize) -> Option<&Segment> {
        let linked = address.wrapping_sub(self.base);
        self.segments(PT_LOAD).find(|segment| linked.wrapping_sub(segment.address) < segment.bytes)
    }

    /// Where the value of this tag is in the dynamic section.
    fn dynamic(&self, tag: usize) -> Option<usize> {
        let section = self.segments(PT_DYNAMIC).next()?;
        let start = self.base.wrapping_add(section.address);
        let entries = (0..section.bytes / 16).map(|index| start + 16 * index);
        // SAFETY: each is within the section.
        let tags = entries.map(|entry| (unsafe { word_at(entry) }.load(Relaxed), entry + 8));
        Some(tags.take_while(|&(found, _)| found != 0).find(|&(found, _)| found == tag)?.1)
    }

    fn dynamic_value(&self, tag: usize) -> Option<usize> {
        // SAFETY: it is within the section.
        Some(unsafe { word_at(self.dynamic(tag)?) }.load(Relaxed))
    }

    fn relocations(&self, start: usize, bytes: usize) -> Option<&[Relocation]> {
        // The loader adds the base unless the section is read-only.
        let start = self.dynamic_value(start)?;
        let mut places = [start, start.wrapping_add(self.base)].into_iter();
        let start = places.find(|&place| self.segment_at(place).is_some() && place % 8 == 0)?;
        let count = self.dynamic_value(bytes)? / size_of::<Relocation>();
        // SAFETY: the loader has read the same table, which nothing writes.
        Some(unsafe { slice::from_raw_parts(with_exposed_provenance_mut(start), count) })
    }

    /// Where it keeps the addresses of what it imports.
    fn imports(&self) -> impl Iterator<Item = usize> {
        // Nearly all relocations are relative ones, which come first.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations(DT_RELA, DT_RELASZ).and_then(|all| all.get(relative..));
        let all = data.into_iter().chain(self.relocations(DT_JMPREL, DT_PLTRELSZ)).flatten();
        all.filter(|relocation| IMPORTS.contains(&relocation.kind) && relocation.address % 8 == 0)
            .map(|relocation| self.base.wrapping_add(relocation.address))
    }

    /// Does nothing if the word is not in this object, or if the kernel keeps it read-only.
    ///
    /// # Safety
    ///
    /// The word must be aligned, and the value must suit whatever reads it.
    unsafe fn write(&self, address: usize, value: usize) {
        let Some(segment) = self.segment_at(address) else { return };
        let page_bytes = c::getauxval(AT_PAGESZ) as usize;
        let page_of = |address: usize| address & !page_bytes.wrapping_sub(1);
        let page = page_of(address);
        let is_sealed = self.segments(PT_GNU_RELRO).any(|sealed| {
            let start = self.base.wrapping_add(sealed.address);
            (page_of(start)..page_of(start + sealed.bytes)).contains(&page)
        });
        let rights = PROT_READ | if segment.flags & PF_X == 0 { 0 } else { PROT_EXEC };
        // SAFETY: the page loses no right that it had, and the caller answers for the word.
        unsafe {
            if segment.flags & PF_W != 0 && !is_sealed {
                word_at(address).store(value, Relaxed);
            } else if mprotect(page, page_bytes, rights | PROT_WRITE) == 0 {
                word_at(address).store(value, Relaxed);
                mprotect(page, page_bytes, rights);
            }
        }
    }
}
