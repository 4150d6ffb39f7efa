//! Hands the agent a ring. No file stays open, since a job may close and reuse any number.

use core::ffi::{c_int, c_long, c_void};

use super::c;
use crate::{
    messages::{AGENT_VARIABLE, HALF, Hello},
    ring::Ring,
};

const AF_UNIX: u16 = 1;
const SEQPACKET_NONBLOCK_CLOEXEC: c_int = 5 | 0o4000 | 0o2000000;
const SOL_SOCKET: c_int = 1;
const SO_PEERCRED: c_int = 17;
const SCM_RIGHTS: c_int = 1;
const DONTWAIT_NOSIGNAL: c_int = 0x40 | 0x4000;
const RLIMIT_FSIZE: c_int = 1;
/// glibc before 2.27 has no function for it.
const SYS_MEMFD_CREATE: c_long = if cfg!(target_arch = "aarch64") { 279 } else { 319 };
const CLOEXEC_ALLOW_SEALING: c_long = 1 | 2;
const F_ADD_SEALS: c_int = 1033;
const SEAL_SHRINK: c_int = 2;
const READ_WRITE: c_int = 1 | 2;
const MAP_SHARED: c_int = 1;
const MADV_DONTFORK: c_int = 10;

/// A `sockaddr_un` whose path starts with a zero.
#[repr(C, packed)]
struct Address(u16, u8, [u8; HALF]);

/// A `cmsghdr` with one file.
#[repr(C)]
struct Rights(usize, c_int, c_int, c_int);

/// A `msghdr` with no address, and its `iovec`.
#[repr(C)]
struct Packet<'a>([usize; 2], &'a Body<'a>, usize, Option<&'a Rights>, usize, usize);
#[repr(C)]
struct Body<'a>(&'a Hello, usize);

unsafe extern "C" {
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    fn connect(socket: c_int, address: &Address, length: u32) -> c_int;
    fn getsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        to: &mut [u32; 3],
        size: &mut u32,
    ) -> c_int;
    fn sendmsg(socket: c_int, packet: &Packet<'_>, flags: c_int) -> isize;
    fn ftruncate(file: c_int, length: usize) -> c_int;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    fn mmap(
        at: usize,
        length: usize,
        rights: c_int,
        flags: c_int,
        file: c_int,
        offset: usize,
    ) -> *mut c_void;
    fn madvise(at: *mut c_void, length: usize, advice: c_int) -> c_int;
    fn close(file: c_int) -> c_int;
}

struct File(c_int);

impl File {
    fn new(number: c_int) -> Option<Self> {
        if number < 0 { None } else { Some(Self(number)) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { close(self.0) };
    }
}

/// `None` if there is no agent any more, or no way to share memory with it.
pub fn share_ring() -> Option<&'static Ring> {
    let (name, rest) = c::variable(AGENT_VARIABLE)?.split_first_chunk()?;
    let hello = Hello { secret: *rest.first_chunk()?, pid: c::getpid() as u32 };
    let socket = connect_to(name)?;

    let ring = new_ring();
    let length = size_of::<usize>() + 3 * size_of::<c_int>();
    let rights = ring.as_ref().map(|(file, _)| Rights(length, SOL_SOCKET, SCM_RIGHTS, file.0));
    let rights_size = rights.as_ref().map_or(0, size_of_val);
    let body = Body(&hello, size_of::<Hello>());
    let packet = Packet([0; 2], &body, 1, rights.as_ref(), rights_size, 0);
    // SAFETY: each length in the packet is that of what it points to.
    let is_sent = unsafe { sendmsg(socket.0, &packet, DONTWAIT_NOSIGNAL) } > 0;
    ring.filter(|_| is_sent).map(|(_, ring)| ring)
}

fn connect_to(name: &[u8; HALF]) -> Option<File> {
    let socket = File::new(socket(AF_UNIX.into(), SEQPACKET_NONBLOCK_CLOEXEC, 0))?;
    let mut peer = [u32::MAX; 3];
    // SAFETY: the sizes are those of the arguments.
    let is_connected = unsafe {
        connect(socket.0, &Address(AF_UNIX, 0, *name), size_of::<Address>() as u32) == 0
            && getsockopt(socket.0, SOL_SOCKET, SO_PEERCRED, &mut peer, &mut 12) == 0
    };
    // Anyone can take the name once the agent has gone.
    let [_, user, _] = peer;
    (is_connected && (user == 0 || user == c::geteuid())).then_some(socket)
}

fn new_ring() -> Option<(File, &'static Ring)> {
    const SIZE: usize = size_of::<Ring>();
    // Going over this limit would kill the job by a signal.
    let mut limits = [0; 2];
    if getrlimit(RLIMIT_FSIZE, &mut limits) != 0 || limits[0] < SIZE as u64 {
        return None;
    }
    // SAFETY: the mapping is of a new file of that size, is never undone, and zeros are a ring.
    unsafe {
        let number = c::syscall(SYS_MEMFD_CREATE, c"gpuprof".as_ptr(), CLOEXEC_ALLOW_SEALING);
        let file = File::new(number as c_int)?;
        if ftruncate(file.0, SIZE) != 0 || fcntl(file.0, F_ADD_SEALS, SEAL_SHRINK) != 0 {
            return None;
        }
        let address = mmap(0, SIZE, READ_WRITE, MAP_SHARED, file.0, 0);
        if address as isize == -1 {
            return None;
        }
        madvise(address, SIZE, MADV_DONTFORK);
        Some((file, &*address.cast()))
    }
}
