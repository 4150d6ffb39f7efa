//! Reads machine code. Both decoders are always built, so that either machine tests both.

pub mod arm64;
mod dataflow;
mod instruction;
mod x86_64;

pub use dataflow::{Call, Function, Value};
pub use instruction::{CallKind, LiftedInstruction, Reference};

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");
/// What a call puts on the stack.
pub const PUSHED_BY_CALL: u64 = if IS_ARM64 { 0 } else { 8 };
pub const MAX_CALL_BYTES: usize = if IS_ARM64 { 4 } else { 7 };

/// `address` is where the code starts.
pub fn references(code: &[u8], address: u64) -> Vec<Reference> {
    if IS_ARM64 { arm64::references(code, address) } else { x86_64::references(code, address) }
}

/// Decodes `code`, which starts at `address`, for [`Function`].
pub fn lift(code: &[u8], address: u64) -> Vec<LiftedInstruction> {
    if IS_ARM64 { arm64::lift(code, address) } else { x86_64::lift(code, address) }
}

/// The call that `code` ends in, if its last bytes can be read as one.
pub fn last_call(code: &[u8]) -> Option<CallKind> {
    if IS_ARM64 { arm64::last_call(code) } else { x86_64::last_call(code) }
}

/// A return address without the signature that arm64's pointer authentication may have put in it.
#[cfg(target_arch = "aarch64")]
pub fn strip_signature(mut address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only that register. Older processors skip it.
    unsafe { std::arch::asm!("hint #7", inout("lr") address, options(pure, nomem, nostack)) };
    address
}

#[cfg(not(target_arch = "aarch64"))]
pub fn strip_signature(address: u64) -> u64 {
    address
}
