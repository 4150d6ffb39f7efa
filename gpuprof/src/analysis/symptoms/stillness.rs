//! For how long each thread has been in its latest wait, and how much the job has run meanwhile.

use rustc_hash::FxHashMap;

use crate::{
    analysis::period::Period,
    recording::{Activity, MILLISECOND, Record, SECOND, Site, Thread, Wait},
};

/// A wait this long that is taken up again at once has only timed out, as a data loader's does.
const TIMEOUT: u64 = SECOND / 2;
/// A thread that a signal wakes runs for a moment before it takes that, or is gone.
const DYING: u64 = 2 * MILLISECOND;

#[derive(Clone)]
pub struct Still {
    pub site: Site,
    pub since: u64,
    /// The last of the waits that make it up.
    pub latest: Period,
    /// For how long the thread has waited for a CPU since then.
    delay: u64,
}

impl Still {
    /// `u64::MAX` while it lasts.
    pub fn end(&self) -> u64 {
        self.latest.end
    }

    fn length(&self) -> u64 {
        self.end().saturating_sub(self.since)
    }

    /// Whether the thread had done nothing else by `time`, but perhaps die.
    pub fn lasts_until(&self, time: u64) -> bool {
        self.end().saturating_add(self.delay).saturating_add(DYING) >= time
    }
}

#[derive(Default)]
pub struct Stillness {
    pub threads: FxHashMap<u32, Still>,
    /// By thread: the longest wait that a signal to end has woken it from for good.
    pub interrupted: FxHashMap<u32, Still>,
    /// The job's CPU time so far, and that at each checkpoint.
    cpu: u64,
    cpu_at: Vec<(u64, u64)>,
}

impl Stillness {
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
        let longest = self.interrupted.get(&thread).map_or(0, Still::length);
        if let Some(still) = self.threads.get(&thread)
            && still.end() <= time
            && still.lasts_until(time)
            && still.length() > longest
        {
            self.interrupted.insert(thread, still.clone());
        }
    }

    fn add_wait(&mut self, Wait { site, start, end }: &Wait) {
        if site.activity == Activity::WaitingForCpu
            && let (Some(still), Some(end)) = (self.threads.get_mut(&site.thread), end)
        {
            still.delay = still.delay.saturating_add(end.saturating_sub(*start));
        }
        if !site.activity.is_blocked() && site.activity != Activity::WaitingForGpu {
            return;
        }
        let goes_on = |Still { site: before, latest, .. }: &&Still| {
            let has_timed_out = latest.length() >= TIMEOUT
                && start.checked_sub(latest.end).is_some_and(|gap| gap < latest.length() / 50);
            (latest.start == *start || has_timed_out)
                && before.stack.to_python_line() == site.stack.to_python_line()
        };
        let since = self.threads.get(&site.thread).filter(goes_on).map_or(*start, |it| it.since);
        // Its handler has returned, and it waits on.
        if self.interrupted.get(&site.thread).is_some_and(|still| still.since == since) {
            self.interrupted.remove(&site.thread);
        }
        let latest = Period { start: *start, end: end.unwrap_or(u64::MAX) };
        self.threads.insert(site.thread, Still { site: site.clone(), since, latest, delay: 0 });
    }
}
