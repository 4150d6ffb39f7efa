//! Where the time of the job's average GPU went. The verdict and most findings start from this.
//!
//! How long a GPU was idle comes from CUPTI or NVML. The cause comes from the job's
//! own threads:
//!
//! | Idle time | Is put down to |
//! |---|---|
//! | In gaps over 1 ms | What the training loop did in them. Without measured kernels, the gaps are the pauses in launching, and count for no more than the GPU was idle |
//! | In shorter gaps | The cost of launching |
//! | While launches were not probed | Sleeps and time in a data loader count as long gaps, and time on lines that launch as short ones. The rest is not explained |
//! | With work already queued, or whose events were lost | Nothing |

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    gpu_load::{GpuLoad, working_gpus},
    hotspot::Hotspot,
    idle_cause::{IdleCause, IdleCauses},
    stalls::{self, StalledPause},
    sync_lines::{self, SyncLine},
};
use crate::{
    analysis::{
        Gpu, Period, Place, Profile, Share, driver_calls, period::split, symptoms::LaunchHistory,
        time_by_kernel,
    },
    frameworks::{Ownership, is_dispatching, is_loading},
    recording::{Activity, DataKind, Frame, SECOND, Site},
};

/// A line synchronises frequently from so many times in all, and so many times a second.
const MIN_SYNCS: u64 = 10;
const MIN_SYNCS_PER_SECOND: u64 = 5;
/// From this rate, synchronisation explains the idle time whatever runs in the gaps.
const CONSTANT_SYNCS_PER_SECOND: u64 = 100;
/// With no more launches than this for each synchronisation, hardly anything is ever queued.
const FEW_LAUNCHES_PER_SYNC: u64 = 4;
/// NVML can be this late, so a busy GPU seems idle for as long when a job ends. An estimated idle
/// time under this is given no cause.
pub const NVML_LAG: u64 = SECOND / 3;

/// The idle time that has a known cause.
#[derive(Default)]
pub struct IdleTime {
    /// With exit.
    pub startup: u64,
    /// Waiting for clients.
    pub requests: u64,
    /// In pauses that come with every step, working or waiting on the host.
    pub host: u64,
    /// The same in a few long pauses.
    pub stalls: u64,
    pub gil: u64,
    pub other_ranks: u64,
    /// In gaps too short to be pauses.
    pub between_launches: u64,
}

impl IdleTime {
    /// What the job could avoid by itself.
    pub fn of_own_making(&self) -> u64 {
        self.host + self.stalls + self.gil + self.between_launches
    }
}

