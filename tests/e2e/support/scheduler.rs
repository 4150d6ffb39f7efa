//! Decides which tests may run at the same time.
//!
//! A test has the machine to itself unless it starts with [`share_cpus`]. A waiting test blocks its
//! thread, so `cargo xtask test` starts a thread for every test. Any other number is only slower.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fs::File,
    io::Write,
    num::NonZero,
    path::Path,
    sync::{
        LazyLock, Mutex,
        mpsc::{Sender, channel},
    },
    thread,
    time::Instant,
};

/// What a test needs of the CPUs. Later variants run first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    /// It mostly sleeps, and passes even if it has to wait for a CPU.
    Light,
    /// It uses a CPU for much of the time, and passes even if it has to wait for one.
    Busy,
    /// It measures time, and needs one CPU for that. Only other such tests run beside it.
    Timed,
    /// It measures time with several busy threads, measures overhead, or pins threads to a CPU.
    Exclusive,
}

const SLOTS_PER_CPU: usize = 4;

static CAPACITY: LazyLock<usize> =
    LazyLock::new(|| SLOTS_PER_CPU * thread::available_parallelism().map_or(1, NonZero::get));

impl Load {
    fn slots(self) -> usize {
        match self {
            Self::Light => 1,
            Self::Busy => SLOTS_PER_CPU / 2,
            Self::Timed => SLOTS_PER_CPU,
            Self::Exclusive => *CAPACITY,
        }
    }

    fn may_run_beside(self, other: Self) -> bool {
        self == other || self.max(other) <= Self::Busy
    }
}

/// The modules with the slowest tests. These start early, so that they do not end alone.
const SLOW_MODULES: [&str; 5] =
    ["distributed::", "gpu_check::", "machines::", "replays::", "torch_"];

/// The greatest starts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Test {
    load: Load,
    is_slow: bool,
    name: String,
}

struct Queue {
    running: Vec<Load>,
    waiting: BTreeMap<Test, Sender<()>>,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { running: Vec::new(), waiting: BTreeMap::new() });

impl Queue {
    fn start_what_fits(&mut self) {
        while let Some(test) = self.next_to_start() {
            self.running.push(test.load);
            self.waiting.remove(&test).unwrap().send(()).unwrap();
        }
    }

    /// A test may pass those ahead of it only if it could also run beside them.
    fn next_to_start(&self) -> Option<Test> {
        let first = &self.waiting.keys().next_back()?.load;
        let free = *CAPACITY - self.running.iter().map(|load| load.slots()).sum::<usize>();
        let fits = |load: Load| {
            let mut others = self.running.iter().chain([first]);
            load.slots() <= free && others.all(|other| load.may_run_beside(*other))
        };
        self.waiting.keys().rev().find(|test| fits(test.load)).cloned()
    }
}

/// A test's share of the CPUs. It is given back when the test's thread ends.
struct Permit {
    test: Test,
    start: Instant,
}

impl Permit {
    fn wait_for(load: Load) -> Self {
        let name = thread::current().name().unwrap().to_owned();
        let is_slow = SLOW_MODULES.iter().any(|module| name.starts_with(module));
        let test = Test { load, is_slow, name };
        let (starter, started) = channel();
        let mut queue = QUEUE.lock().unwrap();
        queue.waiting.insert(test.clone(), starter);
        queue.start_what_fits();
        drop(queue);
        started.recv().unwrap();
        Self { test, start: Instant::now() }
    }

    /// libtest's own times would include the wait for the permit.
    fn log_time(&self) {
        static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
            File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e-times.tsv")).ok()
        });
        let seconds = self.start.elapsed().as_secs_f64();
        let row = format!("{seconds:.1}\t{:?}\t{}\n", self.test.load, self.test.name);
        if let Some(mut log) = LOG.as_ref() {
            let _ = log.write_all(row.as_bytes());
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.log_time();
        let mut queue = QUEUE.lock().unwrap();
        let index = queue.running.iter().position(|load| *load == self.test.load).unwrap();
        queue.running.swap_remove(index);
        queue.start_what_fits();
    }
}

/// Waits until this test may run. Only a test's first call counts.
pub fn share_cpus(load: Load) {
    thread_local!(static PERMIT: OnceCell<Permit> = const { OnceCell::new() });
    PERMIT.with(|permit| {
        permit.get_or_init(|| Permit::wait_for(load));
    });
}
