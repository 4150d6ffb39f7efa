//! The names that the `threading` module has for threads.

use gpuprof_common::python::Memory;

use super::{dictionaries::Dictionaries, objects, versions::Version};

/// The address of `threading._active`, given that of `sys.modules`.
pub fn find_active_threads(version: &Version, modules: u64, memory: &impl Memory) -> Option<u64> {
    let dictionaries = Dictionaries { version, memory };
    let globals = dictionaries.field(dictionaries.get(modules, "threading")?, 8)?;
    dictionaries.get(globals, "_active")
}

/// Reads `threading._active`, and returns a lookup of names by thread pointer.
pub fn lookup<'a, M: Memory>(
    version: &'static Version,
    active_threads: u64,
    memory: &'a M,
) -> Option<impl Fn(u64) -> Option<String> + use<'a, M>> {
    let dictionaries = Dictionaries { version, memory };
    let active = dictionaries.entries(active_threads)?;
    Some(move |thread_pointer| {
        // An integer of this size is its own hash.
        let entry = active.iter().find(|entry| entry.hash == thread_pointer)?;
        objects::read_string(version, dictionaries.attribute(entry.value, "_name")?, memory)
    })
}
