//! Where a process is as the recording ends, and whether it is stuck there.

use rustc_hash::FxHashMap;

use super::{Hotspot, account::IdleBreakdown, cause::Cause};
use crate::{
    analysis::{
        Period, Profile,
        collectives::is_in_collective,
        symptoms::{Pacing, Still},
    },
    frameworks::{Rest, collective_kernels::is_collective, python_frames},
    recording::{Activity, FrameKind, MILLISECOND, Process, SECOND, Site},
};

/// A wait this long is a hang if it fills half the recording, and one of the second length in any case.
const SHORTEST: u64 = 1500 * MILLISECOND;
const LONG: u64 = 10 * SECOND;
/// It must also be this many times as long as any pause that the process came out of.
const UNUSUAL: u64 = 3;
/// No queue is taken to hold more work than this.
const LONGEST_QUEUE: u64 = 60 * SECOND;
/// More synchronisations than this show how long a job's collectives usually take.
const FEW_SYNCS: u64 = 3;
/// In percent. A GPU with less load is not working through a queue.
const IDLE_LOAD: u32 = 5;

/// Its times are counted back from the end of its own recording, so hosts' clocks need not agree.
pub struct FinalWait {
    pub pid: u32,
    /// `None` if it had ended, other than in a wait.
    pub site: Option<Site>,
    pub spot: Option<Hotspot>,
    /// For how long it has been there, or has been gone.
    pub length: u64,
    pub is_stuck: bool,
    pub awaits_request: bool,
    /// Whether nothing tells its wait from one for a request.
    pub may_await_request: bool,
    /// Whether it waits for the GPU, and nothing of its own tells that from a long queue.
    pub may_await_long_queue: bool,
    pub is_rank: bool,
    /// Whether it is stuck, with all else on its host at rest.
    pub is_all_quiet: bool,
    pub since_launch: Option<u64>,
    /// Whether its launches would have been seen.
    pub could_launch: bool,
    /// NVML's last load and power for its GPU.
    pub gpu: Option<(u32, Option<u32>)>,
}

impl FinalWait {
    pub fn activity(&self) -> Option<Activity> {
        self.site.as_ref().map(|site| site.activity)
    }

    /// Whether it waits for what may be waiting for other processes.
    pub fn is_in_collective(&self) -> bool {
        matches!(self.activity(), Some(Activity::WaitingForGpu | Activity::WaitingForRanks))
    }

    pub fn has_been_still(&self) -> bool {
        self.length >= SHORTEST
    }

    /// Whether others that wait for their GPUs may be held up by it.
    pub fn may_hold_up_others(&self) -> bool {
        let is_at_rest = self.site.as_ref().is_some_and(|site| Rest::of(site, true).is_some());
        self.activity() != Some(Activity::WaitingForGpu)
            && (self.is_rank || self.is_stuck && self.can_last() && !is_at_rest)
            && !self.awaits_request
    }

    /// Whether it is in a wait that time alone will not end.
    pub fn can_last(&self) -> bool {
        !matches!(self.activity(), None | Some(Activity::Sleeping | Activity::WaitingForChild))
    }
}

pub struct FinalWaits<'a> {
    account: &'a IdleBreakdown<'a>,
    /// By process.
    stills: FxHashMap<u32, Vec<&'a Still>>,
    /// Those from before the segments that are left.
    early_launches: FxHashMap<u32, u64>,
    /// For lengths and ends in whole seconds, since asking is slow.
    quiet: FxHashMap<(u64, u64), bool>,
}

impl<'a> FinalWaits<'a> {
    pub fn new(account: &'a IdleBreakdown<'a>) -> Self {
        let mut stills = FxHashMap::<_, Vec<_>>::default();
        let mut early_launches = FxHashMap::default();
        for (key, thread) in &account.profile.names.threads {
            let still = account.profile.symptoms.stillness.threads.get(key);
            still
                .into_iter()
                .for_each(|still| stills.entry(thread.process).or_default().push(still));
            if let Some(time) = thread.last_launch.filter(|&it| it < account.profile.period().end) {
                let latest = early_launches.entry(thread.process).or_insert(time);
                *latest = time.max(*latest);
            }
        }
        Self { account, stills, early_launches, quiet: FxHashMap::default() }
    }