pub struct IdleBreakdown<'a> {
    pub profile: &'a Profile,
    pub causes: IdleCauses<'a>,
    /// Without those that hold only a stray context.
    pub gpus: Vec<&'a Gpu>,
    /// Of the processes that launch work on them, by key.
    pub histories: Vec<(u32, &'a LaunchHistory)>,
    /// The threads that launch work, or where none was seen to, those processes' main threads.
    pub launch_threads: FxHashSet<u32>,
    /// How many of those processes work side by side, each on its own GPUs. Their summed times are
    /// divided by it.
    pub parallelism: u64,
    pub launches: u64,
    pub gpu_wait: u64,
    /// `None` with neither CUPTI nor NVML.
    pub load: Option<GpuLoad>,
    pub idle: IdleTime,
    /// The training loops' time while launches were not probed. It may have been in pauses or in
    /// short gaps.
    pub unprobed: u64,
    /// Where [`IdleTime::host`] was spent. That is less than their sum if the GPU had work queued.
    pub host_sites: Vec<(&'a Site, u64)>,
    pub stalls: Vec<StalledPause<'a>>,
    syncs: Vec<SyncLine<'a>>,
}

impl<'a> IdleBreakdown<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let gpus = working_gpus(profile);
        let histories = histories(profile);
        let launches =
            driver_calls(profile).filter(|calls| calls.site.activity == Activity::Launch);
        let mut launch_threads = FxHashSet::from_iter(launches.map(|calls| calls.thread.key));
        let without_launches =
            histories.iter().filter(|(_, history)| history.launch_thread.is_none());
        launch_threads
            .extend(without_launches.filter_map(|&(key, _)| profile.names.main_thread(key)));
        let causes = IdleCauses::new(profile, &launch_threads, &histories);

        let parallelism = gpus.len().min(histories.len()).max(1) as u64;
        let mut breakdown = Self {
            profile,
            parallelism,
            stalls: stalls::find(profile, &histories, &causes),
            syncs: sync_lines::find(profile, &causes.startup),
            launches: launch_count(profile),
            gpu_wait: profile.total(Activity::WaitingForGpu).duration / parallelism,
            load: GpuLoad::average(profile, &gpus),
            idle: IdleTime::default(),
            unprobed: 0,
            host_sites: Vec::new(),
            causes,
            gpus,
            histories,
            launch_threads,
        };
        breakdown.explain_idle_time();
        breakdown
    }

    pub fn ownership(&self) -> &'a Ownership {
        &self.profile.ownership
    }

    /// The time without start-up, exit and waits for requests. Shares and rates are of this.
    pub fn working_time(&self) -> u64 {
        self.profile.duration().saturating_sub(self.idle.startup + self.idle.requests).max(1)
    }

    /// Whether `time` is at least so many percent of the working time.
    pub fn is_at_least(&self, time: u64, percent: u64) -> bool {
        time > 0 && u128::from(time) * 100 >= u128::from(self.working_time()) * u128::from(percent)
    }

    pub fn per_second(&self, count: u64) -> u64 {
        (count as f64 * SECOND as f64 / self.working_time() as f64) as u64
    }

    /// The time that threads spent in one state, by site.
    pub fn times_in(&self, activity: Activity) -> impl Iterator<Item = (&'a Site, u64)> {
        let sites =
            self.profile.by_site.iter().filter(move |((site, _), _)| site.activity == activity);
        sites.map(|((site, _), tally)| (site, tally.total.duration))
    }

    /// Where the job waits for the GPU most, and so feels a slow one.
    pub fn gpu_wait_hotspot(&self) -> Option<Hotspot> {
        Hotspot::among_sites(self.times_in(Activity::WaitingForGpu), self.ownership())
    }

    pub fn is_estimated(&self) -> bool {
        self.load.as_ref().is_none_or(|load| load.is_estimated)
    }

    /// The idle time that would be used if the job did not synchronise so often.
    pub fn lost_to_syncs(&self) -> u64 {
        let (count, time) = self.frequent_syncs();
        let IdleTime { host, between_launches, .. } = self.idle;
        let lost = match count.saturating_mul(FEW_LAUNCHES_PER_SYNC) >= self.launches {
            _ if count == 0 => 0,
            true => between_launches + time.min(host),
            false => time.min(host + between_launches),
        };
        // What comes before the first launch or after the last has nothing to overlap with.
        let in_loop =
            self.launching_time().map(|span| span.saturating_sub(time + self.idle.stalls));
        lost.min(in_loop.unwrap_or(lost))
    }

    /// From the first launch to the last, if those were seen.
    fn launching_time(&self) -> Option<u64> {
        let spans = self.histories.iter().filter_map(|(_, history)| {
            let span = Period { start: history.first_launch?, end: history.last_launch? };
            Some(span.clip(self.profile.period()).length())
        });
        spans.reduce(u64::saturating_add).map(|sum| sum / self.parallelism)
    }

    /// Whether synchronisation explains the idle time better than what ran in it. It must account for
    /// half, and be constant or leave gaps that are short or spent on launching.
    pub fn is_stalled_by_syncs(&self) -> bool {
        let IdleTime { host, between_launches, .. } = self.idle;
        let is_constant = self.per_second(self.frequent_syncs().0) >= CONSTANT_SYNCS_PER_SECOND;
        self.lost_to_syncs() > (host + between_launches) / 2
            && (is_constant || between_launches > host || self.pauses_only_to_launch())
    }

    /// Whether the host mostly works on its next launches in its pauses, as it must after each
    /// synchronisation.
    fn pauses_only_to_launch(&self) -> bool {
        let lines = self.launching_lines();
        let is_launching = |site: &Site| {
            let place = Place::of(&site.stack, self.ownership());
            !site.activity.is_blocked()
                && place.is_some_and(|place| {
                    lines.contains(place.own())
                        && (place.caller.is_none() || is_dispatching(&site.stack))
                })
        };
        let (launching, other): (Vec<_>, Vec<_>) =
            self.host_sites.iter().partition(|(site, _)| is_launching(site));
        let total = |sites: Vec<&(&Site, u64)>| {
            sites.iter().map(|(_, time)| *time).fold(0, u64::saturating_add)
        };
        total(launching) > total(other)
    }

    /// The job's own lines under which there are launches.
    fn launching_lines(&self) -> FxHashSet<&'a Frame> {
        let launches =
            driver_calls(self.profile).filter(|calls| calls.site.activity == Activity::Launch);
        let stacks = FxHashSet::from_iter(launches.map(|calls| calls.site.stack.to_python_line()));
        stacks.into_iter().filter_map(|stack| Place::own_line(stack, self.ownership())).collect()
    }

    /// The most frequent first.
    pub fn frequent_sync_lines(&self) -> impl Iterator<Item = &SyncLine<'a>> {
        self.syncs.iter().filter(|line| {
            line.count >= MIN_SYNCS && self.per_second(line.count) >= MIN_SYNCS_PER_SECOND
        })
    }

    /// How many there were, and how long they waited for each GPU.
    fn frequent_syncs(&self) -> (u64, u64) {
        let lines = self.frequent_sync_lines();
        let (count, time) = lines.fold((0u64, 0u64), |(count, time), line| {
            (count.saturating_add(line.count), time.saturating_add(line.time))
        });
        (count, time / self.parallelism)
    }

    fn explain_idle_time(&mut self) {
        let profile = self.profile;
        let mut sites = self.starved_sites();
        let mut unknown = 0u64;
        for (site, time) in self.unprobed_work() {
            let total =
                if is_loading(&site.stack) { sites.entry(site).or_default() } else { &mut unknown };
            *total = total.saturating_add(time);
        }
        self.unprobed = unknown;
        let starved = sites.values().fold(unknown, |sum, time| time.saturating_add(sum));
        let mut stalled = 0;
        for (site, time) in self.stalls.iter().flat_map(|stall| &stall.sites) {
            if let Some(total) = sites.get_mut(site) {
                let time = (time / self.parallelism).min(*total);
                stalled = time.saturating_add(stalled);
                *total -= time;
            }
        }

        let mut found = IdleTime { stalls: stalled, ..IdleTime::default() };
        let mut waited = 0;
        for (site, time) in
            sites.into_iter().filter(|(site, _)| profile.is_thread_selected(site.thread))
        {
            // Without eBPF, spinning for the GPU looks like running.
            let may_be_spin = self.is_estimated()
                && !profile.can_hold(DataKind::DriverCalls)
                && site.activity == Activity::Running;
            let part = match self.causes.of(site) {
                IdleCause::Startup => &mut found.startup,
                IdleCause::Request => &mut found.requests,
                IdleCause::Gil => &mut found.gil,
                IdleCause::OtherRanks => &mut found.other_ranks,
                IdleCause::Gpu => &mut waited,
                IdleCause::Unknown => continue,
                IdleCause::Host if may_be_spin => continue,
                IdleCause::Host => {
                    self.host_sites.push((site, time));
                    &mut found.host
                }
            };
            *part = part.saturating_add(time);
        }
        if self.launches > 0 {
            found.startup = found.startup.saturating_add(self.time_outside_lives());
            found.between_launches = match &self.load {
                Some(load) if !load.is_estimated => load.idle.saturating_sub(starved),
                _ if !profile.can_hold(DataKind::DriverCalls) => 0,
                _ => (self.lifetimes() / self.parallelism)
                    .saturating_sub(starved + self.gpu_wait.saturating_sub(waited)),
            };
        }
        self.idle = self.within_idle_time(found);
    }

    /// While the job paused, the GPU may have had work queued. So the causes are scaled down to
    /// the time that it was idle.
    fn within_idle_time(&self, found: IdleTime) -> IdleTime {
        let duration = self.profile.duration();
        let requests = found.requests.min(duration);
        let mut left = self.load.as_ref().map_or(0, |load| load.idle);
        let startup = found.startup.min(duration - requests);
        left = left.saturating_sub(startup + requests);
        if self.is_estimated() && left < NVML_LAG {
            left = 0;
        }
        // Time that other processes used counts as idle too, if the job hardly waited for the GPU.
        let used_by_others =
            self.load.as_ref().filter(|load| load.is_estimated).map_or(0, |load| load.for_others);
        let used_by_others = if self.gpu_wait < duration / 10 { used_by_others } else { 0 };
        let paused = [found.host, found.stalls, found.gil, found.other_ranks];
        let explained =
            paused.iter().fold(0, |sum, time| time.saturating_add(sum)).min(left + used_by_others);
        let mut parts = [0; 4];
        split(explained, paused.into_iter().enumerate().collect())
            .for_each(|(index, part)| parts[index] = part);
        let [host, stalls, gil, other_ranks] = parts;
        let between_launches = found.between_launches.min(left.saturating_sub(explained));
        IdleTime { startup, requests, host, stalls, gil, other_ranks, between_launches }
    }

    /// What the job did while its GPUs had no work.
    fn starved_sites(&self) -> FxHashMap<&'a Site, u64> {
        let mut sites = FxHashMap::<_, u64>::default();
        let mut add = |site, time: u64| {
            let total = sites.entry(site).or_default();
            *total = total.saturating_add(time);
        };
        if self.is_estimated() {
            let paused = self.histories.iter().flat_map(|(_, history)| &history.sites);
            paused.for_each(|(site, &time)| add(site, time / self.parallelism));
            return sites;
        }
        let measured = self.gpus.iter().filter_map(|gpu| self.profile.measured(gpu));
        for (share, time) in measured.flat_map(|gpu| gpu.starved_time().shares()) {
            if let Share::Idle(Some(site)) = share {
                add(site, time / self.gpus.len() as u64);
            }
        }
        sites
    }

    /// The training loops' time that is neither launching nor in a known pause, if launches went
    /// unprobed.
    fn unprobed_work(&self) -> Vec<(&'a Site, u64)> {
        let profile = self.profile;
        if !self.is_estimated() || !profile.last_checkpoint.has_unprobed_launches() {
            return Vec::new();
        }
        let loops =
            FxHashMap::from_iter(self.histories.iter().filter_map(|&(process, history)| {
                Some((profile.names.loop_threads(process).next()?, history))
            }));
        let lines = self.launching_lines();
        let sites = profile.by_site.iter().filter_map(|((site, _), tally)| {
            let paused = loops.get(&site.thread)?.sites.get(site).copied().unwrap_or(0);
            let is_on_host = site.activity.is_state() && site.activity != Activity::WaitingForGpu;
            let is_elsewhere = || {
                let line = Place::own_line(&site.stack, self.ownership());
                site.activity == Activity::WaitingForCpu
                    || is_loading(&site.stack)
                    || line.is_some_and(|line| !lines.contains(line))
            };
            let time = tally.total.duration.saturating_sub(paused) / self.parallelism;
            (is_on_host && time > 0 && is_elsewhere()).then_some((site, time))
        });
        sites.collect()
    }

    /// Before the first launching process and after the last, as while torchrun starts.
    fn time_outside_lives(&self) -> u64 {
        // Measured gaps already have their causes.
        let Some(lives) = self.lives().reduce(Period::join).filter(|_| self.is_estimated()) else {
            return 0;
        };
        // A process that was there before the attach seems to start a moment after it.
        let has_start =
            self.histories.iter().any(|&(key, _)| self.causes.startup.end(key).is_some());
        let period = self.profile.period();
        let before = if has_start { period.cut(lives.start).0.length() } else { 0 };
        before + period.cut(lives.end).1.length()
    }

    fn lifetimes(&self) -> u64 {
        self.lives().map(Period::length).fold(0, u64::saturating_add)
    }

    fn lives(&self) -> impl Iterator<Item = Period> {
        let processes =
            self.histories.iter().filter_map(|(key, _)| self.profile.names.processes.get(key));
        let lives = processes
            .map(|process| Period { start: process.start, end: process.end.unwrap_or(u64::MAX) });
        lives.map(|life| life.clip(self.profile.period()))
    }
}

/// By the probed calls, or without those by the measured kernels.
fn launch_count(profile: &Profile) -> u64 {
    if profile.can_hold(DataKind::DriverCalls) {
        return profile.total(Activity::Launch).count;
    }
    time_by_kernel(profile).iter().map(|(_, total)| total.count).fold(0, u64::saturating_add)
}

/// Of the processes that launch, or else of those that hold a GPU.
fn histories(profile: &Profile) -> Vec<(u32, &LaunchHistory)> {
    let all = profile.symptoms.pauses.processes.iter().map(|(&key, history)| (key, history));
    let all = all.filter(|&(key, _)| profile.is_process_selected(key));
    let launching =
        Vec::from_iter(all.clone().filter(|(_, history)| history.launch_thread.is_some()));
    let holding = all.filter(|&(key, _)| profile.gpus().any(|gpu| gpu.is_used_by(key)));
    if launching.is_empty() { holding.collect() } else { launching }
}
