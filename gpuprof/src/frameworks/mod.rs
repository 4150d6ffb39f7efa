//! What is known of PyTorch, JAX, Python's own libraries, servers and launchers, as tables.

pub mod collective_kernels;
mod functions;
pub mod jax;
mod operators;
mod ownership;
mod packages;
mod pytorch;
mod roles;
pub mod servers;

pub use functions::python_frames;
pub use operators::operator_of_function;
pub use ownership::{Author, Ownership, innermost_own};
pub use packages::library_path;
pub use pytorch::{Loading, SyncSource, is_dispatching, is_loading, is_pinning, is_setting_up};
pub use roles::{AUTOGRAD_THREAD, Rest, Role, is_fork, is_worker_entry, multiprocessing_helper};
