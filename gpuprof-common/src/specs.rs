//! What the eBPF program captures for each probed function and ioctl, and how it looks that up.

use bytemuck::{Pod, Zeroable};

use crate::mix;

/// How many libraries can be probed.
pub const MAX_LIBRARIES: u32 = 8;

/// A tensor of this many bytes is worth a native stack, which names its operator.
pub const LARGE_TENSOR: i64 = 1 << 20;
/// The events of a tensor of this many bytes have room in the ring buffer when others are dropped.
pub const HUGE_TENSOR: u64 = 16 << 20;

/// The bits of [`ArgCapture::flags`].
pub mod capture_flag {
    /// Copy when the call returns. Such a call is sent even when routine events find no room.
    pub const AT_RETURN: u16 = 1;
    /// The address holds a pointer to what is wanted.
    pub const INDIRECT: u16 = 2;
    /// It is a string, which ends at a NUL.
    pub const TEXT: u16 = 4;
}

/// The bits of [`ProbeSpec::flags`].
pub mod spec_flag {
    /// Its calls need no stacks.
    pub const SKIPS_STACKS: u32 = 1;
    /// It launches a kernel, and so may be probed only in windows.
    pub const IS_WINDOWED: u32 = 2;
    /// It starts a stream capture.
    pub const BEGINS_CAPTURE: u32 = 4;
    /// Its return is not probed.
    pub const SKIPS_RETURN: u32 = 8;
    /// Probed calls that it makes are calls in their own right, and may be thinned.
    pub const ENCLOSES_CALLS: u32 = 16;
    /// It only tells of something in a framework, and so has no bearing on the thinning of calls.
    pub const IS_HOOK: u32 = 32;
    /// Its calls need only their Python stacks.
    pub const SKIPS_NATIVE_STACK: u32 = 64;
    /// Its second argument is a tensor's size. A free, with a negative one, needs no stacks, and
    /// an allocation under [`LARGE_TENSOR`](super::LARGE_TENSOR) only its Python stack.
    pub const HAS_TENSOR_SIZE: u32 = 128;
}

/// Asks for a copy of what an argument points to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ArgCapture {
    /// The position of the pointer, among the first six.
    pub argument: u8,
    /// The position of the argument that `length` is multiplied by, plus one. Zero for none.
    pub count_argument: u8,
    /// Some of [`capture_flag`].
    pub flags: u16,
    /// Where to start, from the address in the argument.
    pub offset: u16,
    /// In bytes. Zero copies nothing.
    pub length: u16,
}

impl ArgCapture {
    /// Whether it has this one of [`capture_flag`].
    #[inline(always)]
    pub const fn is(self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// How to report one function, or one request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProbeSpec {
    /// Those made at the return come first.
    pub captures: [ArgCapture; 3],
    /// Some of [`spec_flag`].
    pub flags: u32,
    /// The position of its kernel argument, plus one. Each kernel gets a native stack of its own.
    pub kernel_argument: u32,
}

/// The key of an ioctl's spec.
#[inline(always)]
pub const fn key_of_request(request: u32) -> u64 {
    request as u64
}

/// The key of the spec for the probe at `offset` in a file, which is known by its inode's number
/// or by one that the agent gave it.
///
/// It grows with the offset, so adding a [`key_shift`] to an address gives the key.
#[inline(always)]
pub const fn key_of_probe(file: u64, offset: u64) -> u64 {
    mix(1, file).wrapping_add(offset)
}

/// What turns addresses into keys, in a process that has `offset` of the file at the address `start`.
#[inline(always)]
pub const fn key_shift(file: u64, offset: u64, start: u64) -> u64 {
    key_of_probe(file, offset).wrapping_sub(start)
}

/// Under which key a process has its [`key_shift`] for the library at this position in the list.
#[inline(always)]
pub const fn key_of_library(pid: u32, library: u32) -> u32 {
    // A PID has 22 bits at most.
    pid.wrapping_mul(MAX_LIBRARIES).wrapping_add(library)
}

/// The first bytes of a file's name, padded with zeros.
pub type NameWords = [u64; 4];

/// How the name of a library's file starts. It is in words, so that comparing it needs no branch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FilePrefix {
    text: NameWords,
    mask: NameWords,
}

impl FilePrefix {
    /// `None` if it is longer than [`NameWords`].
    pub fn new(text: &str) -> Option<Self> {
        let mut prefix = Self::zeroed();
        let length = text.len();
        bytemuck::bytes_of_mut(&mut prefix.text)
            .get_mut(..length)?
            .copy_from_slice(text.as_bytes());
        bytemuck::bytes_of_mut(&mut prefix.mask)[..length].fill(u8::MAX);
        Some(prefix)
    }

    /// Whether `name` starts with it.
    #[inline(always)]
    pub fn matches(&self, name: &NameWords) -> bool {
        let difference = |index: usize| (name[index] & self.mask[index]) ^ self.text[index];
        difference(0) | difference(1) | difference(2) | difference(3) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::FilePrefix;

    #[test]
    fn a_prefix_matches_the_names_that_start_with_it() {
        let prefix = FilePrefix::new("libtorch_cuda.so").unwrap();
        let matches = |name| prefix.matches(&FilePrefix::new(name).unwrap().text);
        assert!(matches("libtorch_cuda.so") && matches("libtorch_cuda.so.2.16"));
        assert!(!matches("libtorch_cuda.s") && !matches("libtorch_cuda_linalg.so"));
        assert!(FilePrefix::new("a_name_of_more_than_thirty_two_bytes").is_none());
    }
}
