//! Finds the class of a method, for the versions of Python whose code objects do not name it.

use gpuprof_common::python::Memory;

use super::{dictionaries::Dictionaries, objects, versions::Version};

// From an object's type field.
const MODULE_GLOBALS: u64 = 8;
const TYPE_FLAGS: u64 = 160;
const TYPE_DICTIONARY: u64 = 256;
/// A function's code is its first field, or from 3.10 its fifth.
const FUNCTION_CODE: [u64; 2] = [8, 40];
/// `Py_TPFLAGS_TYPE_SUBCLASS`.
const IS_METACLASS: u64 = 1 << 31;

/// A code object, and what it says of itself.
pub struct Method<'a> {
    pub address: u64,
    pub name: &'a str,
    pub file: &'a str,
}

/// Looks among the globals of the method's module, given the address of `sys.modules`. So it misses a
/// class that is nested, and a method that is decorated.
pub fn find(
    version: &Version,
    modules: u64,
    method: &Method<'_>,
    memory: &impl Memory,
) -> Option<String> {
    let dictionaries = Dictionaries { version, memory };
    let path = method.file.trim_end_matches(".py").trim_end_matches("/__init__").replace('/', ".");
    let tails = std::iter::successors(Some(&*path), |tail| Some(tail.split_once('.')?.1));
    let names = Vec::from_iter(tails.chain(["__main__"]));
    let has_method = |class: u64| {
        let flags = dictionaries.field(dictionaries.field(class, 0)?, TYPE_FLAGS)?;
        let members =
            dictionaries.field(class, TYPE_DICTIONARY).filter(|_| flags & IS_METACLASS != 0);
        let function = dictionaries.get(members?, method.name)?;
        Some(
            FUNCTION_CODE
                .iter()
                .any(|&at| dictionaries.field(function, at) == Some(method.address)),
        )
    };
    let modules = dictionaries.entries(modules)?;
    let own = modules.iter().filter(|module| dictionaries.has_key(module, &names));
    let globals = own.filter_map(|module| dictionaries.field(module.value, MODULE_GLOBALS));
    let mut globals = globals.filter_map(|globals| dictionaries.entries(globals)).flatten();
    let class = globals.find(|global| has_method(global.value) == Some(true))?;
    objects::read_string(version, class.key, memory)
}