    pub fn of(&mut self, process: &Process) -> FinalWait {
        let profile = self.account.profile;
        let key = process.key;
        let none = Pacing::default();
        let window = profile.period();
        let pacing = profile.symptoms.pauses.processes.get(&key).unwrap_or(&none);
        let end = process.end.unwrap_or(u64::MAX).min(window.end);
        let last_launch = pacing.last_launch.or(self.early_launches.get(&key).copied());
        let lanes = profile
            .gpus()
            .filter_map(|gpu| profile.lane(gpu))
            .filter(|it| it.processes.contains(&key));
        let last_measured = lanes.map(|lane| lane.latest_end.min(end)).max();
        let progress = last_measured.max(last_launch).unwrap_or(0);

        // Its handlers and its exit may take long, so it is judged as the signal found it.
        let interrupted = self.interrupted_wait_of(process, progress);
        let end = interrupted.map_or(end, Still::end);
        let judged = Period { end: interrupted.map_or(window.end, Still::end), ..window };
        let length_from =
            |since: u64| Period { start: since.max(progress), end }.clip(window).length();
        // A launcher kills the ranks of a job that has timed out, and only then does the recording end.
        let is_there = end == window.end || process.rank.is_some() && window.end - end < SHORTEST;
        let last_moment = self.death_of(process).unwrap_or(end).min(end);
        let wait = self
            .wait_of(key, pacing, last_moment, interrupted)
            .filter(|it| is_there || length_from(it.1) >= SHORTEST);
        let found = wait.or_else(|| self.work_of(key, pacing).filter(|_| is_there));
        let length = found.map_or(window.end - end, |(_, since)| length_from(since));
        let site = found.map(|(site, _)| {
            let is_for_ranks = site.activity.is_blocked() && is_in_collective(site);
            let activity = if is_for_ranks { Activity::WaitingForRanks } else { site.activity };
            Site { activity, ..site.clone() }
        });
        let earlier = site.as_ref().and_then(|it| profile.symptoms.waiting.longest.get(&it.thread));
        // A rank's listening threads are far more often a storage client's or a metrics server's.
        let causes = &self.account.causes;
        let awaits_request = site.as_ref().is_some_and(|it| {
            causes.of(it) == Cause::Request
                && (process.rank.is_none() || causes.listeners.listens(it))
        });
        let is_stuck = site.is_some()
            && (length >= LONG || length >= SHORTEST && length >= judged.length() / 2)
            && length / UNUSUAL >= pacing.longest.max(earlier.map_or(0, |it| it[0]))
            && !awaits_request;
        let gpus = self.account.gpus.iter().filter(|gpu| gpu.is_used_by(key) || !gpu.is_named());
        let gpu = gpus.filter_map(|gpu| Some((gpu.latest_percent?, gpu.latest_milliwatts))).max();
        let may_await_long_queue = is_stuck
            && site.as_ref().is_some_and(|site| site.activity == Activity::WaitingForGpu)
            && last_measured.is_none()
            && gpu.is_none_or(|(load, _)| load >= IDLE_LOAD)
            && self.may_have_queued(process, length);
        let may_await_request = site.as_ref().is_some_and(|site| {
            causes.of(site) == Cause::Unknown && causes.listeners.may_be_awaited_at(site)
        });
        let wait = Period { start: judged.end.saturating_sub(length), end: judged.end };
        let seconds = (length / SECOND, judged.end / SECOND);
        FinalWait {
            pid: process.pid,
            spot: site.as_ref().and_then(|site| Hotspot::of(&site.stack, &profile.ownership)),
            site,
            length,
            is_stuck,
            awaits_request,
            may_await_request,
            may_await_long_queue,
            is_rank: process.rank.is_some(),
            is_all_quiet: is_stuck
                && *self.quiet.entry(seconds).or_insert_with(|| is_quiet(profile, wait)),
            since_launch: last_launch.map(|last| window.end.saturating_sub(last)),
            could_launch: !profile.lacks_ebpf()
                && (pacing.feeder.is_some() || profile.gpus().any(|gpu| gpu.is_used_by(key))),
            gpu,
        }
    }

    /// Whether its own work may keep the GPU busy for `length`. Short steps do not rule that out,
    /// as an evaluation may follow them.
    fn may_have_queued(&self, process: &Process, length: u64) -> bool {
        let profile = self.account.profile;
        let mut syncs = 0u64;
        let mut has_collectives = false;
        for calls in profile.calls().filter(|calls| calls.thread.process == process.key) {
            if calls.site.activity == Activity::Synchronize {
                syncs = syncs.saturating_add(calls.total.count);
            }
            has_collectives |= calls.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        }
        let longest = if process.rank.is_some() { LONG } else { LONGEST_QUEUE };
        (!has_collectives || syncs <= FEW_SYNCS) && length < longest
    }

