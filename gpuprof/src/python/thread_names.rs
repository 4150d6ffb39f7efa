//! The names that the `threading` module has for threads.

use gpuprof_common::python::Memory;

use super::{Runtime, dictionaries::Dictionaries, objects};

impl Runtime {
    /// A way to look up the names that threads have now, by their thread pointers.
    ///
    /// `None` if `threading` is not imported.
    pub fn thread_names<'a, M: Memory>(
        &mut self,
        memory: &'a M,
    ) -> Option<impl Fn(u64) -> Option<String> + use<'a, M>> {
        let version = self.version;
        let dictionaries = Dictionaries { version, memory };
        self.active_threads = self.active_threads.or_else(|| {
            let modules =
                self.follow(self.interpreters(memory).last()?, version.modules, memory)?;
            let globals = dictionaries.field(dictionaries.get(modules, "threading")?, 8)?;
            dictionaries.get(globals, "_active")
        });
        let active = dictionaries.entries(self.active_threads?)?;
        Some(move |thread_pointer| {
            // An integer of this size is its own hash.
            let entry = active.iter().find(|entry| entry.hash == thread_pointer)?;
            objects::read_string(version, dictionaries.attribute(entry.value, "_name")?, memory)
        })
    }
}
