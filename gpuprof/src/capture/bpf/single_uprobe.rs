//! Links that hold one uprobe each, which is all that there is before Linux 6.6.
//!
//! They are plain perf events. From 5.15 aya would wrap each in a BPF link, and a dying process
//! closes those in another order.

use std::{
    ffi::CStr,
    fs, io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::Result;
use aya::{Ebpf, programs::UProbe};
use aya_obj::generated::{PERF_EVENT_IOC_SET_BPF, PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use nix::errno::Errno;

use super::{
    hook::{Hook, HookKind},
    object::program,
};

const EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

pub fn load(ebpf: &mut Ebpf, kind: HookKind) -> Result<Hook> {
    let probe = program::<UProbe>(ebpf, kind.program())?;
    probe.load()?;
    Ok(Hook { program: probe.fd()?.as_fd().try_clone_to_owned()?, kind, is_multi: false })
}

pub fn link(hook: &Hook, path: &CStr, offset: u64, pid: Option<u32>) -> io::Result<OwnedFd> {
    // SAFETY: it is plain integers.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    event.type_ = fs::read_to_string(EVENT_TYPE)?.trim().parse().map_err(io::Error::other)?;
    event.size = size_of::<perf_event_attr>() as u32;
    event.config = (hook.kind == HookKind::Return).into();
    event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = offset;
    // The program runs on every CPU, whichever the event is for.
    let (pid, cpu) = pid.map_or((-1, 0), |pid| (pid as i32, -1));
    let flags = u64::from(PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `event` and `path` outlive the call.
    let opened = unsafe { libc::syscall(libc::SYS_perf_event_open, &event, pid, cpu, -1, flags) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    let link = unsafe { OwnedFd::from_raw_fd(Errno::result(opened)? as i32) };
    let program = hook.program.as_raw_fd();
    // SAFETY: the request takes a descriptor, and touches no memory.
    Errno::result(unsafe { libc::ioctl(link.as_raw_fd(), PERF_EVENT_IOC_SET_BPF as _, program) })?;
    Ok(link)
}
