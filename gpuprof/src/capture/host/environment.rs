//! Reads another process's environment variables.

use std::io;

use gpuprof_common::python::Memory;

use crate::{
    access::read_memory_file,
    native::{Elf, Mapping, Mappings, PageCache, RemoteMemory},
    text,
};

const SYMBOLS: [&str; 2] = ["environ", "__environ"];
/// Bounds on what the target could make endless.
const MAX_VARIABLES: u64 = 32_768;
const MAX_VARIABLE_BYTES: usize = 4096;
/// The kernel starts no program with more.
const MAX_START_BYTES: u64 = 6 << 20;

/// The values of a few variables. No other is kept, since they hold secrets.
pub struct Variables<const N: usize> {
    pub values: [Option<String>; N],
    /// Whether these are only the values that the process started with.
    pub is_from_start: bool,
}

/// `handle` is a living thread of the process.
///
/// `/proc` shows nothing of what a script has put into `os.environ`, so it is the second choice.
pub fn read_variables<const N: usize>(handle: u32, names: [&str; N]) -> io::Result<Variables<N>> {
    if let Some(values) = live_values(handle, names) {
        return Ok(Variables { values, is_from_start: false });
    }
    Ok(Variables { values: read_start_variables(handle, names)?, is_from_start: true })
}

/// Only the values that it was started with.
pub fn read_start_variables<const N: usize>(
    handle: u32,
    names: [&str; N],
) -> io::Result<[Option<String>; N]> {
    let entries = read_memory_file(handle, "environ", MAX_START_BYTES)?;
    let value = |name: &str| {
        let mut entries = entries.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(shown)
    };
    Ok(names.map(value))
}

/// `None` if they cannot all be gone through.
fn live_values<const N: usize>(handle: u32, names: [&str; N]) -> Option<[Option<String>; N]> {
    let remote = RemoteMemory::new(handle);
    let memory = PageCache::new(&remote);
    let array = memory.word(find_environ(handle)?)?;
    let mut values = [const { None }; N];
    for index in 0..=MAX_VARIABLES {
        // `clearenv` leaves no array.
        let entry = if array == 0 { 0 } else { memory.word(array.wrapping_add(index * 8))? };
        if entry == 0 {
            return Some(values);
        }
        for (name, value) in names.iter().zip(&mut values).filter(|(_, value)| value.is_none()) {
            let mut bytes = bytes_from(&memory, entry);
            if name.bytes().chain([b'=']).all(|byte| bytes.next() == Some(Some(byte))) {
                let bytes = bytes.take(MAX_VARIABLE_BYTES + 1).take_while(|&byte| byte != Some(0));
                *value = Some(shown(&bytes.collect::<Option<Vec<_>>>()?));
            }
        }
    }
    None
}

fn bytes_from(memory: &impl Memory, address: u64) -> impl Iterator<Item = Option<u8>> {
    (0..).map(move |offset| {
        let mut byte = [0];
        memory.read(address.wrapping_add(offset), &mut byte).map(|()| byte[0])
    })
}

fn shown(value: &[u8]) -> String {
    text::cut(text::from_bytes(value), MAX_VARIABLE_BYTES)
}

/// The address of the C library's `environ`. A program that names it has the copy that counts.
fn find_environ(handle: u32) -> Option<u64> {
    let mappings = Mappings::read(handle).ok()?;
    let program = mappings.program(handle)?;
    let address_in = |mapping: &Mapping| {
        let elf = Elf::read(&mapping.open(handle).ok()?, |name| SYMBOLS.contains(&name)).ok()?;
        let symbol = elf.symbols.values().next();
        Some(
            symbol
                .zip(elf.load_bias(mapping))
                .map(|(symbol, bias)| symbol.address.wrapping_add(bias)),
        )
    };
    let is_c_library = |mapping: &&Mapping| {
        ["libc.so", "libc-2.", "ld-musl"].iter().any(|name| mapping.name().starts_with(name))
    };
    address_in(program)?.or_else(|| address_in(mappings.iter().find(is_c_library)?)?)
}
