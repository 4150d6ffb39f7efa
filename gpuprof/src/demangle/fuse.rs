//! Stops a parser that backtracks, and that offers no way to be stopped.
//!
//! A thread cannot be killed, and one that is left behind would eat a CPU and all memory. So the
//! parser reads from pages of its own. When its time is up they turn to zeros, as a mapped file
//! can, and then each of its remaining tries fails at once.

use std::{
    ffi::c_void,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::{
        Arc, LazyLock, Weak,
        mpsc::{Receiver, Sender, channel},
    },
    thread,
    time::Duration,
};

use nix::{
    sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap},
    time::ClockId,
};

const LOOK_PERIOD: Duration = Duration::from_millis(20);

struct Input {
    start: NonNull<c_void>,
    length: NonZeroUsize,
    /// The CPU clock of the parser's thread, and its reading at which the time is up.
    clock: ClockId,
    deadline: Duration,
}

// SAFETY: the pages are its own, and any thread may drop or unmap them.
unsafe impl Send for Input {}
// SAFETY: as above.
unsafe impl Sync for Input {}

/// `None` if it took more CPU time than `patience`. `parse` must do with bytes that change.
pub fn parse_within<T>(
    patience: Duration,
    text: &[u8],
    parse: impl FnOnce(&[u8]) -> T,
) -> Option<T> {
    static WATCHER: LazyLock<Sender<Weak<Input>>> = LazyLock::new(|| {
        let (sender, inputs) = channel();
        // If it cannot start, sending fails.
        let _ = thread::Builder::new().name("fuse".into()).spawn(|| watch(inputs));
        sender
    });
    let input = Arc::new(Input::new(text, patience)?);
    WATCHER.send(Arc::downgrade(&input)).ok()?;
    // SAFETY: the pages stay mapped and readable for as long as `input` lives.
    let copy = unsafe { std::slice::from_raw_parts(input.start.as_ptr().cast(), text.len()) };
    Some(parse(copy)).filter(|_| !input.is_overdue())
}

fn watch(inputs: Receiver<Weak<Input>>) {
    for input in inputs {
        while input.upgrade().is_some_and(|input| !input.wipe_if_overdue()) {
            thread::sleep(LOOK_PERIOD);
        }
    }
}

impl Input {
    fn new(text: &[u8], patience: Duration) -> Option<Self> {
        let mut clock = 0;
        // SAFETY: this thread lives, and the call writes one value.
        (unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0)
            .then_some(())?;
        let (clock, length) = (ClockId::from_raw(clock), NonZeroUsize::new(text.len())?);
        let deadline = Duration::from(clock.now().ok()?) + patience;
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the mapping is new.
        let start = unsafe { mmap_anonymous(None, length, rights, MapFlags::MAP_PRIVATE) }.ok()?;
        // SAFETY: it is as long as `text`, and nothing else has it yet.
        unsafe { start.as_ptr().cast::<u8>().copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Some(Self { start, length, clock, deadline })
    }

    fn is_overdue(&self) -> bool {
        self.clock.now().is_ok_and(|now| Duration::from(now) > self.deadline)
    }

    fn wipe_if_overdue(&self) -> bool {
        // SAFETY: the pages stay readable. What the parser makes of the change is thrown away.
        self.is_overdue()
            && unsafe { madvise(self.start, self.length.get(), MmapAdvise::MADV_DONTNEED) }.is_ok()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the pages any more.
        let _ = unsafe { munmap(self.start, self.length.get()) };
    }
}
