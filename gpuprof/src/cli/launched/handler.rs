//! The one signal handler of a gpuprof that launches a command. It writes each signal to a pipe.

use std::{
    ffi::{CString, c_int, c_void},
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, IntoRawFd},
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
    time::Duration,
};

use bytemuck::{Pod, Zeroable};
use nix::{errno::Errno, fcntl::OFlag, unistd::pipe2};
use rustix::event::{PollFd, PollFlags, poll};

use crate::cli::signals::{Action, FAULTS, catchable, set_action};

static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The one process that may write to the pipe, and its [`Receiver`]. Forks inherit the handler too.
static REPORTER: AtomicI32 = AtomicI32::new(0);
static RECEIVER: AtomicI32 = AtomicI32::new(Receiver::Gpuprof as i32);
/// If this gpuprof crashes, it `exec`s another with this flag, which only waits for the command.
static WAIT_FLAG: OnceLock<CString> = OnceLock::new();
/// The command's status as a shell gives it, once it has been reaped.
static STATUS: OnceLock<u8> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receiver {
    Gpuprof,
    /// The observer in gpuprof's process group.
    InGroup,
    /// The observer in a group of its own.
    OutsideGroup,
}

/// A signal that gpuprof or an observer has received.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ReceivedSignal {
    /// A [`Receiver`].
    pub receiver: i32,
    pub signal: c_int,
    /// Zero for the kernel, and for a process outside our PID namespace.
    pub sender: i32,
}

pub struct SignalPipe(File);

impl SignalPipe {
    /// Handles every signal that can be handled.
    pub fn listen() -> io::Result<Self> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        PIPE.store(writer.into_raw_fd(), SeqCst);
        report_as(Receiver::Gpuprof);
        catchable().for_each(install);
        Ok(Self(reader.into()))
    }

    /// Returns when a signal may be ready, or after `limit`.
    pub fn wait(&self, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        let _ = poll(&mut [PollFd::new(&self.0.as_fd(), PollFlags::IN)], limit.as_ref());
    }

    pub fn take(&mut self) -> Option<ReceivedSignal> {
        let mut arrival = ReceivedSignal::zeroed();
        self.0.read_exact(bytemuck::bytes_of_mut(&mut arrival)).ok().map(|()| arrival)
    }
}

/// Makes this process's signals count as `receiver`'s.
pub fn report_as(receiver: Receiver) {
    REPORTER.store(std::process::id() as i32, SeqCst);
    RECEIVER.store(receiver as i32, SeqCst);
}

/// From now on, a crash leaves a gpuprof that waits for the child `pid`.
pub fn wait_after_crash(pid: u32) {
    let flag = || CString::new(format!("--wait-for={pid}")).expect("a number has no NUL");
    WAIT_FLAG.get_or_init(flag);
}

/// From now on, a crash ends gpuprof with this status.
pub fn set_exit_status(status: u8) {
    STATUS.get_or_init(|| status);
}

/// Wakes [`SignalPipe::wait`], as a SIGCHLD would.
pub fn wake() {
    report(libc::SIGCHLD, 0);
}

/// Raises `signal` with its default action.
pub fn raise_unhandled(signal: c_int) {
    set_action(signal, Action::Default);
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
}

pub fn install(signal: c_int) {
    set_action(signal, Action::Handle(handle));
}

/// Async-signal-safe: it makes only system calls.
extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    let pid = std::process::id() as i32;
    let is_from_kernel = info.si_code > 0;
    // SAFETY: a signal that a process sent has that field.
    let sender = if is_from_kernel { 0 } else { unsafe { info.si_pid() } };
    let is_fault = FAULTS.contains(&signal);
    // A signal that gpuprof itself causes, by a closed pipe or a limit, is not for the command.
    let is_own = sender == pid || is_from_kernel && (is_fault || signal == libc::SIGXCPU);

    if pid != REPORTER.load(SeqCst) {
        raise_unhandled(signal);
    } else if is_own && is_fault {
        exec_waiter();
        raise_unhandled(signal);
    } else if !is_own {
        report(signal, sender);
    }
    Errno::set_raw(errno);
}

fn report(signal: c_int, sender: i32) {
    let arrival = ReceivedSignal { receiver: RECEIVER.load(SeqCst), signal, sender };
    let bytes = bytemuck::bytes_of(&arrival);
    // SAFETY: the pipe is never closed, and `bytes` has that length.
    unsafe { libc::write(PIPE.load(SeqCst), bytes.as_ptr().cast(), bytes.len()) };
}

/// An `exec` drops the probes and the damaged memory, and keeps the PID and the child.
fn exec_waiter() {
    if let Some(&status) = STATUS.get() {
        let _ = rustix::io::write(io::stderr(), b"error: gpuprof crashed as it ended\n");
        // SAFETY: it only ends this process.
        unsafe { libc::_exit(status.into()) }
    }
    let Some(flag) = WAIT_FLAG.get() else { return };
    let arguments = [c"gpuprof".as_ptr(), c"record".as_ptr(), flag.as_ptr(), ptr::null()];
    // SAFETY: both lists end in null, and hold only strings.
    unsafe { libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), [ptr::null()].as_ptr()) };
}
