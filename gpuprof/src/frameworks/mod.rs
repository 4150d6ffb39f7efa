//! All that gpuprof knows of PyTorch, JAX, Jupyter, Python's own libraries, servers and launchers.
//!
//! Each file holds tables, and pure functions that look frames, names or variables up in them. To
//! teach gpuprof how a library behaves, add a row.

pub mod backward;
pub mod collective_kernels;
pub mod collectives;
mod functions;
pub mod jax;
pub mod launchers;
pub mod model;
pub mod modules;
mod native;
mod operators;
mod ownership;
mod packages;
mod python;
mod pytorch;
pub mod ranges;
mod roles;
pub mod servers;
pub mod steps;

pub use functions::python_frames;
pub use native::{KERNEL_BOILERPLATE, always_throws, is_for_torch_allocator};
pub use operators::operator_of_function;
pub use ownership::{CodeOwner, Ownership};
pub use packages::library_path;
pub use python::{
    file_being_imported, has_import_machinery, has_python_mark, has_source_suffix,
    is_python_frame_file, is_wrapper, multiprocessing_helper,
};
pub use pytorch::{
    Loading, SyncSource, TENSOR_READS, is_dispatching, is_loading, is_pinning, is_setting_up,
};
pub use roles::{IdleReason, Role, is_fork, is_worker_entry};
