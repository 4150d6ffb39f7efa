//! Copies a word at a time. Left alone, the compiler calls a loop that goes byte by byte.

use bytemuck::Pod;

#[inline(always)]
pub fn copy<T: Pod>(to: &mut T, from: &T) {
    const { assert!(align_of::<T>() == 8) };
    let to = core::ptr::from_mut(to).cast::<u64>();
    let from = core::ptr::from_ref(from).cast::<u64>();
    for index in 0..size_of::<T>() / 8 {
        // SAFETY: both are aligned, and that many words long.
        unsafe { to.add(index).write_volatile(from.add(index).read()) };
    }
}
