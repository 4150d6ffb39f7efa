//! Boots other kernels and another processor in QEMU, and records there.

mod arm64;
mod essentials;
mod guest;
mod image;
mod refusals;
mod removal;
mod x86_64;
