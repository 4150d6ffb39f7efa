//! What the recorder and a helper send each other: a header, some bytes, and maybe a descriptor.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use bytemuck::{Pod, Zeroable};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::syscalls::not_regular;

/// It fits a socket's default buffer.
pub const MAX_PAYLOAD_BYTES: usize = 128 << 10;

pub mod opcode {
    /// Comes with a folder's descriptor and a path. `position` holds the `ResolveFlags`.
    pub const FIND: u64 = 0;
    /// Comes with an `O_PATH` descriptor.
    pub const OPEN: u64 = 1;
    pub const STAT: u64 = 2;
    pub const READ: u64 = 3;
    /// Gets no reply.
    pub const CLOSE: u64 = 4;
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub opcode: u64,
    /// The recorder's id for an open file.
    pub file: u64,
    pub position: u64,
    pub length: u64,
}

/// The header of a reply: zero, an `errno`, or -1 if the file is not a regular one.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Status(i32);

impl Status {
    pub fn of(error: &io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(-1))
    }

    pub fn check(self) -> io::Result<()> {
        match self.0 {
            0 => Ok(()),
            -1 => Err(not_regular()),
            number => Err(io::Error::from_raw_os_error(number)),
        }
    }
}

pub struct Received<H> {
    pub header: H,
    pub length: usize,
    pub descriptor: Option<OwnedFd>,
}

/// Never blocks, since each side has at most one large message in flight.
pub fn send(
    socket: &OwnedFd,
    header: &impl Pod,
    bytes: &[u8],
    descriptor: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let parts = [IoSlice::new(bytemuck::bytes_of(header)), IoSlice::new(bytes)];
    sendmsg(socket, &parts, &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive<H: Pod>(
    socket: &OwnedFd,
    into: &mut [u8],
    flags: RecvFlags,
) -> io::Result<Received<H>> {
    let mut header = H::zeroed();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(bytemuck::bytes_of_mut(&mut header)), IoSliceMut::new(into)];
    let bytes = recvmsg(socket, &mut parts, &mut control, flags | RecvFlags::CMSG_CLOEXEC)?.bytes;
    let length = bytes.checked_sub(size_of::<H>()).ok_or(io::ErrorKind::BrokenPipe)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(Received { header, length, descriptor })
}
