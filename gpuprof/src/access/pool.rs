//! The helper processes that are running, and which of them gets a piece of work.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    time::{clock_getcpuclockid, clock_gettime},
    unistd::Pid,
};

use super::{
    Rights,
    helper::{Helper, State},
};

/// With more than this, those that hold no file are ended.
const KEPT: usize = 16;
const MOST: usize = 256;
/// A helper that has been on one source file for so long is not waited for.
const SLOW: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_millis(1);

/// Each has its own helper, so that one that hangs holds up no other.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Reading files on the mount with this id.
    Reading(u64),
    /// Following paths that start on it. A link may lead to any other.
    Finding(u64),
    /// One file at a time, for as long as it takes.
    Source,
}

struct Entry {
    rights: Rights,
    work: Work,
    helper: Arc<Helper>,
    taken_at: Instant,
}

struct Pool {
    entries: Vec<Entry>,
    /// Those that were told to end, and have yet to be reaped.
    ending: Vec<Pid>,
    /// The CPU time that those had taken.
    spent: Duration,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> =
        Mutex::new(Pool { entries: Vec::new(), ending: Vec::new(), spent: Duration::ZERO });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A helper with those rights, started if need be.
pub fn helper(rights: &Rights, work: Work) -> io::Result<Arc<Helper>> {
    loop {
        let mut pool = pool();
        let mut is_one_due = false;
        for entry in &mut pool.entries {
            if entry.work != work || entry.rights != *rights {
                continue;
            }
            if work == Work::Source && entry.is_in_use() {
                is_one_due |= entry.taken_at.elapsed() < SLOW;
            } else if entry.helper.state() != State::Ended {
                entry.taken_at = Instant::now();
                return Ok(entry.helper.clone());
            }
        }
        if !is_one_due {
            return pool.start(rights, work);
        }
        drop(pool);
        sleep(RETRY_PERIOD);
    }
}

/// Whether that process is one of ours, which a cgroup that is recorded may hold.
pub fn is_helper(pid: u32) -> bool {
    let pool = pool();
    let running = pool.entries.iter().map(|entry| &entry.helper.pid);
    running.chain(&pool.ending).any(|helper| helper.as_raw() as u32 == pid)
}

pub fn helpers_cpu_time() -> Duration {
    let pool = pool();
    pool.spent + pool.entries.iter().map(Entry::cpu_time).sum()
}

impl Pool {
    fn start(&mut self, rights: &Rights, work: Work) -> io::Result<Arc<Helper>> {
        if self.entries.len() >= KEPT {
            self.end_idle();
        }
        if self.entries.len() >= MOST {
            return Err(io::Error::other(format!("over {MOST} processes would be reading files")));
        }
        let helper = Arc::new(Helper::start(rights, work != Work::Source)?);
        let taken_at = Instant::now();
        self.entries.push(Entry { rights: rights.clone(), work, helper: helper.clone(), taken_at });
        Ok(helper)
    }

    fn end_idle(&mut self) {
        self.ending
            .retain(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
        // A late one is what remembers that its file system hangs.
        let is_idle = |entry: &mut Entry| !entry.is_in_use() && entry.helper.state() != State::Late;
        for entry in self.entries.extract_if(.., is_idle) {
            self.spent += entry.cpu_time();
            self.ending.push(entry.helper.pid);
        }
    }
}

impl Entry {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.helper) > 1
    }

    fn cpu_time(&self) -> Duration {
        let time = clock_getcpuclockid(self.helper.pid).and_then(clock_gettime);
        time.map_or(Duration::ZERO, Duration::from)
    }
}
