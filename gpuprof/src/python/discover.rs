//! Finds the interpreter among a process's mapped files, by what they define, not by their names.

use std::{fs::File, os::unix::fs::MetadataExt, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    Runtime,
    versions::{SUPPORTED, VERSIONS},
};
use crate::native::{Elf, FileId, Mapping, Mappings};

const RUNTIME: &str = "_PyRuntime";
const CODE_TYPE: &str = "PyCode_Type";
const VERSION: &str = "Py_Version";
/// Before 3.11 there is no `Py_Version`. Each of these arrived with a version; newest first.
const LANDMARKS: [(&str, &str); 5] = [
    ("PyGC_Enable", "3.10"),
    ("PyFrame_GetBack", "3.9"),
    ("Py_InitializeFromConfig", "3.8"),
    (RUNTIME, "3.7"),
    ("Py_IsInitialized", "3.6 or older"),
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

/// What one file holds.
struct Contents {
    elf: Elf,
    /// `None` unless it is an interpreter.
    version: Option<String>,
}

/// Remembers files, since workers share theirs.
#[derive(Default)]
pub struct Finder(FxHashMap<FileId, Option<Rc<Contents>>>);

impl Finder {
    pub fn search(&mut self, pid: u32, mappings: &Mappings) -> Search {
        // The executable comes first, as it does for the loader: its symbols hide a library's.
        let executable = std::fs::metadata(format!("/proc/{pid}/exe")).map(|file| file.ino()).ok();
        let mut candidates: Vec<_> = mappings.iter().filter(|file| file.inode != 0).collect();
        candidates
            .sort_by_key(|file| (Some(file.inode) != executable, !file.name().contains("python")));

        let (mut runtime, mut code_type) = (None, None);
        for mapping in candidates {
            let Some(contents) = self.contents(pid, mapping) else { continue };
            let Some(bias) = contents.elf.load_bias(mapping) else { continue };
            let address = |name| Some(contents.elf.symbols.get(name)?.address.wrapping_add(bias));
            runtime = runtime.or(address(RUNTIME));
            code_type = code_type.or(address(CODE_TYPE));

            let Some(name) = &contents.version else { continue };
            let version = VERSIONS.iter().find(|version| version.name == name);
            return match (version, runtime, code_type) {
                (Some(version), Some(runtime), Some(code_type)) => {
                    Search::Found(Runtime::new(version, runtime, code_type))
                }
                _ => Search::Unsupported {
                    version: name.clone(),
                    why: format!("it runs Python {name}, and gpuprof reads CPython {SUPPORTED}"),
                },
            };
        }
        Search::NotFound
    }

    fn contents(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Contents>> {
        let file = mapping.open(pid).ok()?;
        let read = || {
            let wanted = |name: &str| {
                [CODE_TYPE, VERSION].contains(&name) || LANDMARKS.iter().any(|mark| mark.0 == name)
            };
            let elf = Elf::read(&file, wanted).ok()?;
            Some(Rc::new(Contents { version: version_of(&file, &elf), elf }))
        };
        self.0.entry(FileId::of(&file).ok()?).or_insert_with(read).clone()
    }
}

fn version_of(file: &File, elf: &Elf) -> Option<String> {
    // A host that embeds Python may hold copies of its data, but not of its functions.
    elf.symbols.get("Py_IsInitialized")?;
    let Some(version) = elf.symbols.get(VERSION) else {
        let landmark = LANDMARKS.iter().find(|(symbol, _)| elf.symbols.contains_key(*symbol))?;
        return Some(landmark.1.to_owned());
    };
    let mut number = [0; 4];
    elf.read_at(file, version.address, &mut number)?;
    let [_, _, minor, major] = number;

    // From 3.13 the runtime starts with a cookie, the version, and whether it is free-threaded.
    let mut start = [0; 17];
    let free_threaded = elf.read_at(file, elf.symbols.get(RUNTIME)?.address, &mut start).is_some()
        && start.starts_with(b"xdebugpy")
        && start[16] != 0;
    Some(format!("{major}.{minor}{}", if free_threaded { "t" } else { "" }))
}
