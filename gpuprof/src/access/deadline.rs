//! How long the recorder waits, and asking about a process whose memory may be out of reach.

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

pub const NO_ANSWER: &str = "the file system did not answer";

const PATIENCE: Duration = Duration::from_secs(1);
/// One file system that hangs can hold up many processes, and each is found out separately.
const SHORT_PATIENCE: Duration = Duration::from_millis(100);
const SHORT_FOR: Duration = Duration::from_secs(10);

thread_local! {
    static LAST_LOST: Cell<Option<Instant>> = const { Cell::new(None) };
    static UNANSWERED: Cell<u64> = const { Cell::new(0) };
    static WORKERS: RefCell<Workers> = RefCell::default();
}

#[derive(Default)]
struct Workers {
    free: Option<Worker>,
    /// Each thread that was left behind, and the process that it waits for.
    stuck: Vec<(u32, JoinHandle<()>)>,
    unreported: Vec<u32>,
}

struct Worker {
    tasks: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
}

/// How long to wait for one answer.
pub fn patience() -> Duration {
    let is_short = LAST_LOST.get().is_some_and(|time| time.elapsed() < SHORT_FOR);
    if is_short { SHORT_PATIENCE } else { PATIENCE }
}

/// Call when an answer was waited for in vain.
pub fn lose_patience() {
    // Or a file system that is only slow would never get its full time again.
    if patience() == PATIENCE {
        LAST_LOST.set(Some(Instant::now()));
    }
}

pub fn no_answer() -> io::Error {
    UNANSWERED.set(UNANSWERED.get() + 1);
    io::Error::new(io::ErrorKind::TimedOut, NO_ANSWER)
}

/// The result of `work`, unless a part of it got no answer. It is then worth another try later.
pub fn if_answered<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = UNANSWERED.get();
    let result = work();
    (UNANSWERED.get() == before).then_some(result)
}

/// Runs `work`, which reads the memory or the mappings of the process that has the thread `handle`.
///
/// That waits for a page of a hung file, and for the lock of a process that is stuck on one. Such
/// waits end with gpuprof, so a thread will do. A helper would not: Yama lets only ancestors read.
pub fn ask_process<T: Send + 'static>(
    handle: u32,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match can_hang(handle) {
        true => WORKERS.with_borrow_mut(|workers| workers.ask(handle, work)),
        false => work(),
    }
}

/// The start of a file in `/proc` that the kernel copies from the process's memory.
pub fn read_memory_file(handle: u32, name: &str, most_bytes: u64) -> io::Result<Vec<u8>> {
    let path = format!("/proc/{handle}/{name}");
    ask_process(handle, move || {
        let mut bytes = Vec::new();
        File::open(path)?.take(most_bytes).read_to_end(&mut bytes)?;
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

/// Those that were found stuck since the last call.
pub fn take_newly_stuck() -> Vec<u32> {
    WORKERS.with_borrow_mut(|workers| std::mem::take(&mut workers.unreported))
}

impl Workers {
    fn ask<T: Send + 'static>(
        &mut self,
        handle: u32,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.stuck.retain(|(_, thread)| !thread.is_finished());
        let has_handle = |pid| Path::new(&format!("/proc/{pid}/task/{handle}")).exists();
        if self.stuck.iter().any(|&(pid, _)| has_handle(pid)) {
            return Err(no_answer());
        }
        let worker = self.free.take().map_or_else(Worker::start, Ok)?;
        let (sender, answer) = sync_channel(1);
        let _ = worker.tasks.send(Box::new(move || drop(sender.send(work()))));
        if let Ok(result) = answer.recv_timeout(patience()) {
            self.free = Some(worker);
            return result;
        }
        lose_patience();
        let status = procfs::process::Process::new(handle as i32).and_then(|task| task.status());
        let pid = status.map_or(handle, |status| status.tgid as u32);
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