    /// The long wait that a signal took its main thread out of, if it then ended with no more `progress`.
    fn interrupted_wait_of(&self, process: &Process, progress: u64) -> Option<&'a Still> {
        let profile = self.account.profile;
        process.end.filter(|&end| end <= profile.period().end)?;
        let main = profile.names.main_thread(process.key)?;
        let still = profile.symptoms.stillness.interrupted.get(&main)?;
        (still.end().saturating_sub(still.since.max(progress)) >= SHORTEST).then_some(still)
    }

    /// When it began to go, if it has gone. Its threads end one by one, as each gets a CPU.
    fn death_of(&self, process: &Process) -> Option<u64> {
        let profile = self.account.profile;
        let end = process.end.filter(|&end| end <= profile.period().end)?;
        let main = profile.names.main_thread(process.key)?;
        let gone = profile.names.threads.get(&main)?.end;
        // A main thread can also leave alone, long before the rest.
        let gone = gone.filter(|&gone| gone <= end && end - gone < SHORTEST)?;
        let wait = profile.symptoms.stillness.threads.get(&main).filter(|it| it.lasts_until(gone));
        Some(wait.map_or(gone, |it| it.end().min(gone)))
    }

    /// The wait that holds it up at `end`, and when that began.
    fn wait_of(
        &self,
        key: u32,
        pacing: &Pacing,
        end: u64,
        interrupted: Option<&'a Still>,
    ) -> Option<(&'a Site, u64)> {
        let profile = self.account.profile;
        let begun = self.stills.get(&key)?.iter().copied().filter(|still| still.since < end);
        let stills = begun.chain(interrupted).filter(|still| {
            let thread = still.site.thread;
            let matters = still.site.activity == Activity::WaitingForGpu
                || Some(thread) == pacing.feeder
                || profile.names.is_loop_thread(thread)
                || profile.names.is_main_thread(thread);
            let lasts = still.lasts_until(end) && Rest::of(&still.site, false) != Some(Rest::Idle);
            matters && lasts && profile.is_thread_selected(thread)
        });
        let still = stills.max_by_key(|Still { site, .. }| {
            (
                site.activity == Activity::WaitingForGpu,
                profile.names.rest_at(site).is_none(),
                Some(site.thread) == pacing.feeder,
                site.thread,
            )
        })?;
        Some((&still.site, still.since))
    }

    /// Where it runs. That has a start only if it spins in a collective.
    fn work_of<'p>(&self, key: u32, pacing: &'p Pacing) -> Option<(&'p Site, u64)>
    where
        'a: 'p,
    {
        let profile = self.account.profile;
        let latest =
            profile.names.main_thread(key).and_then(|it| profile.symptoms.waiting.latest.get(&it));
        match latest {
            Some(it) if it.site.activity == Activity::WaitingForRanks => {
                Some((&it.site, it.period.start))
            }
            Some(it) if pacing.feeder.is_none() || pacing.lately.is_empty() => {
                Some((&it.site, u64::MAX))
            }
            _ => pacing
                .lately
                .iter()
                .max_by_key(|(_, time)| **time)
                .map(|(site, _)| (site, u64::MAX)),
        }
    }
}

/// Whether nothing that could end this wait has happened during it, or is about to.
fn is_quiet(profile: &Profile, wait: Period) -> bool {
    let stillness = &profile.symptoms.stillness;
    let length = wait.length();
    // One that keeps waking, or sleeps through a long wait, is only a heartbeat.
    let is_own_sleep = |still: &Still| {
        still.site.activity == Activity::Sleeping
            && length < LONG
            && still.latest.clip(wait).length() > length / 2
            && python_frames(&still.site.stack)
                .next()
                .is_some_and(|frame| profile.ownership.is_own(frame))
    };
    stillness.cpu_in(wait) < length / 50
        && !stillness.threads.values().any(is_own_sleep)
        && profile
            .symptoms
            .pauses
            .processes
            .values()
            .all(|it| it.last_launch.is_none_or(|last| last <= wait.start + SECOND))
}
