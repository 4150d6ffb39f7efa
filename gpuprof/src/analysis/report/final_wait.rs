//! Where a process is as the recording ends, and whether it is stuck there.
//!
//! A process that is killed in its wait counts too. Two kinds of wait have a harmless look-alike, and
//! need more evidence to be a hang:
//!
//! | A wait | Looks like | Is a hang if |
//! |---|---|---|
//! | For the GPU | A long queue | Kernels are measured, or the GPU is idle. Or another rank does not wait for its GPU, or another process is stuck elsewhere. Or it launched a collective, and those are usually short. Or it outlasts any queue |
//! | For a lock or a socket, beside a thread that listens | A server with no requests | It is in a rank, a data loader or an HTTP client. Or the job was seen to get work that no client brought. Or it has launched, and waits for a bare lock |

use rustc_hash::FxHashMap;

use super::{hotspot::Hotspot, idle_breakdown::IdleBreakdown, idle_cause::IdleCause};
use crate::{
    analysis::{
        Period, Profile,
        collectives::is_in_collective,
        driver_calls,
        symptoms::{LatestWait, LaunchHistory},
    },
    frameworks::{IdleReason, collective_kernels::is_collective, python_frames},
    recording::{Activity, DataKind, FrameKind, MILLISECOND, Process, SECOND, Site},
};

/// A wait this long may be a hang if it fills half the recording,
const MIN_WAIT: u64 = 1500 * MILLISECOND;
/// and one this long whatever the recording's length.
const VERY_LONG_WAIT: u64 = 10 * SECOND;
/// It must also be this many times as long as any pause that the process came out of.
const MIN_RATIO_TO_EARLIER: u64 = 3;
/// No queue is taken to hold more work than this, or in a rank than [`VERY_LONG_WAIT`].
const MAX_QUEUE_TIME: u64 = 60 * SECOND;
/// More synchronisations than this show how long a job's collectives usually take.
const FEW_SYNCS: u64 = 3;
/// In percent. A GPU with less load is not working through a queue.
const IDLE_PERCENT: u32 = 5;

/// A quiet job may still run for one part in so many of a wait, as a heartbeat thread does.
const QUIET_CPU_SHARE: u64 = 50;

/// Its times are counted back from the end of its own recording, so hosts' clocks need not agree.
pub struct FinalWait {
    pub pid: u32,
    /// `None` if it had ended, other than in a wait.
    pub site: Option<Site>,
    pub hotspot: Option<Hotspot>,
    /// For how long it has been there, or has been gone.
    pub length: u64,
    pub is_stuck: bool,
    pub awaits_request: bool,
    /// Whether its wait cannot be told from one for a request.
    pub may_await_request: bool,
    /// Whether it waits for the GPU, and a long queue of its own work could explain that.
    pub may_await_long_queue: bool,
    pub is_rank: bool,
    /// Whether it is stuck, and the rest of the job on its host is idle.
    pub is_job_quiet: bool,
    pub since_launch: Option<u64>,
    /// Whether its launches would have been seen.
    pub could_launch: bool,
    /// NVML's last utilisation in percent, and power in milliwatts, for its GPU.
    pub gpu: Option<(u32, Option<u32>)>,
}

impl FinalWait {
    pub fn activity(&self) -> Option<Activity> {
        self.site.as_ref().map(|site| site.activity)
    }

    /// Whether it waits in a collective, or for a GPU that may be in one.
    pub fn is_in_collective(&self) -> bool {
        matches!(self.activity(), Some(Activity::WaitingForGpu | Activity::WaitingForRanks))
    }

    pub fn is_long(&self) -> bool {
        self.length >= MIN_WAIT
    }

    /// Whether others that wait for their GPUs may be waiting for it.
    pub fn may_hold_up_others(&self) -> bool {
        let is_idle = self.site.as_ref().is_some_and(|site| IdleReason::of(site, true).is_some());
        self.activity() != Some(Activity::WaitingForGpu)
            && (self.is_rank || self.is_stuck && self.can_last() && !is_idle)
            && !self.awaits_request
    }

