//! `bpf()` itself, for what aya 0.14 cannot do.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd};
use nix::errno::Errno;

pub fn blank_attributes() -> bpf_attr {
    // SAFETY: it is plain integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// The addresses in `attributes` must be valid.
pub unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let size = size_of::<bpf_attr>();
    // SAFETY: as the caller promised.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command as i32, attributes, size) })?
        as i32)
}

/// # Safety
///
/// As for [`call`], and `command` must return a descriptor.
pub unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promised. The descriptor is new, so nothing else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)?)) }
}
