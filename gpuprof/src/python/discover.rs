//! Finds the interpreter among a process's mapped files, by what they define, not by their names.

use std::{collections::hash_map::Entry, rc::Rc};

use gpuprof_common::python::{Collector, Interpreter};
use rustc_hash::FxHashMap;

use super::{
    runtime::Runtime,
    versions::{SUPPORTED, VERSIONS},
};
use crate::{
    access::JobFile,
    native::{
        Elf, FileId, Mapping, Mappings, Module, Symbol,
        code::{Reference, references},
    },
};

const RUNTIME: &str = "_PyRuntime";
const CODE_TYPE: &str = "PyCode_Type";
const VERSION: &str = "Py_Version";
const FIRST_INTERPRETER: &str = "PyInterpreterState_Head";
/// Before 3.11 there is no `Py_Version`. Each of these symbols was added in that version; newest
/// first.
const VERSION_MARKERS: [(&str, &str); 6] = [
    ("PyGC_Enable", "3.10"),
    ("PyFrame_GetBack", "3.9"),
    ("Py_InitializeFromConfig", "3.8"),
    (RUNTIME, "3.7"),
    ("_PyEval_EvalFrameDefault", "3.6"),
    (FIRST_INTERPRETER, "3.5 or older"),
];

pub enum Search {
    Found(Runtime),
    /// There is one, but it cannot be read.
    Unsupported {
        version: String,
        why: String,
    },
    NotFound,
}

/// The symbols of one mapped file.
struct FileSymbols {
    elf: Elf,
    /// `None` unless it is an interpreter.
    version: Option<String>,
}

/// Caches each file's symbols, since workers map the same files.
#[derive(Default)]
pub struct InterpreterFinder(FxHashMap<FileId, Option<Rc<FileSymbols>>>);

impl InterpreterFinder {
    /// `handle` is a living thread of the process.
    pub fn search(&mut self, handle: u32, mappings: &Mappings) -> Search {
        // The executable comes first, as it does for the loader: its symbols hide a library's.
        let executable = mappings.program(handle).map(|program| program.inode);
        let mut candidates: Vec<_> = mappings.iter().collect();
        candidates
            .sort_by_key(|file| (Some(file.inode) != executable, !file.name().contains("python")));

        let mut runtime = None;
        let mut code_type = None;
        for mapping in candidates {
            let Some(module) = &mapping.module else { continue };
            let file_symbols = match module.if_answered(|| self.file_symbols(module)) {
                Some(Some(file_symbols)) => file_symbols,
                // Without it, a library's symbols might be the wrong ones.
                None if Some(mapping.inode) == executable => return Search::NotFound,
                _ => continue,
            };
            let Some(bias) = file_symbols.elf.load_bias(mapping) else { continue };
            let loaded = |Symbol { address, size }| {
                address.wrapping_add(bias)..address.wrapping_add(bias).saturating_add(size)
            };
            let symbol = |name| file_symbols.elf.symbols.get(name).copied().map(loaded);
            runtime = runtime.or(symbol(RUNTIME));
            code_type = code_type.or(symbol(CODE_TYPE));

            let Some(name) = &file_symbols.version else { continue };
            let found = || {
                let version = VERSIONS.iter().find(|version| version.name == name)?;
                let (root, globals) = match runtime {
                    Some(runtime) => (runtime.start, runtime),
                    None => {
                        let root = first_interpreter_variable(&module.file, &file_symbols.elf)?;
                        (root.wrapping_add(bias), loaded(file_symbols.elf.variables()?))
                    }
                };
                let interpreter = Interpreter {
                    code_type: code_type?.start,
                    state_slots: Runtime::default_slots(version),
                    thread_list: 0,
                    collector: Collector::default(),
                    layout: version.frames,
                };
                Some(Runtime {
                    version,
                    interpreter,
                    file: module.id,
                    globals,
                    root,
                    subinterpreter_gils: Vec::new(),
                    active_threads: None,
                })
            };
            let why = format!("it runs Python {name}, and gpuprof reads CPython {SUPPORTED}");
            let unsupported = Search::Unsupported { version: name.clone(), why };
            return module
                .if_answered(found)
                .map_or(Search::NotFound, |found| found.map_or(unsupported, Search::Found));
        }
        Search::NotFound
    }

    fn file_symbols(&mut self, module: &Module) -> Option<Rc<FileSymbols>> {
        let read = || {
            let wanted = |name: &str| {
                [CODE_TYPE, VERSION].contains(&name)
                    || VERSION_MARKERS.iter().any(|marker| marker.0 == name)
            };
            let elf = module.exports(wanted)?;
            Some(Rc::new(FileSymbols { version: version_of(&module.file, &elf), elf }))
        };
        match self.0.entry(module.id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(entry) => entry.insert(module.if_answered(read)?).clone(),
        }
    }
}

/// For a file that cannot be read, its name is the only evidence.
pub fn is_named_python(mapping: &Mapping) -> bool {
    mapping.name().trim_start_matches("lib").starts_with("python")
}

fn version_of(file: &JobFile, elf: &Elf) -> Option<String> {
    // A host that embeds Python may hold copies of its data, but not of its functions.
    elf.symbols.get(FIRST_INTERPRETER)?;
    let Some(version) = elf.symbols.get(VERSION) else {
        let marker =
            VERSION_MARKERS.iter().find(|(symbol, _)| elf.symbols.contains_key(*symbol))?;
        return Some(marker.1.to_owned());
    };
    let mut number = [0; 4];
    elf.read_at(file, version.address, &mut number)?;
    let [_, _, minor, major] = number;

    // From 3.13 the runtime starts with a cookie, the version, and whether it is free-threaded.
    let mut start = [0; 17];
    let runtime = elf.symbols.get(RUNTIME).and_then(|at| elf.read_at(file, at.address, &mut start));
    let free_threaded = runtime.is_some() && start.starts_with(b"xdebugpy") && start[16] != 0;
    Some(format!("{major}.{minor}{}", if free_threaded { "t" } else { "" }))
}

/// 3.6 does not export its list of interpreters, but has a function that only returns its head.
fn first_interpreter_variable(file: &JobFile, elf: &Elf) -> Option<u64> {
    let address = elf.symbols.get(FIRST_INTERPRETER)?.address;
    let mut code = [0; 16];
    elf.read_at(file, address, &mut code)?;
    references(&code, address).into_iter().find_map(|reference| match reference {
        Reference::Load(variable) => Some(variable),
        _ => None,
    })
}
