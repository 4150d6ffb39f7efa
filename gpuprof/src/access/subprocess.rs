//! Runs code that reads a job, and may hang or crash on it, in a process of its own.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Seek, Write},
    os::fd::AsRawFd,
    panic::{AssertUnwindSafe, catch_unwind},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, fork},
};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    thread::{CapabilitySet, capabilities},
};

use super::{
    rights::Rights,
    server::{close_all_but, die_with},
};

const MAX_HEAP_BYTES: u64 = 2 << 30;
const POLL_PERIOD: Duration = Duration::from_millis(2);

/// A forked child that can open only the files that the job can, and cannot print.
pub struct Subprocess {
    pid: Pid,
    output: File,
    _lifeline: PipeWriter,
}

impl Subprocess {
    /// `tid` is a living thread of the job. `work` must need no lock that another thread may hold.
    pub fn start(tid: u32, work: impl FnOnce() -> Vec<u8>) -> io::Result<Self> {
        // Without this capability we can read only our own user's processes, and only as we are.
        let rights = match capabilities(None)?.effective.contains(CapabilitySet::SYS_PTRACE) {
            true => Some(Rights::of(tid).ok_or(io::Error::other("it has exited"))?.with_ptrace()),
            false => None,
        };
        let output = File::from(memfd_create(c"output", MemfdFlags::CLOEXEC)?);
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child only makes system calls, allocates and runs `work`, and never returns.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, output, _lifeline: lifeline });
        }
        let run = || {
            confine(&output, &watched, rights.as_ref())?;
            (&output).write_all(&work())
        };
        let has_succeeded = matches!(catch_unwind(AssertUnwindSafe(run)), Ok(Ok(())));
        // SAFETY: it runs none of the parent's exit handlers.
        unsafe { libc::_exit((!has_succeeded).into()) }
    }

    /// What `work` returned.
    pub fn finish(mut self, deadline: Instant) -> io::Result<Vec<u8>> {
        loop {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(_, 0) => break,
                WaitStatus::StillAlive if Instant::now() < deadline => sleep(POLL_PERIOD),
                WaitStatus::StillAlive => {
                    // It is not waited for, since one that waits for FUSE may never end.
                    kill(self.pid, Signal::SIGKILL)?;
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "reading timed out"));
                }
                _ => return Err(io::Error::other("the process that read it for gpuprof crashed")),
            }
        }
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn confine(output: &File, lifeline: &PipeReader, rights: Option<&Rights>) -> io::Result<()> {
    die_with(lifeline)?;
    let namespace = rights.and_then(Rights::descriptor);
    close_all_but(&[Some(output.as_raw_fd()), Some(lifeline.as_raw_fd()), namespace]);
    let heap_bytes = getrlimit(Resource::RLIMIT_DATA)?.0.min(MAX_HEAP_BYTES);
    setrlimit(Resource::RLIMIT_DATA, heap_bytes, heap_bytes)?;
    // A core file would hold the job's secrets.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    rights.map_or(Ok(()), Rights::assume)
}
