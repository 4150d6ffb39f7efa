//! Where the time of the job's average GPU went. The verdict and most rules start from this.
//!
//! How long a GPU idled comes from CUPTI or NVML. Why it did never comes from NVML, but from what the
//! job did in its gaps, where those were measured, or else in its pauses in launching.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    cause::{Cause, Causes},
    stalls::{self, Stall},
    syncs::{self, SyncLine},
};
use crate::{
    analysis::{Basis, Gpu, Period, Place, Profile, Share, period::split, symptoms::Pacing},
    frameworks::{Ownership, collective_kernels::is_collective, is_dispatching, is_loading},
    recording::{Activity, Frame, FrameKind, SECOND, Site},
};

/// Stops a second from which they matter, and from which they are the job's main trait.
const FREQUENT_SYNCS: u64 = 5;
const CONSTANT_SYNCS: u64 = 100;
/// NVML can be this late, so a busy GPU seems to idle for as long when a job ends.
pub const NVML_LAG: u64 = SECOND / 3;

/// Times are nanoseconds.
#[derive(Default)]
pub struct Load {
    pub is_estimated: bool,
    /// With the job's work, or what may be that.
    pub busy: u64,
    pub for_others: u64,
    pub collectives: u64,
    /// Idle with work queued, and with none.
    pub queued: u64,
    pub idle: u64,
}

/// The idle time that has a known cause.
#[derive(Default)]
pub struct Idleness {
    pub start_up: u64,
    pub requests: u64,
    pub host: u64,
    pub stalls: u64,
    pub gil: u64,
    pub peers: u64,
    /// In gaps too short to be pauses.
    pub between_launches: u64,
}

