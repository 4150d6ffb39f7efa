//! The helper processes that are running, and which of them gets a request.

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

/// Beyond this many, idle helpers are ended.
const SOFT_MAX_HELPERS: usize = 16;
const MAX_HELPERS: usize = 256;
/// If a helper has been reading one source file for this long, another is started.
const SLOW_READ: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_millis(1);

/// What a helper is for. Each purpose has its own, so that one hung mount blocks no other.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Reading files on the mount with this id.
    Reading(u64),
    /// Resolving paths that start on the mount with this id. A link may lead to any other.
    Finding(u64),
    /// Reading source files, one at a time and with no timeout.
    Source,
}

struct Entry {
    rights: Rights,
    purpose: Purpose,
    helper: Arc<Helper>,
    taken_at: Instant,
}

struct Pool {
    entries: Vec<Entry>,
    /// Helpers that were told to end, and have yet to be reaped.
    ending: Vec<Pid>,
    /// The CPU time of all helpers that were ended.
    ended_cpu_time: Duration,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool {
        entries: Vec::new(),
        ending: Vec::new(),
        ended_cpu_time: Duration::ZERO,
    });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A helper with those rights, started if need be.
pub fn helper(rights: &Rights, purpose: Purpose) -> io::Result<Arc<Helper>> {
    loop {
        let mut pool = pool();
        let mut should_wait = false;
        for entry in &mut pool.entries {
            if entry.purpose != purpose || entry.rights != *rights {
                continue;
            }
            if purpose == Purpose::Source && entry.is_in_use() {
                should_wait |= entry.taken_at.elapsed() < SLOW_READ;
            } else if entry.helper.state() != State::Ended {
                entry.taken_at = Instant::now();
                return Ok(entry.helper.clone());
            }
        }
        if !should_wait {
            return pool.start(rights, purpose);
        }
        drop(pool);
        sleep(RETRY_PERIOD);
    }
}

/// Whether that process is a helper. A recorded cgroup may contain ours.
pub fn is_helper(pid: u32) -> bool {
    let pool = pool();
    let running = pool.entries.iter().map(|entry| &entry.helper.pid);
    running.chain(&pool.ending).any(|helper| helper.as_raw() as u32 == pid)
}

pub fn helpers_cpu_time() -> Duration {
    let pool = pool();
    pool.ended_cpu_time + pool.entries.iter().map(Entry::cpu_time).sum()
}

impl Pool {
    fn start(&mut self, rights: &Rights, purpose: Purpose) -> io::Result<Arc<Helper>> {
        if self.entries.len() >= SOFT_MAX_HELPERS {
            self.end_idle();
        }
        if self.entries.len() >= MAX_HELPERS {
            return Err(io::Error::other(format!(
                "over {MAX_HELPERS} processes would be reading files"
            )));
        }
        let helper = Arc::new(Helper::start(rights, purpose != Purpose::Source)?);
        let taken_at = Instant::now();
        self.entries.push(Entry {
            rights: rights.clone(),
            purpose,
            helper: helper.clone(),
            taken_at,
        });
        Ok(helper)
    }

    fn end_idle(&mut self) {
        self.ending
            .retain(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
        // An overdue helper is kept, since it is the only record that its file system hangs.
        let is_idle =
            |entry: &mut Entry| !entry.is_in_use() && entry.helper.state() != State::Overdue;
        for entry in self.entries.extract_if(.., is_idle) {
            self.ended_cpu_time += entry.cpu_time();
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
