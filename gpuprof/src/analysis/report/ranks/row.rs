//! What one recording says of each of its ranks.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::RankTimeBreakdown;
use crate::{
    analysis::{
        Basis, Gpu, Grid, Period, Profile, Share,
        collectives::is_in_first_meeting,
        report::{
            account::IdleBreakdown,
            cause::Cause,
            rules::Slowdown,
            standing::{FinalWait, FinalWaits},
        },
    },
    frameworks::collective_kernels::is_collective,
    recording::{Activity, FrameKind, Process, Rank, Site},
};

/// More ranks than one host runs.
const MOST_SIDE_BY_SIDE: usize = 1024;

/// Times are nanoseconds, of the thread that leads it.
pub struct RankRow {
    pub rank: Rank,
    /// Empty if unknown.
    pub host: String,
    pub pid: u32,
    /// The index of its file.
    pub file: usize,
    /// The part of its life that was recorded, on its host's wall clock.
    pub life: Period,
    /// Whether that is all of it.
    pub is_whole: bool,
    /// For how long its file saw ranks move in step.
    pub in_step: u64,
    /// For other ranks, on the host.
    pub rank_wait: u64,
    /// `None` where that cannot be told from work.
    pub gpu_wait: Option<u64>,
    /// The rest, without starting up and waiting for requests.
    pub own_time: u64,
    pub launches: Option<u64>,
    pub has_collective_kernels: bool,
    /// The measured time of those, and of its other operations.
    pub kernel_times: Option<(u64, u64)>,
    pub gpu: Option<RankGpu>,
    /// Whether a finding names it.
    pub is_named: bool,
    /// The percentage of its run's slices that it waited, for either. `None` outside its life.
    pub heat: Vec<Option<u8>>,
    /// The same in slices of its own.
    pub(super) own_heat: OwnHeat,
    pub(in crate::analysis::report) standing: FinalWait,
    pub(in crate::analysis::report) habits: RankTimeBreakdown,
    /// Those of the processes that it started, such as a data loader's.
    pub(in crate::analysis::report) workers: RankTimeBreakdown,
}

#[derive(Default)]
pub(super) struct OwnHeat {
    /// On the wall clock.
    pub start: u64,
    pub width: u64,
    pub shares: Vec<f32>,
}