pub struct IdleBreakdown<'a> {
    pub profile: &'a Profile,
    pub causes: Causes<'a>,
    /// Without those that hold only a stray context.
    pub gpus: Vec<&'a Gpu>,
    /// Of the processes that feed them, by key.
    pub pacings: Vec<(u32, &'a Pacing)>,
    /// The threads that launch work, or failing that the main ones of those processes.
    pub feeders: FxHashSet<u32>,
    /// How many of those work side by side, each on GPUs of its own. Their times are divided by it.
    pub teams: u64,
    pub launches: u64,
    pub gpu_wait: u64,
    /// `None` if neither CUPTI nor NVML has told it.
    pub load: Option<Load>,
    pub idleness: Idleness,
    /// The loops' time between windows that may have been in pauses, or in short gaps.
    pub unprobed: u64,
    /// What [`Idleness::host`] is made of. It is less than their sum if the GPU had work queued.
    pub host_sites: Vec<(&'a Site, u64)>,
    pub stalls: Vec<Stall<'a>>,
    pub syncs: Vec<SyncLine<'a>>,
}

impl<'a> IdleBreakdown<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let gpus = working_gpus(profile);
        let pacings = pacings(profile);
        let launchers = profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
        let mut feeders = FxHashSet::from_iter(launchers.map(|calls| calls.thread.key));
        let silent = pacings.iter().filter(|(_, pacing)| pacing.feeder.is_none());
        feeders.extend(silent.filter_map(|&(key, _)| profile.names.main_thread(key)));
        let causes = Causes::new(profile, &feeders, &pacings);
        let kernels =
            profile.kernel_times().iter().fold(0, |sum, it| it.1.count.saturating_add(sum));
        let teams = gpus.len().min(pacings.len()).max(1) as u64;
        let mut account = Self {
            profile,
            teams,
            stalls: stalls::find(profile, &pacings, &causes),
            syncs: syncs::find(profile, &causes.set_up),
            launches: if profile.lacks_ebpf() {
                kernels
            } else {
                profile.total(Activity::Launch).count
            },
            gpu_wait: profile.total(Activity::WaitingForGpu).duration / teams,
            load: load(profile, &gpus),
            idleness: Idleness::default(),
            unprobed: 0,
            host_sites: Vec::new(),
            causes,
            gpus,
            pacings,
            feeders,
        };
        account.explain_idleness();
        account
    }

    pub fn ownership(&self) -> &'a Ownership {
        &self.profile.ownership
    }

    /// The time in which the job meant to be working. Shares are of this.
    pub fn working(&self) -> u64 {
        self.profile
            .duration()
            .saturating_sub(self.idleness.start_up + self.idleness.requests)
            .max(1)
    }

    pub fn is_at_least(&self, time: u64, percent: u64) -> bool {
        time > 0 && u128::from(time) * 100 >= u128::from(self.working()) * u128::from(percent)
    }

    pub fn per_second(&self, count: u64) -> u64 {
        (count as f64 * SECOND as f64 / self.working() as f64) as u64
    }

    pub fn is_estimated(&self) -> bool {
        self.load.as_ref().is_none_or(|load| load.is_estimated)
    }

    /// The idle time that would be used if the job did not stop for the GPU so often.
    pub fn lost_to_syncs(&self) -> u64 {
        let (count, time) = self.frequent_syncs();
        let Idleness { host, between_launches, .. } = self.idleness;
        let lost = match count.saturating_mul(4) >= self.launches {
            _ if count == 0 => 0,
            // Hardly anything is ever queued.
            true => between_launches + time.min(host),
            false => time.min(host + between_launches),
        };
        // What comes before the first launch or after the last could overlap with nothing.
        let in_loop = self.launching().map(|it| it.saturating_sub(time + self.idleness.stalls));
        lost.min(in_loop.unwrap_or(lost))
    }

    /// From the first launch to the last, if those were seen.
    fn launching(&self) -> Option<u64> {
        let spans = self.pacings.iter().filter_map(|(_, pacing)| {
            let span = Period { start: pacing.first_launch?, end: pacing.last_launch? };
            Some(span.clip(self.profile.period()).length())
        });
        spans.reduce(u64::saturating_add).map(|sum| sum / self.teams)
    }

    /// Whether that is the better explanation of the idle time, rather than what ran in it.
    pub fn is_stalled_by_syncs(&self) -> bool {
        let Idleness { host, between_launches, .. } = self.idleness;
        let is_constant = self.per_second(self.frequent_syncs().0) >= CONSTANT_SYNCS;
        self.lost_to_syncs() > (host + between_launches) / 2
            && (is_constant || between_launches > host || self.pauses_only_to_launch())
    }

    /// Whether the host mostly works on its next launches in its pauses, as it must after each stop.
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
        let launches = self.profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
        let stacks = FxHashSet::from_iter(launches.map(|calls| calls.site.stack.to_python_line()));
        stacks.into_iter().filter_map(|stack| Place::own_line(stack, self.ownership())).collect()
    }

    pub fn is_frequent(&self, line: &SyncLine<'_>) -> bool {
        line.count >= 10 && self.per_second(line.count) >= FREQUENT_SYNCS
    }

    /// Their count, and the time for each GPU.
    fn frequent_syncs(&self) -> (u64, u64) {
        let lines = self.syncs.iter().filter(|line| self.is_frequent(line));
        let (count, time) = lines.fold((0u64, 0u64), |(count, time), line| {
            (count.saturating_add(line.count), time.saturating_add(line.time))
        });
        (count, time / self.teams)
    }

    fn explain_idleness(&mut self) {
        let profile = self.profile;
        let mut sites = self.unfed_sites();
        let mut unknown = 0u64;
        for (site, time) in self.work_between_windows() {
            let total =
                if is_loading(&site.stack) { sites.entry(site).or_default() } else { &mut unknown };
            *total = total.saturating_add(time);
        }
        self.unprobed = unknown;
        let unfed = sites.values().fold(unknown, |sum, time| time.saturating_add(sum));
        let mut stalled = 0;
        for (site, time) in self.stalls.iter().flat_map(|stall| &stall.sites) {
            if let Some(total) = sites.get_mut(site) {
                let time = (time / self.teams).min(*total);
                (stalled, *total) = (time.saturating_add(stalled), *total - time);
            }
        }

        let mut found = Idleness { stalls: stalled, ..Idleness::default() };
        let mut waited = 0;
        for (site, time) in sites.into_iter().filter(|it| profile.is_thread_selected(it.0.thread)) {
            // Without eBPF, a spin for the GPU looks the same.
            let is_dubious =
                self.is_estimated() && profile.lacks_ebpf() && site.activity == Activity::Running;
            let part = match self.causes.of(site) {
                Cause::StartUp => &mut found.start_up,
                Cause::Request => &mut found.requests,
                Cause::Gil => &mut found.gil,
                Cause::Peers => &mut found.peers,
                Cause::Gpu => &mut waited,
                Cause::Unknown => continue,
                Cause::Host if is_dubious => continue,
                Cause::Host => {
                    self.host_sites.push((site, time));
                    &mut found.host
                }
            };
            *part = part.saturating_add(time);
        }
        if self.launches > 0 {
            found.start_up = found.start_up.saturating_add(self.time_without_feeders());
            found.between_launches = match &self.load {
                Some(load) if !load.is_estimated => load.idle.saturating_sub(unfed),
                _ if profile.lacks_ebpf() => 0,
                _ => (self.lifetimes() / self.teams)
                    .saturating_sub(unfed + self.gpu_wait.saturating_sub(waited)),
            };
        }
        self.idleness = self.within_idle_time(found);
    }

    /// While the job paused, the GPU may have had work queued. So no more counts than it idled.
    fn within_idle_time(&self, found: Idleness) -> Idleness {
        let duration = self.profile.duration();
        let requests = found.requests.min(duration);
        let mut left = self.load.as_ref().map_or(0, |it| it.idle);
        let start_up = found.start_up.min(duration - requests);
        left = left.saturating_sub(start_up + requests);
        if self.is_estimated() && left < NVML_LAG {
            left = 0;
        }
        // What others use of a GPU is at stake too, but only where the job had plainly left it alone.
        let lent = self.load.as_ref().filter(|it| it.is_estimated).map_or(0, |it| it.for_others);
        let lent = if self.gpu_wait < duration / 10 { lent } else { 0 };
        let paused = [found.host, found.stalls, found.gil, found.peers];
        let explained =
            paused.iter().fold(0, |sum, time| time.saturating_add(sum)).min(left + lent);
        let mut parts = [0; 4];
        split(explained, paused.into_iter().enumerate().collect())
            .for_each(|(index, it)| parts[index] = it);
        let [host, stalls, gil, peers] = parts;
        let between_launches = found.between_launches.min(left.saturating_sub(explained));
        Idleness { start_up, requests, host, stalls, gil, peers, between_launches }
    }

    fn unfed_sites(&self) -> FxHashMap<&'a Site, u64> {
        let mut sites = FxHashMap::<_, u64>::default();
        let mut add = |site, time: u64| {
            let total = sites.entry(site).or_default();
            *total = total.saturating_add(time);
        };
        if self.is_estimated() {
            let paused = self.pacings.iter().flat_map(|(_, pacing)| &pacing.sites);
            paused.for_each(|(site, &time)| add(site, time / self.teams));
            return sites;
        }
        let lanes = self.gpus.iter().filter_map(|gpu| self.profile.lane(gpu));
        for (share, time) in lanes.flat_map(|lane| lane.unfed.shares()) {
            if let Share::Idle(Some(site)) = share {
                add(site, time / self.gpus.len() as u64);
            }
        }
        sites
    }

    /// The loops' time that is neither launching nor in a known pause, if launches went unprobed.
    /// It may have been in pauses or in short gaps.
    fn work_between_windows(&self) -> Vec<(&'a Site, u64)> {
        let profile = self.profile;
        if !self.is_estimated() || !profile.last_checkpoint.has_unprobed_launches() {
            return Vec::new();
        }
        let loops = FxHashMap::from_iter(self.pacings.iter().filter_map(|&(process, pacing)| {
            Some((profile.names.loop_threads(process).next()?, pacing))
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
            let time = tally.total.duration.saturating_sub(paused) / self.teams;
            (is_on_host && time > 0 && is_elsewhere()).then_some((site, time))
        });
        sites.collect()
    }

    /// Before the first of the feeding processes and after the last, as while torchrun starts.
    fn time_without_feeders(&self) -> u64 {
        // Measured gaps have their causes from the start.
        let Some(lives) = self.lives().reduce(Period::join).filter(|_| self.is_estimated()) else {
            return 0;
        };
        // A process that was there before the attach seems to start a moment after it.
        let has_start = self.pacings.iter().any(|&(key, _)| self.causes.set_up.end(key).is_some());
        let period = self.profile.period();
        let before = if has_start { period.cut(lives.start).0.length() } else { 0 };
        before + period.cut(lives.end).1.length()
    }

    fn lifetimes(&self) -> u64 {
        self.lives().map(Period::length).fold(0, u64::saturating_add)
    }

    fn lives(&self) -> impl Iterator<Item = Period> {
        let processes =
            self.pacings.iter().filter_map(|(key, _)| self.profile.names.processes.get(key));
        let lives = processes
            .map(|process| Period { start: process.start, end: process.end.unwrap_or(u64::MAX) });
        lives.map(|life| life.clip(self.profile.period()))
    }
}

