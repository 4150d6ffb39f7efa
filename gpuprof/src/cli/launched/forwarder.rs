//! The thread that passes signals on to the command, and reaps it.
//!
//! No other thread takes signals, so they get through whatever the recorder is busy with.

use std::{
    ffi::c_int,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use nix::{
    sys::signal::SigSet,
    unistd::{Pid, getpgid, getpgrp, getpid},
};
use rustix::process::{WaitOptions, waitpid};
use tokio::sync::SetOnce;

use super::{
    handler::{self, ReceivedSignal, Receiver, SignalPipe},
    observer::Observer,
    queue::{Scope, SignalQueue},
};
use crate::{
    capture,
    cli::{
        progress,
        signals::{STOPS, SUSPENDS},
    },
};

/// How long the command may take to stop after Ctrl-Z. A later stop has some other cause.
const TIME_TO_SUSPEND: Duration = Duration::from_secs(10);
/// A SIGQUIT this long after the command's end was not meant for the command.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub struct CommandState {
    pub observers: [Observer; 2],
    pub command: OnceLock<Pid>,
    pub status: SetOnce<ExitStatus>,
    /// A bit for each signal that gpuprof has received.
    pub received: AtomicU64,
}

impl CommandState {
    /// A signal that gpuprof received, and that killed the command or prevented its start.
    pub fn fatal_signal(&self) -> Option<c_int> {
        let was_received = |signal: &c_int| self.received.load(SeqCst) & bit(*signal) != 0;
        match self.command.get() {
            Some(_) => self.status.get()?.signal().filter(was_received),
            None => STOPS.map(|signal| signal as c_int).into_iter().find(was_received),
        }
    }
}

/// The status as a shell reports it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub struct Forwarder {
    state: Arc<CommandState>,
    arrivals: SignalPipe,
    queue: SignalQueue,
    /// Signals from before the command began.
    early: Vec<ReceivedSignal>,
    /// The last signal that asked us to suspend, and when it came.
    suspend: Option<(c_int, Instant)>,
    is_command_stopped: bool,
    ended_at: Option<Instant>,
}

impl Forwarder {
    pub fn new(state: Arc<CommandState>, arrivals: SignalPipe) -> Self {
        let parent = std::os::unix::process::parent_id();
        let mut queue = SignalQueue::default();
        queue.sudo = capture::is_sudo(parent).then_some(parent as i32);
        Self {
            state,
            arrivals,
            queue,
            early: Vec::new(),
            suspend: None,
            is_command_stopped: false,
            ended_at: None,
        }
    }

    pub fn run(mut self) {
        let _ = SigSet::empty().thread_set_mask();
        loop {
            let due = self.queue.next_due();
            self.arrivals.wait(due.map(|due| due.saturating_duration_since(Instant::now())));
            let now = Instant::now();
            if due.is_some_and(|due| due <= now) {
                self.state.observers.iter().for_each(Observer::flush);
            }
            self.queue.forget_old(now);
            while let Some(arrival) = self.arrivals.take() {
                self.receive(arrival, now);
            }
            self.queue.match_reports();

            self.poll_command();
            while let Some((signal, scope)) = self.queue.take_due(now) {
                self.forward(signal, scope);
            }
            if let Some(command) = self.running_command() {
                // The command itself may have signalled us before we learnt its PID.
                let early = std::mem::take(&mut self.early);
                for arrival in early.iter().filter(|arrival| arrival.sender != command.as_raw()) {
                    self.forward(arrival.signal, Scope::Gpuprof);
                }
            }
            self.suspend_if_asked();
        }
    }

    fn running_command(&self) -> Option<Pid> {
        self.state.command.get().copied().filter(|_| !self.state.status.initialized())
    }

    fn receive(&mut self, arrival: ReceivedSignal, now: Instant) {
        let ReceivedSignal { receiver, signal, sender } = arrival;
        let command = self.state.command.get();
        if signal == libc::SIGCHLD && sender == 0 {
            return;
        }
        if receiver == Receiver::Gpuprof as i32 {
            self.state.received.fetch_or(bit(signal), SeqCst);
            if SUSPENDS.contains(&signal) {
                self.suspend = Some((signal, now));
            } else if signal == libc::SIGCONT {
                self.suspend = None;
            } else if command.is_none() {
                self.early.push(arrival);
            } else if let Some(&status) = self.state.status.get()
                && signal == libc::SIGQUIT
                && self.ended_at.is_some_and(|end| now > end + TIME_TO_FINISH)
            {
                // Lets the user quit if the last writes hang.
                // SAFETY: it only ends this process.
                unsafe { libc::_exit(shell_status(status).into()) }
            }
        }
        // What the command sends to its parent would not have come back to it.
        if command.is_some_and(|command| command.as_raw() != sender) {
            self.queue.add(arrival, now);
        }
    }

    /// Only this thread reaps the command, so it never signals a PID that has been used again.
    fn poll_command(&mut self) {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some(command) = self.running_command() {
            let status = match waitpid(rustix::process::Pid::from_raw(command.as_raw()), options) {
                Ok(None) => return,
                Ok(Some((_, status))) => ExitStatus::from_raw(status.as_raw()),
                // It is not our child.
                Err(_) => ExitStatus::from_raw(1 << 8),
            };
            self.is_command_stopped = status.stopped_signal().is_some();
            // A program that reads keys itself also stops itself at Ctrl-Z.
            if let Some(signal) = status.stopped_signal()
                && SUSPENDS.contains(&signal)
                && progress::is_in_foreground()
            {
                self.suspend = Some((signal, Instant::now()));
            }
            if !self.is_command_stopped && !status.continued() {
                handler::set_exit_status(shell_status(status));
                self.ended_at = Some(Instant::now());
                let _ = self.state.status.set(status);
            }
        }
    }

    fn forward(&self, signal: c_int, scope: Scope) {
        let Some(command) = self.running_command() else { return };
        let target = match scope {
            Scope::Gpuprof => command.as_raw(),
            // The command made its own group, as `timeout` does. Without gpuprof it would have
            // led this group, and so received the signal.
            Scope::Group if getpgid(Some(command)) == Ok(command) && getpgrp() == getpid() => {
                -command.as_raw()
            }
            Scope::Group | Scope::Everyone => return,
        };
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(target, signal) };
    }

    /// The shell takes the terminal back only when its own child stops.
    fn suspend_if_asked(&mut self) {
        if (self.is_command_stopped || self.running_command().is_none())
            && let Some((signal, time)) = self.suspend.take()
            && time.elapsed() < TIME_TO_SUSPEND
        {
            handler::raise_unhandled(signal);
            handler::install(signal);
        }
    }
}
