//! What the agent wants to know of each driver function and ioctl, beyond its registers.

use bytemuck::{Pod, Zeroable};

use crate::mix;

/// The bits of [`ArgCapture::flags`].
pub mod peek_flag {
    /// Copy when the call returns. Such a call is sent even when routine events find no room.
    pub const AT_RETURN: u16 = 1;
    /// The place holds a pointer to what is wanted.
    pub const INDIRECT: u16 = 2;
    /// It is a string, which ends at a NUL.
    pub const TEXT: u16 = 4;
}

/// The bits of [`ProbeSpec::flags`].
pub mod recipe_flag {
    /// Nobody will ask which line called it.
    pub const SKIPS_STACKS: u32 = 1;
    /// It launches a kernel, and so may be probed only in windows.
    pub const IS_WINDOWED: u32 = 2;
    /// It starts a stream capture.
    pub const BEGINS_CAPTURE: u32 = 4;
    /// Its return is not probed.
    pub const SKIPS_RETURN: u32 = 8;
}

/// Asks for a copy of what an argument points to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ArgCapture {
    /// The position of the pointer, among the first six.
    pub argument: u8,
    /// The position of the argument that `length` is multiplied by, plus one. Zero for none.
    pub times: u8,
    /// Some of [`peek_flag`].
    pub flags: u16,
    /// From where the argument points.
    pub offset: u16,
    /// Zero asks for nothing.
    pub length: u16,
}

impl ArgCapture {
    /// Whether it has this one of [`peek_flag`].
    #[inline(always)]
    pub const fn is(self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// How to report one function, or one request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProbeSpec {
    /// Those for the return come first.
    pub peeks: [ArgCapture; 3],
    /// Some of [`recipe_flag`].
    pub flags: u32,
    /// The position of its kernel argument, plus one. Each kernel gets a native stack of its own.
    pub kernel: u32,
}

/// The key of an ioctl's recipe.
#[inline(always)]
pub const fn key_of_request(request: u32) -> u64 {
    request as u64
}

/// The key of the recipe for the probe at `offset` in a file, which is known by its inode's number
/// or by one that the agent gave it.
///
/// It grows with the offset, so one number for each process turns an address into a key.
#[inline(always)]
pub const fn key_of_probe(file: u64, offset: u64) -> u64 {
    mix(1, file).wrapping_add(offset)
}

/// That number, for a process that has `offset` of its libcuda at the address `start`.
#[inline(always)]
pub const fn key_shift(file: u64, offset: u64, start: u64) -> u64 {
    key_of_probe(file, offset).wrapping_sub(start)
}
