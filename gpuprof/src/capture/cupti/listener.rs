//! Takes the ring that each process of the job offers as it starts CUDA.

use std::{
    ffi::c_void,
    io::{self, IoSliceMut},
    mem::{MaybeUninit, offset_of},
    ops::Deref,
    os::fd::OwnedFd,
    ptr::NonNull,
    sync::atomic::Ordering::Relaxed,
};

use gpuprof_cupti::{
    messages::{HALF, Hello},
    ring::Ring,
};
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::{
        mman::{MapFlags, ProtFlags, mmap, munmap},
        stat::fstat,
        statfs::{HUGETLBFS_MAGIC, fstatfs},
    },
};
use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix,
        SocketFlags, SocketType, sockopt::socket_peercred,
    },
    rand::{GetRandomFlags, getrandom},
};

use crate::proc::read_status;

const BACKLOG: i32 = 1024;
/// Any user can connect, and then say nothing. Beyond so many, the oldest are hung up on.
const MOST_SILENT: usize = 256;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Listener {
    socket: OwnedFd,
    name: String,
    secret: String,
    silent: Vec<OwnedFd>,
}

pub struct Handshake {
    pub pid: u32,
    user: Option<u32>,
    pub ring: Option<SharedRing>,
}

impl Handshake {
    /// The PID may be only the sender's word, or have gone to another user's process since.
    pub fn is_from_its_pid(&self) -> bool {
        read_status(self.pid).is_some_and(|status| Some(status.euid) == self.user)
    }
}

impl Listener {
    pub fn new() -> io::Result<Self> {
        let name = random_text()?;
        let secret = random_text()?;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self { socket, name, secret, silent: Vec::new() })
    }

    /// What the library needs to be told.
    pub fn address(&self) -> String {
        format!("{}{}", self.name, self.secret)
    }

    pub fn take(&mut self) -> Vec<Handshake> {
        let accepted = std::iter::from_fn(|| net::accept_with(&self.socket, FLAGS).ok());
        self.silent.extend(accepted.take(MOST_SILENT));
        let mut handshakes = Vec::new();
        self.silent.retain(|peer| {
            let heard = add_reading(peer, &self.secret);
            let is_silent = matches!(heard, Err(Errno::AGAIN));
            handshakes.extend(heard.ok().flatten());
            is_silent
        });
        self.silent.drain(..self.silent.len().saturating_sub(MOST_SILENT));
        handshakes
    }
}

/// `None` for a stranger.
fn add_reading(peer: &OwnedFd, secret: &str) -> Result<Option<Handshake>, Errno> {
    let mut hello = [0; size_of::<Hello>()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(peer, &mut [IoSliceMut::new(&mut hello)], &mut extras, RecvFlags::CMSG_CLOEXEC)?;
    if hello[offset_of!(Hello, secret)..][..HALF] != *secret.as_bytes() {
        return Ok(None);
    }
    let own_pid = bytemuck::pod_read_unaligned(&hello[offset_of!(Hello, pid)..]);
    // gVisor gives our own PID for any peer's.
    let sender = socket_peercred(peer).ok();
    let (pid, user) = sender
        .map(|credentials| (credentials.pid.as_raw_pid() as u32, credentials.uid.as_raw()))
        .unzip();
    let pid = pid.filter(|&pid| pid != std::process::id()).unwrap_or(own_pid);
    let file = extras.drain().find_map(|extra| match extra {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(Some(Handshake { pid, user, ring: file.and_then(SharedRing::map) }))
}

/// [`HALF`] letters that cannot be guessed.
pub fn random_text() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:0HALF$x}", u128::from_le_bytes(bytes)))
}

pub struct SharedRing(NonNull<c_void>);

impl SharedRing {
    pub fn map(file: OwnedFd) -> Option<Self> {
        // Reading past the end of a file that had shrunk would kill us.
        let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS).ok()?);
        let size = usize::try_from(fstat(&file).ok()?.st_size).ok()?;
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || size != size_of::<Ring>() {
            return None;
        }
        // So would a hole among huge pages, once the host has none left.
        if fstatfs(&file).ok()?.filesystem_type() == HUGETLBFS_MAGIC {
            return None;
        }
        let length = size.try_into().ok()?;
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the mapping is new.
        unsafe { mmap(None, length, rights, MapFlags::MAP_SHARED, &file, 0) }.ok().map(Self)
    }
}

impl Deref for SharedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        // SAFETY: the mapping has a ring's size, and a ring is all atomic integers.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Drop for SharedRing {
    fn drop(&mut self) {
        // A library that is still measuring would otherwise go on until it misses our heartbeat.
        self.should_stop.store(1, Relaxed);
        // SAFETY: nothing borrows it any more.
        let _ = unsafe { munmap(self.0, size_of::<Ring>()) };
    }
}
