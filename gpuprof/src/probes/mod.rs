//! The libraries whose functions are probed, as one table each.
//!
//! A new function is a row in its library's file. A new library is a file like `libcuda.rs`, and its
//! place in [`LIBRARIES`].

mod arguments;
#[cfg(test)]
pub mod cc;
mod function;
mod libcuda;
mod library;
mod parameters;
pub mod probe_site;
mod pytorch;
mod role;
mod waits;

use std::ffi::OsString;

pub use arguments::{Arguments, End, Pointee, word_at};
#[cfg(test)]
pub use function::row;
pub use function::{Export, Frequency, Scope};
pub use libcuda::LIBCUDA;
pub use library::{Installed, Library};
#[cfg(test)]
pub use parameters::Parameter;
pub use role::{Hook, RangeKind, Role};
pub use waits::{Backlog, FULL_QUEUE, SLOW_CALL_TIME, Waits, is_staged_upload, longest_copy_time};

/// The eBPF program tries them in this order for each call, so the busiest come first.
pub static LIBRARIES: &[&Library] = &[
    &LIBCUDA,
    &pytorch::LIBC10,
    &pytorch::LIBTORCH_CPU,
    &pytorch::LIBTORCH_PYTHON,
    &pytorch::LIBNVTOOLSEXT,
];

/// The library that a file of this name is a copy of.
pub fn library_of(file_name: &str) -> Option<&'static Library> {
    LIBRARIES.iter().copied().find(|library| library.matches(file_name))
}

/// The copies of each library that the loader could take, given this `LD_LIBRARY_PATH`.
pub fn find_installed(folders: Option<OsString>) -> Vec<Installed> {
    let find = |&library: &&'static Library| Installed {
        library,
        files: library.find_installed(folders.clone()).collect(),
    };
    LIBRARIES.iter().map(find).collect()
}
