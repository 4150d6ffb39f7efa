//! The signals that end a recording, and how signals were set when gpuprof started.

use std::{
    ffi::{c_int, c_void},
    future::poll_fn,
    io, mem,
    os::unix::process::CommandExt,
    process::Command,
    ptr,
    sync::OnceLock,
    task::Poll,
};

use libc::{SIG_DFL, SIG_IGN};
use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix;

/// What a crash raises. The kernel kills a thread that has these blocked, whatever their handler.
pub const FAULTS: [c_int; 7] = {
    use libc::*;
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP]
};
pub const SUSPENDS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
pub const STOPS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

pub fn catchable() -> impl Iterator<Item = c_int> {
    let standard =
        Signal::iterator().filter(|&each| ![Signal::SIGKILL, Signal::SIGSTOP].contains(&each));
    standard.map(|each| each as c_int).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

#[derive(Clone, Copy)]
pub enum Action {
    Default,
    Ignore,
    Handle(extern "C" fn(c_int, &libc::siginfo_t, *mut c_void)),
}

pub fn set_action(signal: c_int, action: Action) {
    // SAFETY: zeros are a valid `sigaction`, and our one handler is safe in any thread at any time.
    unsafe {
        let mut new: libc::sigaction = mem::zeroed();
        new.sa_sigaction = match action {
            Action::Default => SIG_DFL,
            Action::Ignore => SIG_IGN,
            Action::Handle(handler) => handler as libc::sighandler_t,
        };
        new.sa_mask = *SigSet::all().as_ref();
        new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(signal, &new, ptr::null_mut());
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut now: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut now) == 0 && now.sa_sigaction == SIG_IGN
    }
}

/// What gpuprof was started with.
struct Inherited {
    ignored: Vec<c_int>,
    blocked: SigSet,
}

/// It runs before Rust's start-up code, which ignores SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read_inherited() {
        Inherited::get();
    }
    read_inherited
};

impl Inherited {
    fn get() -> &'static Self {
        static INHERITED: OnceLock<Inherited> = OnceLock::new();
        INHERITED.get_or_init(|| Self {
            ignored: catchable().filter(|&each| is_ignored(each)).collect(),
            blocked: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
        })
    }
}

/// Makes `command` start with the signals ignored and blocked that gpuprof was started with.
pub fn restore_in(command: &mut Command) {
    let inherited = Inherited::get();
    let restore = || {
        catchable().for_each(|each| set_action(each, Action::Default));
        inherited.ignored.iter().for_each(|&each| set_action(each, Action::Ignore));
        Ok(inherited.blocked.thread_set_mask()?)
    };
    // SAFETY: `restore` only makes system calls.
    unsafe { command.pre_exec(restore) };
}

/// In this thread and those that it starts. [`FAULTS`] stay unblocked too.
pub fn block_all_but(wanted: &[Signal]) -> io::Result<()> {
    let is_wanted = |each: &Signal| wanted.contains(each) || FAULTS.contains(&(*each as c_int));
    let mut blocked = SigSet::all();
    Signal::iterator().filter(is_wanted).for_each(|each| blocked.remove(each));
    Ok(blocked.thread_set_mask()?)
}

pub struct StopSignals {
    listeners: Vec<(Signal, unix::Signal)>,
}

impl StopSignals {
    /// tokio also calls the handlers that were there before.
    pub fn listen() -> io::Result<Self> {
        // Scripts ignore SIGINT in all background jobs, yet expect it to work.
        let is_under_nohup = Inherited::get().ignored.contains(&libc::SIGHUP);
        let listen = |each| unix::signal(unix::SignalKind::from_raw(each as c_int));
        let mut listeners = Vec::new();
        for each in STOPS.into_iter().filter(|&each| each != Signal::SIGHUP || !is_under_nohup) {
            listeners.push((each, listen(each)?));
        }
        // Schedulers warn a whole job with these. A handler outlasts its listener.
        for each in [Signal::SIGUSR1, Signal::SIGUSR2] {
            drop(listen(each)?);
        }
        Ok(Self { listeners })
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.listeners.iter_mut();
            let arrived = listeners.find_map(|(each, listener)| {
                listener.poll_recv(context).is_ready().then_some(*each)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
