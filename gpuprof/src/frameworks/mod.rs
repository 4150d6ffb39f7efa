//! What is known of PyTorch, JAX, Python's own libraries, servers and launchers, as tables.

pub mod collective_kernels;
pub mod jax;
mod packages;

pub use packages::library_path;