pub struct RankGpu {
    pub number: String,
    /// The share of the time, whoever's the work was.
    pub busy: Option<f64>,
    pub is_estimated: bool,
    pub throttle: Throttle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Throttle {
    Unknown,
    No,
    /// With the share of its clock that it lost.
    By(&'static str, Option<f64>),
}

impl RankRow {
    /// Such as `rank 3 (pid 41 on node2)`.
    pub fn name(&self) -> String {
        let host = self.known_host().map(|host| format!(" on {host}")).unwrap_or_default();
        format!("rank {} (pid {}{host})", self.rank.number, self.pid)
    }

    pub fn known_host(&self) -> Option<String> {
        Some(self.host.clone()).filter(|host| !host.is_empty())
    }

    pub fn since_launch(&self) -> Option<u64> {
        self.standing.since_launch
    }

    pub fn throttle(&self) -> Throttle {
        self.gpu.as_ref().map_or(Throttle::Unknown, |gpu| gpu.throttle)
    }
}

/// One thread's time.
#[derive(Default)]
struct Spent<'a> {
    rank_wait: u64,
    gpu_wait: u64,
    own: Vec<(&'a Site, u64)>,
    launches: u64,
    has_collective_kernels: bool,
}

impl Spent<'_> {
    fn takes_part(&self) -> bool {
        self.rank_wait > 0 || self.gpu_wait > 0 || self.launches > 0
    }
}

/// By process, and by thread.
type Spending<'a> = FxHashMap<u32, BTreeMap<u32, Spent<'a>>>;

/// `None` if several processes are at work with one number, which is then not their rank.
pub fn rows(account: &IdleBreakdown<'_>) -> Option<Vec<RankRow>> {
    let profile = account.profile;
    if !profile.names.has_ranks {
        return Some(Vec::new());
    }
    let spending = spending(account);
    let mut standings = FinalWaits::new(account);
    let mut members = FxHashMap::<_, Vec<&Process>>::default();
    for process in profile.names.processes.values().filter(|it| profile.is_process_selected(it.key))
    {
        if let Some(rank) = &process.rank {
            members.entry((rank.run(), rank.number)).or_default().push(process);
        }
    }
    let mut rows = Vec::new();
    for members in members.values() {
        let leaders = leaders(profile, members, &spending);
        let lives = Vec::from_iter(leaders.values().map(|it| life_of(profile, it)));
        if lives.windows(2).any(|pair| pair[0].clip(pair[1]).length() > 0) {
            return None;
        }
        let mut workers = FxHashMap::<u32, Vec<_>>::default();
        for member in members {
            let leader = profile.names.ancestors(member).find(|it| leaders.contains_key(&it.key));
            let main = || spending.get(&member.key)?.get(&profile.names.main_thread(member.key)?);
            if let Some((leader, spent)) = leader.zip(main()) {
                workers.entry(leader.key).or_default().extend(&spent.own);
            }
        }
        for (key, process) in leaders {
            let workers = RankTimeBreakdown::new(
                &workers.remove(&key).unwrap_or_default(),
                &profile.ownership,
            );
            rows.push(row(profile, process, &spending, standings.of(process), workers));
        }
    }
    // A rank that is always last has few waits to tell it by, and sampling may miss those.
    let spans =
        Vec::from_iter(rows.iter().take(MOST_SIDE_BY_SIDE).map(|row| (row.life, row.in_step)));
    for row in &mut rows {
        let beside =
            spans.iter().filter(|(life, _)| life.clip(row.life).length() > row.life.length() / 2);
        row.in_step = beside.map(|it| it.1).fold(row.in_step, u64::max);
    }
    Some(rows)
}

fn spending<'a>(account: &IdleBreakdown<'a>) -> Spending<'a> {
    let profile = account.profile;
    let mut all = Spending::default();
    for ((site, detail), tally) in &profile.by_site {
        let Some((process, _)) = profile.names.owner(site.thread).filter(|it| it.0.rank.is_some())
        else {
            continue;
        };
        let spent = all.entry(process.key).or_default().entry(site.thread).or_default();
        let time = tally.total.duration;
        if site.activity == Activity::Launch && detail.status == 0 {
            spent.launches = spent.launches.saturating_add(tally.total.count);
            spent.has_collective_kernels = spent.has_collective_kernels
                || site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        } else if site.activity.is_state() && site.activity != Activity::Unknown {
            match account.causes.of(site) {
                Cause::Gpu => spent.gpu_wait = spent.gpu_wait.saturating_add(time),
                Cause::Peers if is_in_first_meeting(site) => {}
                Cause::Peers => spent.rank_wait = spent.rank_wait.saturating_add(time),
                Cause::StartUp | Cause::Unknown => {}
                Cause::Request if account.causes.listeners.listens(site) => {}
                Cause::Host | Cause::Gil | Cause::Request => {
                    let wait = profile.symptoms.unseen_waits.time_at(site, time);
                    spent.rank_wait = spent.rank_wait.saturating_add(wait);
                    spent.own.push((site, time - wait));
                }
            }
        }
    }
    all
}

/// Of the processes with one rank's variables, those that are the rank. A restart makes a second.
fn leaders<'a>(
    profile: &Profile,
    members: &[&'a Process],
    spending: &Spending<'_>,
) -> BTreeMap<u32, &'a Process> {
    let takes_part =
        |it: &&Process| spending.get(&it.key).is_some_and(|it| it.values().any(Spent::takes_part));
    let active = FxHashSet::from_iter(members.iter().copied().filter(takes_part).map(|it| it.key));
    let is_first = |it: &&Process| {
        active.contains(&it.key) && !profile.names.ancestors(it).any(|it| active.contains(&it.key))
    };
    let mut leaders = Vec::from_iter(members.iter().copied().filter(is_first));
    if leaders.is_empty() {
        let living = members.iter().rev().filter(|it| life_of(profile, it).length() > 0);
        leaders
            .extend(living.max_by_key(|it| (!it.python.is_empty(), life_of(profile, it).length())));
    }
    leaders.into_iter().map(|process| (process.key, process)).collect()
}

fn life_of(profile: &Profile, process: &Process) -> Period {
    Period { start: process.start, end: process.end.unwrap_or(u64::MAX) }.clip(profile.period())
}

