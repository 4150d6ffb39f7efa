//! An idle child process that reports its signals, to show which were not for gpuprof alone.
//!
//! The kernel does not say whether a signal was for one process, its group or a whole cgroup.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, fork, setpgid},
};

use super::handler::{self, Receiver};

/// An observer that has been stopped must not delay signals for long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Observer {
    pid: Pid,
    socket: UnixStream,
}

impl Observer {
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn start(receiver: Receiver) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        // SAFETY: the caller's promise.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            drop(socket);
            let _ = watch(receiver, theirs);
            // SAFETY: it only ends this process.
            unsafe { libc::_exit(0) }
        };
        if receiver == Receiver::OutsideGroup {
            setpgid(pid, pid)?;
        }
        Ok(Self { pid, socket })
    }

    /// Returns once it has reported all the signals that it has had so far.
    pub fn flush(&self) {
        let mut socket = &self.socket;
        let _ = socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0]));
    }

    /// Where no init reaps orphans, it would otherwise stay as a zombie.
    pub fn stop(&self) {
        let _ = kill(self.pid, Signal::SIGKILL).and_then(|()| waitpid(self.pid, None));
    }
}

/// The child's loop. The handler runs before a read returns, so each reply follows the reports.
fn watch(receiver: Receiver, mut socket: UnixStream) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    handler::report_as(receiver);
    SigSet::empty().thread_set_mask()?;
    loop {
        socket.read_exact(&mut [0])?;
        socket.write_all(&[0])?;
    }
}
