//! What runs in a helper process.
//!
//! It is a fork of a program with threads, so it only makes system calls and allocates, for which
//! the C library takes its locks across the fork.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, PipeReader},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
};

use nix::{
    sys::signal::{SigHandler, SigSet, Signal, signal},
    unistd::setsid,
};
use rustc_hash::FxHashMap;
use rustix::{
    fs::{OFlags, ResolveFlags, fcntl_setfl},
    io::Errno,
    net::RecvFlags,
};

use super::{
    FileStat, Rights,
    protocol::{self, MAX_PAYLOAD_BYTES, Received, Request, Status, opcode},
    syscalls,
};

/// Answers requests until the recorder hangs up, or closes its end of `lifeline`.
pub fn serve(socket: &OwnedFd, lifeline: &PipeReader, rights: &Rights) -> io::Result<()> {
    // Signals for the recorder's process group or terminal must not reach a helper.
    setsid()?;
    let _ = rustix::thread::set_name(c"gpuprof-files");
    die_with(lifeline)?;
    close_all_but(&[Some(socket.as_raw_fd()), Some(lifeline.as_raw_fd()), rights.descriptor()]);
    let has_rights = rights.assume().is_ok();

    let mut files = FxHashMap::default();
    let mut buffer = vec![0; MAX_PAYLOAD_BYTES];
    loop {
        let request = protocol::receive::<Request>(socket, &mut buffer, RecvFlags::empty())?;
        if request.header.opcode == opcode::CLOSE {
            files.remove(&request.header.file);
            continue;
        }
        let answer = match has_rights {
            false => Err(Errno::PERM.into()),
            true => answer(request, &mut files, &mut buffer),
        };
        match answer {
            Ok((length, found)) => {
                let found = found.as_ref().map(File::as_fd);
                protocol::send(socket, &Status::default(), &buffer[..length], found)?;
            }
            Err(error) => protocol::send(socket, &Status::of(&error), &[], None)?,
        }
    }
}

/// Returns how much of `buffer` is the reply, and any file that goes with it.
fn answer(
    request: Received<Request>,
    files: &mut FxHashMap<u64, File>,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<File>)> {
    let Request { opcode, file, position, length } = request.header;
    let given = request.descriptor.map(File::from).ok_or(Errno::MFILE);
    let opened = files.get(&file).ok_or(Errno::BADF);
    let facts = match opcode {
        opcode::FIND => {
            let path = OsStr::from_bytes(&buffer[..request.length]);
            let rules = ResolveFlags::from_bits_retain(position);
            return Ok((0, Some(syscalls::find(given?, path.as_ref(), rules)?)));
        }
        opcode::READ => {
            return Ok((opened?.read_at(&mut buffer[..length as usize], position)?, None));
        }
        opcode::OPEN => {
            let (opened, facts) = syscalls::open_regular(&given?)?;
            files.insert(file, opened);
            facts
        }
        _ => FileStat::of(opened?)?,
    };
    buffer[..size_of::<FileStat>()].copy_from_slice(bytemuck::bytes_of(&facts));
    Ok((size_of::<FileStat>(), None))
}

/// Has the kernel send a fatal signal when the pipe closes. That also ends a wait for NFS.
pub(super) fn die_with(lifeline: &PipeReader) -> io::Result<()> {
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGIO);
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGIO, SigHandler::SigDfl) }?;
    blocked.thread_set_mask()?;
    // SAFETY: it takes only numbers.
    unsafe { libc::fcntl(lifeline.as_raw_fd(), libc::F_SETOWN, std::process::id()) };
    Ok(fcntl_setfl(lifeline, OFlags::ASYNC)?)
}

/// A child that hangs must keep no probe on, and no pipe open.
pub(super) fn close_all_but(kept: &[Option<RawFd>]) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let all: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in all.into_iter().filter(|&descriptor| !kept.contains(&Some(descriptor))) {
        // SAFETY: their owners are never used or dropped in this process.
        unsafe { libc::close(descriptor) };
    }
}