    /// Whether it is in a wait that time alone will not end.
    pub fn can_last(&self) -> bool {
        !matches!(self.activity(), None | Some(Activity::Sleeping | Activity::WaitingForChild))
    }
}

pub struct FinalWaits<'a> {
    breakdown: &'a IdleBreakdown<'a>,
    /// By process.
    thread_waits: FxHashMap<u32, Vec<&'a LatestWait>>,
    /// Each process's last launch in the segments that a flight recorder has dropped.
    early_launches: FxHashMap<u32, u64>,
    /// The results of [`is_quiet`], which is slow, by length and end in whole seconds.
    quiet: FxHashMap<(u64, u64), bool>,
}

impl<'a> FinalWaits<'a> {
    pub fn new(breakdown: &'a IdleBreakdown<'a>) -> Self {
        let mut thread_waits = FxHashMap::<_, Vec<_>>::default();
        let mut early_launches = FxHashMap::default();
        for (key, thread) in &breakdown.profile.names.threads {
            let wait = breakdown.profile.symptoms.latest_waits.threads.get(key);
            if let Some(wait) = wait {
                thread_waits.entry(thread.process).or_default().push(wait);
            }
            if let Some(time) =
                thread.last_launch.filter(|&launch| launch < breakdown.profile.period().end)
            {
                let latest = early_launches.entry(thread.process).or_insert(time);
                *latest = time.max(*latest);
            }
        }
        Self { breakdown, thread_waits, early_launches, quiet: FxHashMap::default() }
    }

    /// Of the processes that use a GPU, or of all if none does. Those that have ended are left out.
    pub fn of_job(&mut self) -> Vec<FinalWait> {
        let profile = self.breakdown.profile;
        let histories = profile.symptoms.pauses.processes.iter();
        let selected = histories.filter(|(key, _)| profile.is_process_selected(**key));
        let uses_gpu = |(&key, history): (&u32, &LaunchHistory)| {
            history.launch_thread.is_some() || profile.gpus().any(|gpu| gpu.is_used_by(key))
        };
        let has_gpu = selected.clone().any(uses_gpu);
        let wanted = selected.filter(|&process| !has_gpu || uses_gpu(process));
        let processes = wanted.filter_map(|(key, _)| profile.names.processes.get(key));
        processes.map(|process| self.of(process)).filter(|wait| wait.site.is_some()).collect()
    }

