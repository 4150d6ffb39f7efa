//! Keeps the compiler to code that is fast, and that the verifier of Linux 5.10 accepts.

use bytemuck::Pod;

/// Left alone, the compiler calls a loop that copies byte by byte.
#[inline(always)]
pub fn copy_words<T: Pod>(to: &mut T, from: &T) {
    const { assert!(align_of::<T>() == 8) };
    let to = core::ptr::from_mut(to).cast::<u64>();
    let from = core::ptr::from_ref(from).cast::<u64>();
    for index in 0..size_of::<T>() / 8 {
        // SAFETY: both are aligned, and that many words long.
        unsafe { to.add(index).write_volatile(from.add(index).read()) };
    }
}

/// A bounds check that the verifier can follow. The optimiser would otherwise check a copy of `value`.
#[inline(always)]
pub fn at_most(mut value: u64, limit: u64) -> Option<u64> {
    // SAFETY: it does nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    (value <= limit).then_some(value)
}

/// Hides from the optimiser what `value` refers to.
#[inline(always)]
pub fn opaque<T>(value: &T) -> &T {
    let mut address = core::ptr::from_ref(value).expose_provenance();
    // SAFETY: it does nothing, so the address stays that of `value`.
    unsafe {
        core::arch::asm!("{0} = {0}", inout(reg) address, options(nomem, nostack));
        &*core::ptr::with_exposed_provenance(address)
    }
}

/// Adds to a counter, in the one atomic form that Linux 5.10 knows.
///
/// # Safety
///
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn atomic_add(counter: *mut u64, amount: i64) {
    // SAFETY: as the caller promised.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter, in(reg) amount) };
}
