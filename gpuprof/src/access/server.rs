//! What runs in a helper process.
//!
//! It is a fork of a program with threads, so it only makes system calls and allocates, for which
//! the C library takes its locks across the fork.

use std::{
    ffi::OsStr,
    fs::File,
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
    Facts, Rights, calls,
    message::{self, MOST_BYTES, Received, Request, Status, verb},
};
use crate::native::numbered_entries;

/// Answers requests until the recorder hangs up, or closes its end of `lifeline`.
pub fn serve(socket: &OwnedFd, lifeline: &PipeReader, rights: &Rights) -> io::Result<()> {
    // What is sent to the recorder's group or terminal is not meant for it.
    setsid()?;
    let _ = rustix::thread::set_name(c"gpuprof-files");
    die_with(lifeline)?;
    close_all_but(&[Some(socket.as_raw_fd()), Some(lifeline.as_raw_fd()), rights.descriptor()]);
    let refusal = rights.assume().err();

    let mut files = FxHashMap::default();
    let mut buffer = vec![0; MOST_BYTES];
    loop {
        let request = message::receive::<Request>(socket, &mut buffer, RecvFlags::empty())?;
        if request.header.verb == verb::CLOSE {
            files.remove(&request.header.file);
            continue;
        }
        let answer = match refusal {
            Some(_) => Err(Errno::PERM.into()),
            None => answer(request, &mut files, &mut buffer),
        };
        match answer {
            Ok((length, found)) => {
                let found = found.as_ref().map(File::as_fd);
                message::send(socket, &Status::default(), &buffer[..length], found)?;
            }
            Err(error) => message::send(socket, &Status::of(&error), &[], None)?,
        }
    }
}

/// Returns how much of `buffer` is the reply, and any file that goes with it.
fn answer(
    request: Received<Request>,
    files: &mut FxHashMap<u64, File>,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<File>)> {
    let Request { verb, file, position, length } = request.header;
    let given = request.descriptor.map(File::from).ok_or(Errno::MFILE);
    let opened = files.get(&file).ok_or(Errno::BADF);
    let facts = match verb {
        verb::FIND => {
            let path = OsStr::from_bytes(&buffer[..request.length]);
            let rules = ResolveFlags::from_bits_retain(position);
            return Ok((0, Some(calls::find(given?, path.as_ref(), rules)?)));
        }
        verb::READ => {
            return Ok((opened?.read_at(&mut buffer[..length as usize], position)?, None));
        }
        verb::OPEN => {
            let (opened, facts) = calls::open_regular(&given?)?;
            files.insert(file, opened);
            facts
        }
        _ => Facts::of(opened?)?,
    };
    buffer[..size_of::<Facts>()].copy_from_slice(bytemuck::bytes_of(&facts));
    Ok((size_of::<Facts>(), None))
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

/// One that hangs must keep no probe on, and no pipe open.
pub(super) fn close_all_but(kept: &[Option<RawFd>]) {
    let all = Vec::from_iter(numbered_entries("/proc/self/fd").map(|number| number as RawFd));
    for descriptor in all.into_iter().filter(|&descriptor| !kept.contains(&Some(descriptor))) {
        // SAFETY: their owners are never used or dropped in this process.
        unsafe { libc::close(descriptor) };
    }
}