fn row(
    profile: &Profile,
    process: &Process,
    spending: &Spending<'_>,
    standing: FinalWait,
    workers: RankTimeBreakdown,
) -> RankRow {
    let none = BTreeMap::new();
    let key = process.key;
    let threads = spending.get(&key).unwrap_or(&none);
    let main = profile.names.main_thread(key).and_then(|main| threads.get_key_value(&main));
    let busiest = || {
        threads
            .iter()
            .filter(|it| it.1.takes_part())
            .max_by_key(|it| it.1.rank_wait.saturating_add(it.1.gpu_wait))
    };
    let lead = main.filter(|it| it.1.takes_part()).or_else(busiest).or(main);
    let (lead, spent) = lead.map_or((0, None), |(&thread, spent)| (thread, Some(spent)));
    let own = spent.map_or(&[][..], |it| &it.own);

    // The leading thread waits for the one that runs the backward pass, and so for what that waits for.
    let helpers = threads.iter().filter(|it| *it.0 != lead && it.1.launches > 0);
    let helper = helpers.max_by_key(|it| it.1.gpu_wait);
    let helper_wait = helper.map_or(0, |it| it.1.gpu_wait);
    let sees_calls = !profile.lacks_ebpf();
    let origin = profile.first_segment.as_ref().map_or(0, |segment| segment.unix_origin);
    let life = life_of(profile, process);
    let [start, end, window_start] =
        [life.start, life.end, profile.period().start].map(|it| it.saturating_add(origin));

    let grid = Grid::covering(profile.duration());
    let mut shares = vec![0.0; grid.count];
    let waiters = [lead].into_iter().chain(helper.map(|it| *it.0));
    for (slice, time) in
        waiters.filter_map(|it| profile.symptoms.waiting.waits.get(&it)).flat_map(|it| it.on(grid))
    {
        shares[slice] += time as f32 / grid.width as f32;
    }

    let gpu = profile.gpus().filter(|gpu| gpu.is_used_by(key));
    let gpu = gpu.max_by_key(|gpu| {
        (profile.tower(gpu).0.time_by_process().get(&key).copied(), gpu.credited(key))
    });
    let kernel_times = gpu.and_then(|gpu| kernel_times(profile, gpu, key));
    let waiting = &profile.symptoms.waiting;
    let in_step =
        [&waiting.between_waits, &waiting.between_operations].map(|spans| spans.get(&key));
    let in_step = in_step.into_iter().flatten().max_by_key(|span| span.length());
    RankRow {
        rank: process.rank.clone().unwrap_or_default(),
        host: profile.host().into(),
        pid: process.pid,
        file: 0,
        life: Period { start, end },
        is_whole: process.start > profile.period().start
            && process.end.is_some_and(|end| end <= profile.period().end),
        in_step: in_step.map_or(0, |span| span.length()),
        rank_wait: spent.map_or(0, |it| it.rank_wait),
        gpu_wait: (sees_calls || gpu.is_none())
            .then(|| spent.map_or(0, |it| it.gpu_wait).saturating_add(helper_wait)),
        own_time: own
            .iter()
            .fold(0, |sum, it| it.1.saturating_add(sum))
            .saturating_sub(helper_wait),
        launches: sees_calls
            .then(|| threads.values().fold(0, |sum, it| it.launches.saturating_add(sum))),
        has_collective_kernels: threads.values().any(|it| it.has_collective_kernels)
            || kernel_times.is_some_and(|it| it.0 > 0),
        kernel_times,
        gpu: gpu.map(|gpu| rank_gpu(profile, gpu)),
        is_named: false,
        heat: Vec::new(),
        own_heat: OwnHeat { start: window_start, width: grid.width, shares },
        standing,
        habits: RankTimeBreakdown::new(own, &profile.ownership),
        workers,
    }
}

fn kernel_times(profile: &Profile, gpu: &Gpu, key: u32) -> Option<(u64, u64)> {
    let lane = profile
        .lane(gpu)
        .filter(|lane| lane.processes.contains(&key) && profile.tower(gpu).1 == Basis::Measured)?;
    let mut collectives = 0u64;
    let mut others = 0u64;
    for (work, tally) in lane.sums.iter().filter(|(work, _)| work.process == key) {
        let is_collective = work.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        let total = if is_collective { &mut collectives } else { &mut others };
        *total = total.saturating_add(tally.total.duration);
    }
    Some((collectives, others))
}

fn rank_gpu(profile: &Profile, gpu: &Gpu) -> RankGpu {
    let (tower, basis) = profile.tower(gpu);
    let known = tower.time_of(|share| *share != Share::NotMeasured);
    let throttle = match Slowdown::of(gpu) {
        Some(slowdown) => Throttle::By(slowdown.reason, slowdown.lost),
        None if gpu.condition.while_busy.throttled[0].get().is_some() => Throttle::No,
        None => Throttle::Unknown,
    };
    RankGpu {
        number: gpu.device.number(),
        busy: (known > 0).then(|| tower.time_of(Share::is_busy) as f64 / known as f64),
        is_estimated: basis == Basis::Estimated,
        throttle,
    }
}
