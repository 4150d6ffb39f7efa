//! For how long each thread has been in its latest wait, and how much the job has run meanwhile.

use rustc_hash::FxHashMap;

use crate::{
    analysis::period::Period,
    recording::{Activity, MILLISECOND, Record, SECOND, Site, Wait},
};

/// A wait this long that is taken up again at once has only timed out, as a data loader's does.
const TIMEOUT: u64 = SECOND / 2;
/// A thread that is killed in its wait runs for a moment as it goes.
const DYING: u64 = 2 * MILLISECOND;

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

    /// Whether the thread had done nothing else by `time`, but perhaps die.
    pub fn lasts_until(&self, time: u64) -> bool {
        self.end().saturating_add(self.delay).saturating_add(DYING) >= time
    }
}

#[derive(Default)]
pub struct Stillness {
    pub threads: FxHashMap<u32, Still>,
    /// The job's CPU time so far, and that at each checkpoint.
    cpu: u64,
    cpu_at: Vec<(u64, u64)>,
}

impl Stillness {
    pub(super) fn add(&mut self, record: &Record, window: Period) {
        match record {
            Record::Wait(wait) if wait.start < window.end => self.add_wait(wait),
            Record::Sum(sum)
                if sum.site.activity == Activity::Running && sum.first < window.end =>
            {
                self.cpu = self.cpu.saturating_add(sum.weighted_duration());
            }
            Record::Checkpoint(checkpoint) => self.cpu_at.push((checkpoint.time, self.cpu)),
            _ => {}
        }
    }

    /// The job's CPU time from the first checkpoint after `time`.
    pub fn cpu_since(&self, time: u64) -> u64 {
        let first = self.cpu_at.get(self.cpu_at.partition_point(|it| it.0 < time));
        first.map_or(0, |&(_, cpu)| self.cpu - cpu)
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
        let latest = Period { start: *start, end: end.unwrap_or(u64::MAX) };
        self.threads.insert(site.thread, Still { site: site.clone(), since, latest, delay: 0 });
    }
}
