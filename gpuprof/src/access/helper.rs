//! The recorder's end of a helper process.

use std::{
    io::{self, PipeWriter},
    os::fd::{BorrowedFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{SigSet, SigmaskHow},
    unistd::{ForkResult, Pid, fork},
};
use rustix::net::{
    AddressFamily, RecvFlags, SocketFlags, SocketType, socketpair,
    sockopt::{Timeout, set_socket_timeout},
};

use super::{
    Rights, deadline,
    protocol::{self, Received, Request, Status, opcode},
    server,
};

const MIN_TIMEOUT: Duration = Duration::from_millis(1);

pub struct Helper {
    pub pid: Pid,
    socket: OwnedFd,
    /// The helper is killed when this closes.
    _lifeline: PipeWriter,
    /// False if its callers run on threads that can be abandoned.
    has_deadline: bool,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    /// It has not yet answered a request that timed out.
    Overdue,
    Ended,
}

impl Helper {
    pub fn start(rights: &Rights, has_deadline: bool) -> io::Result<Self> {
        let (socket, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (watched, lifeline) = io::pipe()?;
        // The child must not run our handlers, which would report its signals as ours.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child keeps to what `server` describes, and never returns.
        let pid = unsafe { fork() }.map(|forked| match forked {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                let _ = catch_unwind(AssertUnwindSafe(|| server::serve(&theirs, &watched, rights)));
                // SAFETY: it runs none of the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
        });
        mask.thread_set_mask()?;
        let state = Mutex::new(State::Ready);
        Ok(Self { pid: pid?, socket, _lifeline: lifeline, has_deadline, state })
    }

    /// Sends a request, and puts the bytes of its reply in `into`. It fails at once while the
    /// helper is overdue, so a hung file system is waited for only once.
    pub fn ask(
        &self,
        request: Request,
        (bytes, descriptor): (&[u8], Option<BorrowedFd<'_>>),
        into: &mut [u8],
    ) -> io::Result<Received<Status>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if *state == State::Overdue {
            *state = state_after(&protocol::receive(&self.socket, &mut [], RecvFlags::DONTWAIT));
        }
        if *state == State::Ready {
            let sent = protocol::send(&self.socket, &request, bytes, descriptor);
            if sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Err(deadline::no_answer());
            }
            let reply = sent.and_then(|()| self.await_reply(into));
            *state = state_after(&reply);
            if let Ok(reply) = reply {
                return reply.header.check().map(|()| reply);
            }
        }
        Err(match *state {
            State::Overdue => deadline::no_answer(),
            _ => io::Error::other("the process that read it for gpuprof has ended"),
        })
    }

    fn await_reply(&self, into: &mut [u8]) -> io::Result<Received<Status>> {
        let end = self.has_deadline.then(|| Instant::now() + deadline::timeout());
        loop {
            let left = end.map(|end| (end - Instant::now()).max(MIN_TIMEOUT));
            set_socket_timeout(&self.socket, Timeout::Recv, left)?;
            match protocol::receive(&self.socket, into, RecvFlags::empty()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    deadline::note_timeout();
                    return Err(error);
                }
                reply => return reply,
            }
        }
    }

    /// Closing may hang too, so it is not waited for.
    pub fn close(&self, file: u64) {
        let request = Request { opcode: opcode::CLOSE, file, ..Default::default() };
        let _ = protocol::send(&self.socket, &request, &[], None);
    }

    /// As of its last request. One that is in use counts as ready.
    pub fn state(&self) -> State {
        self.state.try_lock().map_or(State::Ready, |state| *state)
    }
}

fn state_after(reply: &io::Result<Received<Status>>) -> State {
    match reply {
        Ok(_) => State::Ready,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => State::Overdue,
        Err(_) => State::Ended,
    }
}