    pub fn of(&mut self, process: &Process) -> FinalWait {
        let profile = self.breakdown.profile;
        let key = process.key;
        let none = LaunchHistory::default();
        let window = profile.period();
        let history = profile.symptoms.pauses.processes.get(&key).unwrap_or(&none);
        let end = process.end.unwrap_or(u64::MAX).min(window.end);
        let last_launch = history.last_launch.or(self.early_launches.get(&key).copied());
        let measured = profile
            .gpus()
            .filter_map(|gpu| profile.measured(gpu))
            .filter(|measured| measured.processes.contains(&key));
        let last_measured = measured.map(|gpu| gpu.latest_end.min(end)).max();
        let progress = last_measured.max(last_launch).unwrap_or(0);

        // Its handlers and its exit may take long, so it is judged at the moment of the signal.
        let interrupted = self.interrupted_wait_of(process, progress);
        let end = interrupted.map_or(end, LatestWait::end);
        let judged = Period { end: interrupted.map_or(window.end, LatestWait::end), ..window };
        let length_from =
            |since: u64| Period { start: since.max(progress), end }.clip(window).length();
        // A launcher kills the ranks of a job that has timed out, and only then does the recording end.
        let is_alive = end == window.end || process.rank.is_some() && window.end - end < MIN_WAIT;
        let last_moment = self.death_of(process).unwrap_or(end).min(end);
        // An exit can follow the last wait as closely as a kill does.
        let has_finished = process.exit_status == Some(0)
            && process.end.is_some_and(|end| end <= window.end)
            && interrupted.is_none();
        let wait = self
            .wait_of(key, history, last_moment, interrupted)
            .filter(|&(_, since)| !has_finished && (is_alive || length_from(since) >= MIN_WAIT));
        let found = wait.or_else(|| self.work_of(key, history).filter(|_| is_alive));
        // A rank that has succeeded keeps its last place, but has spent no time stuck there.
        let found = found.map(|(site, since)| (site, if has_finished { u64::MAX } else { since }));
        let length = found.map_or(window.end - end, |(_, since)| length_from(since));
        let site = found.map(|(site, _)| {
            let is_for_ranks = site.activity.is_blocked() && is_in_collective(site);
            let activity = if is_for_ranks { Activity::WaitingForRanks } else { site.activity };
            Site { activity, ..site.clone() }
        });
        let earlier =
            site.as_ref().and_then(|site| profile.symptoms.waiting.completed.get(&site.thread));
        // A rank's listening threads are far more often a storage client's or a metrics server's.
        let causes = &self.breakdown.causes;
        let awaits_request = site.as_ref().is_some_and(|site| {
            causes.of(site) == IdleCause::Request
                && (process.rank.is_none() || causes.requests.listens(site))
        });
        let is_stuck = site.is_some()
            && (length >= VERY_LONG_WAIT || length >= MIN_WAIT && length >= judged.length() / 2)
            && length / MIN_RATIO_TO_EARLIER
                >= history.longest_pause.max(earlier.map_or(0, |waits| waits.longest_before_last))
            && !awaits_request;
        let gpus = self.breakdown.gpus.iter().filter(|gpu| gpu.is_used_by(key) || !gpu.is_named());
        let gpu = gpus.filter_map(|gpu| Some((gpu.latest_percent?, gpu.latest_milliwatts))).max();
        let may_await_long_queue = is_stuck
            && site.as_ref().is_some_and(|site| site.activity == Activity::WaitingForGpu)
            && last_measured.is_none()
            && gpu.is_none_or(|(load, _)| load >= IDLE_PERCENT)
            && self.may_have_queued(process, length);
        let may_await_request = site.as_ref().is_some_and(|site| {
            causes.of(site) == IdleCause::Unknown && causes.requests.may_be_awaited_at(site)
        });
        let wait = Period { start: judged.end.saturating_sub(length), end: judged.end };
        let seconds = (length / SECOND, judged.end / SECOND);
        FinalWait {
            pid: process.pid,
            hotspot: site.as_ref().and_then(|site| Hotspot::of(&site.stack, &profile.ownership)),
            site,
            length,
            is_stuck,
            awaits_request,
            may_await_request,
            may_await_long_queue,
            is_rank: process.rank.is_some(),
            is_job_quiet: is_stuck
                && *self.quiet.entry(seconds).or_insert_with(|| is_quiet(profile, wait)),
            since_launch: last_launch.map(|last| window.end.saturating_sub(last)),
            could_launch: profile.can_hold(DataKind::DriverCalls)
                && (history.launch_thread.is_some()
                    || profile.gpus().any(|gpu| gpu.is_used_by(key))),
            gpu,
        }
    }

    /// Whether its own work may keep the GPU busy for `length`. Short steps do not rule that out,
    /// as an evaluation may follow them.
    fn may_have_queued(&self, process: &Process, length: u64) -> bool {
        let profile = self.breakdown.profile;
        let mut syncs = 0u64;
        let mut has_collectives = false;
        for calls in driver_calls(profile).filter(|calls| calls.thread.process == process.key) {
            if calls.site.activity == Activity::Synchronize {
                syncs = syncs.saturating_add(calls.total.count);
            }
            has_collectives |= calls.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        }
        let longest = if process.rank.is_some() { VERY_LONG_WAIT } else { MAX_QUEUE_TIME };
        (!has_collectives || syncs <= FEW_SYNCS) && length < longest
    }

