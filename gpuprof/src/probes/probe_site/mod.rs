//! Chooses the instruction of a function to put its probe on.
//!
//! The kernel emulates a few probed instructions, and single-steps any other, which costs fifteen
//! times as much in a virtual machine.

mod arm64;
mod x86_64;

use crate::native::code::IS_ARM64;

/// The offset of the first emulated instruction that each call reaches exactly once, with the
/// stack pointer, the return address and, if they are needed, the arguments as they were.
///
/// `code` must be the whole function.
pub fn choose(code: &[u8], needs_arguments: bool) -> Option<u64> {
    if IS_ARM64 { arm64::choose(code) } else { x86_64::choose(code, needs_arguments) }
}
