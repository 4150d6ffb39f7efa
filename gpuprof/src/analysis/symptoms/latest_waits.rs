//! For how long each thread has been in its latest wait, and how much the job has run meanwhile.

use rustc_hash::FxHashMap;

use crate::{
    analysis::period::Period,
    recording::{Activity, MILLISECOND, Record, SECOND, Site, Thread, Wait},
};

/// A wait this long that is resumed at once has only timed out, as a data loader's does.
const MIN_TIMEOUT: u64 = SECOND / 2;
/// A thread that a signal wakes runs for a moment before it handles the signal or ends.
const WAKE_TIME: u64 = 2 * MILLISECOND;

/// One wait, or several in a row that timed out at one line.
#[derive(Clone)]
pub struct LatestWait {
    pub site: Site,
    pub since: u64,
    /// The last of the waits that make it up.
    pub latest: Period,
    /// For how long the thread has waited for a CPU since then.
    delay: u64,
}

impl LatestWait {
    /// `u64::MAX` while it lasts.
    pub fn end(&self) -> u64 {
        self.latest.end
    }

    fn length(&self) -> u64 {
        self.end().saturating_sub(self.since)
    }

    /// Whether the thread had done nothing else by `time`, but perhaps exit.
    pub fn lasts_until(&self, time: u64) -> bool {
        self.end().saturating_add(self.delay).saturating_add(WAKE_TIME) >= time
    }
}

#[derive(Default)]
pub struct LatestWaits {
    pub threads: FxHashMap<u32, LatestWait>,
    /// By thread: the longest wait that a terminating signal ended, and that was not resumed.
    pub interrupted: FxHashMap<u32, LatestWait>,
    /// The job's CPU time so far, and that at each checkpoint.
    cpu: u64,
    cpu_at: Vec<(u64, u64)>,
}

impl LatestWaits {
    pub(super) fn add(&mut self, record: &Record, window: Period) {
        match record {
            Record::Wait(wait) if wait.start < window.end => self.add_wait(wait),
            Record::Thread(Thread { key, signalled: Some(time), .. }) => {
                self.add_signal(*key, *time);
            }
            Record::Sum(sum)
                if sum.site.activity == Activity::Running && sum.first < window.end =>
            {
                self.cpu = self.cpu.saturating_add(sum.weighted_duration());
            }
            Record::Checkpoint(checkpoint) => self.cpu_at.push((checkpoint.time, self.cpu)),
            _ => {}
        }
    }

    /// The job's CPU time between the first and the last checkpoint in `period`.
    pub fn cpu_in(&self, period: Period) -> u64 {
        let later = &self.cpu_at[self.cpu_at.partition_point(|&(time, _)| time < period.start)..];
        let inside = &later[..later.partition_point(|&(time, _)| time <= period.end)];
        inside.first().zip(inside.last()).map_or(0, |(first, last)| last.1 - first.1)
    }

    fn add_signal(&mut self, thread: u32, time: u64) {
        let longest = self.interrupted.get(&thread).map_or(0, LatestWait::length);
        if let Some(wait) = self.threads.get(&thread)
            && wait.end() <= time
            && wait.lasts_until(time)
            && wait.length() > longest
        {
            self.interrupted.insert(thread, wait.clone());
        }
    }

    fn add_wait(&mut self, Wait { site, start, end }: &Wait) {
        if site.activity == Activity::WaitingForCpu
            && let (Some(wait), Some(end)) = (self.threads.get_mut(&site.thread), end)
        {
            wait.delay = wait.delay.saturating_add(end.saturating_sub(*start));
        }
        if !site.activity.is_blocked() && site.activity != Activity::WaitingForGpu {
            return;
        }
        let is_continued = |LatestWait { site: before, latest, .. }: &&LatestWait| {
            let has_timed_out = latest.length() >= MIN_TIMEOUT
                && start.checked_sub(latest.end).is_some_and(|gap| gap < latest.length() / 50);
            (latest.start == *start || has_timed_out)
                && before.stack.to_plain_line() == site.stack.to_plain_line()
        };
        let since = self
            .threads
            .get(&site.thread)
            .filter(is_continued)
            .map_or(*start, |before| before.since);
        // Its signal handler has returned, and it has resumed the wait.
        if self.interrupted.get(&site.thread).is_some_and(|wait| wait.since == since) {
            self.interrupted.remove(&site.thread);
        }
        let latest = Period { start: *start, end: end.unwrap_or(u64::MAX) };
        self.threads
            .insert(site.thread, LatestWait { site: site.clone(), since, latest, delay: 0 });
    }
}