    /// The long wait that a signal took its main thread out of, if it then ended with no more `progress`.
    fn interrupted_wait_of(&self, process: &Process, progress: u64) -> Option<&'a LatestWait> {
        let profile = self.breakdown.profile;
        process.end.filter(|&end| end <= profile.period().end)?;
        let main = profile.names.main_thread(process.key)?;
        let wait = profile.symptoms.latest_waits.interrupted.get(&main)?;
        (wait.end().saturating_sub(wait.since.max(progress)) >= MIN_WAIT).then_some(wait)
    }

    /// When it began to exit, if it has ended. Its threads end one by one, as each gets a CPU.
    fn death_of(&self, process: &Process) -> Option<u64> {
        let profile = self.breakdown.profile;
        let end = process.end.filter(|&end| end <= profile.period().end)?;
        let main = profile.names.main_thread(process.key)?;
        let gone = profile.names.threads.get(&main)?.end;
        // A main thread can also exit alone, long before the rest.
        let gone = gone.filter(|&gone| gone <= end && end - gone < MIN_WAIT)?;
        let wait =
            profile.symptoms.latest_waits.threads.get(&main).filter(|wait| wait.lasts_until(gone));
        Some(wait.map_or(gone, |wait| wait.end().min(gone)))
    }

    /// The wait that blocks it at `end`, and when that began.
    fn wait_of(
        &self,
        key: u32,
        history: &LaunchHistory,
        end: u64,
        interrupted: Option<&'a LatestWait>,
    ) -> Option<(&'a Site, u64)> {
        let profile = self.breakdown.profile;
        let begun = self.thread_waits.get(&key)?.iter().copied().filter(|wait| wait.since < end);
        let thread_waits = begun.chain(interrupted).filter(|wait| {
            let thread = wait.site.thread;
            let matters = wait.site.activity == Activity::WaitingForGpu
                || Some(thread) == history.launch_thread
                || profile.names.is_loop_thread(thread)
                || profile.names.is_main_thread(thread);
            let lasts = wait.lasts_until(end)
                && IdleReason::of(&wait.site, false) != Some(IdleReason::Idle);
            matters && lasts && profile.is_thread_selected(thread)
        });
        let wait = thread_waits.max_by_key(|LatestWait { site, .. }| {
            (
                site.activity == Activity::WaitingForGpu,
                profile.names.rest_at(site).is_none(),
                Some(site.thread) == history.launch_thread,
                site.thread,
            )
        })?;
        Some((&wait.site, wait.since))
    }

    /// Where it runs, and since when. That is `u64::MAX` unless it spins in a collective.
    fn work_of<'p>(&self, key: u32, history: &'p LaunchHistory) -> Option<(&'p Site, u64)>
    where
        'a: 'p,
    {
        let profile = self.breakdown.profile;
        let latest = profile
            .names
            .main_thread(key)
            .and_then(|main| profile.symptoms.waiting.latest.get(&main));
        match latest {
            Some(state) if state.site.activity == Activity::WaitingForRanks => {
                Some((&state.site, state.period.start))
            }
            Some(state)
                if history.launch_thread.is_none() || history.since_last_launch.is_empty() =>
            {
                Some((&state.site, u64::MAX))
            }
            _ => history
                .since_last_launch
                .iter()
                .max_by_key(|(_, time)| **time)
                .map(|(site, _)| (site, u64::MAX)),
        }
    }
}

/// Whether nothing that could end this wait has happened during it, or is about to.
fn is_quiet(profile: &Profile, wait: Period) -> bool {
    let latest_waits = &profile.symptoms.latest_waits;
    let length = wait.length();
    // A thread asleep in the user's code may yet end the wait. One that keeps waking, or sleeps through
    // a long wait, is only a heartbeat.
    let is_own_sleep = |other: &LatestWait| {
        other.site.activity == Activity::Sleeping
            && length < VERY_LONG_WAIT
            && other.latest.clip(wait).length() > length / 2
            && python_frames(&other.site.stack)
                .next()
                .is_some_and(|frame| profile.ownership.is_own(frame))
    };
    latest_waits.cpu_in(wait) < length / QUIET_CPU_SHARE
        && !latest_waits.threads.values().any(is_own_sleep)
        && profile
            .symptoms
            .pauses
            .processes
            .values()
            .all(|history| history.last_launch.is_none_or(|last| last <= wait.start + SECOND))
}