fn working_gpus(profile: &Profile) -> Vec<&Gpu> {
    let holdings = profile.holdings();
    let is_stray = |gpu: &Gpu| {
        let mut here = holdings.iter().filter(|it| it.device.index == gpu.device.index).peekable();
        here.peek().is_some() && here.all(|holding| holding.is_stray)
    };
    let has_worked =
        |gpu: &&Gpu| profile.tower(gpu).0.time_of(Share::is_jobs) > 0 && !is_stray(gpu);
    let working = Vec::from_iter(profile.gpus().filter(has_worked));
    if working.is_empty() { profile.gpus().collect() } else { working }
}

fn pacings(profile: &Profile) -> Vec<(u32, &Pacing)> {
    let all = profile.symptoms.pauses.processes.iter().map(|(&key, pacing)| (key, pacing));
    let all = all.filter(|&(key, _)| profile.is_process_selected(key));
    let launching = Vec::from_iter(all.clone().filter(|(_, pacing)| pacing.feeder.is_some()));
    let holding = all.filter(|&(key, _)| profile.gpus().any(|gpu| gpu.is_used_by(key)));
    if launching.is_empty() { holding.collect() } else { launching }
}

/// Each GPU's known time stands for the whole recording.
fn load(profile: &Profile, gpus: &[&Gpu]) -> Option<Load> {
    let known = |gpu: &&Gpu| profile.tower(gpu).0.time_of(|share| *share != Share::NotMeasured);
    let gpus = Vec::from_iter(gpus.iter().copied().filter(|gpu| known(gpu) > 0));
    let mean = |wanted: &dyn Fn(&Share) -> bool| {
        let shares =
            gpus.iter().map(|gpu| profile.tower(gpu).0.time_of(wanted) as f64 / known(gpu) as f64);
        (shares.sum::<f64>() / gpus.len() as f64 * profile.duration() as f64).round() as u64
    };
    let is_collective = |share: &Share| matches!(share, Share::Work(work) if work.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective));
    (!gpus.is_empty()).then(|| Load {
        is_estimated: gpus.iter().any(|gpu| profile.tower(gpu).1 == Basis::Estimated),
        busy: mean(&|share| share.is_busy() && *share != Share::Others),
        for_others: mean(&|share| *share == Share::Others),
        collectives: mean(&is_collective),
        queued: mean(&|share| matches!(share, Share::Queued(_))),
        idle: mean(&|share| matches!(share, Share::Idle(_))),
    })
}
