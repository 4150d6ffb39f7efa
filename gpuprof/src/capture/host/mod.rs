//! The host as seen through `/proc`, and the rights of the user who typed the command.

pub mod environment;
pub mod mount_namespace;
mod name;
pub mod named_files;
pub mod shell;
pub mod user;

pub use name::host_name;
