//! The host as seen through `/proc`, and the rights of the user who typed the command.

pub mod environment;
pub mod mount_namespace;
pub mod named_files;
pub mod shell;
mod stat;
pub mod user;

pub use stat::{host_name, read_stat};
