//! What is known of PyTorch, Python's own libraries, servers and launchers, as tables.

mod packages;

pub use packages::library_path;
