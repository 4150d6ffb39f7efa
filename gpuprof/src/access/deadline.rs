//! Timeouts for calls that may hang, and reading a process's memory under such a timeout.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io::{self, Read},
    path::Path,
    sync::mpsc::{Sender, channel, sync_channel},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::can_hang;
use crate::proc::read_status;

pub const NO_ANSWER: &str = "the file system did not answer";

const TIMEOUT: Duration = Duration::from_secs(1);
/// One hung file system can block many processes, and each costs a timeout. So after the first,
/// timeouts are shorter for a while.
const SHORT_TIMEOUT: Duration = Duration::from_millis(100);
const SHORT_TIMEOUT_PERIOD: Duration = Duration::from_secs(10);

thread_local! {
    static LAST_TIMEOUT: Cell<Option<Instant>> = const { Cell::new(None) };
    static TIMEOUT_COUNT: Cell<u64> = const { Cell::new(0) };
    static WORKERS: RefCell<Workers> = RefCell::default();
}

#[derive(Default)]
struct Workers {
    idle: Option<Worker>,
    /// Each abandoned thread, with the process that it is blocked on.
    stuck: Vec<(u32, JoinHandle<()>)>,
    unreported: Vec<u32>,
}

struct Worker {
    tasks: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
}

/// How long to wait for one answer.
pub fn timeout() -> Duration {
    let is_short = LAST_TIMEOUT.get().is_some_and(|time| time.elapsed() < SHORT_TIMEOUT_PERIOD);
    if is_short { SHORT_TIMEOUT } else { TIMEOUT }
}

/// Shortens the next timeouts.
pub fn note_timeout() {
    // If short timeouts renewed this, a slow file system would never get the full one again.
    if timeout() == TIMEOUT {
        LAST_TIMEOUT.set(Some(Instant::now()));
    }
}

pub fn no_answer() -> io::Error {
    TIMEOUT_COUNT.set(TIMEOUT_COUNT.get() + 1);
    io::Error::new(io::ErrorKind::TimedOut, NO_ANSWER)
}

/// The result of `work`, or `None` if any call in it timed out, so that it should be retried.
pub fn if_answered<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = TIMEOUT_COUNT.get();
    let result = work();
    (TIMEOUT_COUNT.get() == before).then_some(result)
}

/// Runs `work`, which reads the memory or the mappings of the process that has the thread `tid`.
///
/// Such a read can block on a page of a hung file, or on the lock of a process that is stuck on one.
/// That wait ends when gpuprof exits, so a thread is enough. A helper process would not work, since
/// Yama lets only ancestors read a process.
pub fn ask_process<T: Send + 'static>(
    tid: u32,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match can_hang(tid) {
        true => WORKERS.with_borrow_mut(|workers| workers.ask(tid, work)),
        false => work(),
    }
}

/// The start of a file in `/proc` that the kernel copies from the process's memory.
pub fn read_memory_file(tid: u32, name: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
    let path = format!("/proc/{tid}/{name}");
    ask_process(tid, move || {
        let mut bytes = Vec::new();
        File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// The processes that have still not answered.
pub fn stuck_processes() -> Vec<u32> {
    WORKERS.with_borrow(|workers| {
        let waiting = workers.stuck.iter().filter(|(_, thread)| !thread.is_finished());
        waiting.map(|&(pid, _)| pid).collect()
    })
}

/// The processes that were found stuck since the last call.
pub fn take_newly_stuck() -> Vec<u32> {
    WORKERS.with_borrow_mut(|workers| std::mem::take(&mut workers.unreported))
}

impl Workers {
    fn ask<T: Send + 'static>(
        &mut self,
        tid: u32,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.stuck.retain(|(_, thread)| !thread.is_finished());
        let has_thread = |pid| Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        if self.stuck.iter().any(|&(pid, _)| has_thread(pid)) {
            return Err(no_answer());
        }
        let worker = self.idle.take().map_or_else(Worker::start, Ok)?;
        let (sender, answer) = sync_channel(1);
        let _ = worker.tasks.send(Box::new(move || drop(sender.send(work()))));
        if let Ok(result) = answer.recv_timeout(timeout()) {
            self.idle = Some(worker);
            return result;
        }
        note_timeout();
        let pid = read_status(tid).map_or(tid, |status| status.tgid as u32);
        self.stuck.push((pid, worker.thread));
        self.unreported.push(pid);
        Err(no_answer())
    }
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (tasks, queue) = channel::<Box<dyn FnOnce() + Send>>();
        let work = || queue.into_iter().for_each(|task| task());
        Ok(Self { tasks, thread: thread::Builder::new().name("memory".into()).spawn(work)? })
    }
}
