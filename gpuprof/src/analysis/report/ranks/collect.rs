//! Finds the ranks in one recording, and makes a row for each.
//!
//! A rank is the top process that has `RANK` set and runs kernels or collectives. Its launcher and
//! its workers have the same variables.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    row::{KernelTimes, RankGpu, RankRow, Throttle, WaitShares},
    thread_times::{ThreadTime, ThreadTimes, thread_times},
    time_breakdown::RankTimeBreakdown,
};
use crate::{
    analysis::{
        Gpu, GpuTimeSource, Grid, Period, Profile,
        report::{
            final_wait::{FinalWait, FinalWaits},
            gpu_load::busy_share,
            idle_breakdown::IdleBreakdown,
            slowdown::Slowdown,
        },
    },
    frameworks::collective_kernels::is_collective,
    recording::{DataKind, FrameKind, Process},
};

/// More ranks than one host runs.
const MAX_RANKS_PER_HOST: usize = 1024;

/// `None` if several processes work at once under one number, which is then not their rank.
pub fn rows(breakdown: &IdleBreakdown<'_>) -> Option<Vec<RankRow>> {
    let profile = breakdown.profile;
    if !profile.names.has_ranks {
        return Some(Vec::new());
    }
    let times = thread_times(breakdown);
    let mut final_waits = FinalWaits::new(breakdown);
    let mut by_number = FxHashMap::<_, Vec<&Process>>::default();
    for process in profile.names.processes.values() {
        if let Some(rank) =
            process.rank.as_ref().filter(|_| profile.is_process_selected(process.key))
        {
            by_number.entry((rank.run(), rank.number)).or_default().push(process);
        }
    }
    let mut rows = Vec::new();
    for members in by_number.values() {
        let ranks = rank_processes(profile, members, &times);
        let lives = Vec::from_iter(ranks.values().map(|process| life_of(profile, process)));
        if lives.windows(2).any(|pair| pair[0].clip(pair[1]).length() > 0) {
            return None;
        }
        let mut workers = FxHashMap::<u32, Vec<_>>::default();
        for member in members {
            let rank = profile.names.ancestors(member).find(|above| ranks.contains_key(&above.key));
            let main = || times.get(&member.key)?.get(&profile.names.main_thread(member.key)?);
            if let Some((rank, main)) = rank.zip(main()) {
                workers.entry(rank.key).or_default().extend(&main.own);
            }
        }
        for (key, process) in ranks {
            let sites = workers.remove(&key).unwrap_or_default();
            let worker_lines = RankTimeBreakdown::new(&sites, &profile.ownership);
            rows.push(row(profile, process, &times, final_waits.of(process), worker_lines));
        }
    }
    share_time_in_step(&mut rows);
    Some(rows)
}

/// A rank that is always last has few waits to show for how long it moved in step, and sampling may
/// miss those. So it gets the longest such time of the ranks that ran beside it.
fn share_time_in_step(rows: &mut [RankRow]) {
    let spans =
        Vec::from_iter(rows.iter().take(MAX_RANKS_PER_HOST).map(|row| (row.life, row.in_step)));
    for row in rows {
        let beside =
            spans.iter().filter(|(life, _)| life.clip(row.life).length() > row.life.length() / 2);
        row.in_step = beside.map(|&(_, in_step)| in_step).fold(row.in_step, u64::max);
    }
}

/// Of the processes with one rank's variables, those that are the rank. A restart makes a second.
fn rank_processes<'a>(
    profile: &Profile,
    members: &[&'a Process],
    times: &ThreadTimes<'_>,
) -> BTreeMap<u32, &'a Process> {
    let takes_part = |key: &u32| {
        times.get(key).is_some_and(|threads| threads.values().any(ThreadTime::takes_part))
    };
    let active = FxHashSet::from_iter(members.iter().map(|process| process.key).filter(takes_part));
    let is_top = |process: &&Process| {
        active.contains(&process.key)
            && !profile.names.ancestors(process).any(|above| active.contains(&above.key))
    };
    let mut ranks = Vec::from_iter(members.iter().copied().filter(is_top));
    if ranks.is_empty() {
        let lifetime = |process: &Process| life_of(profile, process).length();
        let living = members.iter().rev().filter(|process| lifetime(process) > 0);
        ranks.extend(living.max_by_key(|process| (!process.python.is_empty(), lifetime(process))));
    }
    ranks.into_iter().map(|process| (process.key, process)).collect()
}

fn life_of(profile: &Profile, process: &Process) -> Period {
    Period { start: process.start, end: process.end.unwrap_or(u64::MAX) }.clip(profile.period())
}

fn row(
    profile: &Profile,
    process: &Process,
    times: &ThreadTimes<'_>,
    final_wait: FinalWait,
    worker_lines: RankTimeBreakdown,
) -> RankRow {
    let key = process.key;
    let no_threads = BTreeMap::new();
    let no_time = ThreadTime::default();
    let threads = times.get(&key).unwrap_or(&no_threads);
    let (lead_key, lead) = lead_thread(profile, key, threads).unwrap_or((0, &no_time));
    // The lead thread waits for the one that runs the backward pass, and so for what that waits for.
    let others = threads.iter().filter(|&(&key, thread)| key != lead_key && thread.launches > 0);
    let backward = others.max_by_key(|(_, thread)| thread.gpu_wait);
    let backward_wait = backward.map_or(0, |(_, thread)| thread.gpu_wait);
    let waiters = [lead_key].into_iter().chain(backward.map(|(&key, _)| key));

    let gpus = profile.gpus().filter(|gpu| gpu.is_used_by(key));
    let gpu = gpus.max_by_key(|gpu| {
        (profile.gpu_time(gpu).0.time_by_process().get(&key).copied(), gpu.credited(key))
    });
    let kernel_times = gpu.and_then(|gpu| kernel_times(profile, gpu, key));
    let waiting = &profile.symptoms.waiting;
    let spans = [&waiting.between_waits, &waiting.between_operations];
    let in_step = spans.into_iter().filter_map(|spans| Some(spans.get(&key)?.length())).max();
    let sees_calls = profile.can_hold(DataKind::DriverCalls);
    let life = life_of(profile, process);
    let own_time = lead.own.iter().map(|&(_, time)| time).fold(0, u64::saturating_add);
    let launches = threads.values().map(|thread| thread.launches).fold(0, u64::saturating_add);
    RankRow {
        rank: process.rank.clone().unwrap_or_default(),
        host: profile.host().into(),
        pid: process.pid,
        file: 0,
        life: Period { start: host_clock(profile, life.start), end: host_clock(profile, life.end) },
        is_whole: process.start > profile.period().start
            && process.end.is_some_and(|end| end <= profile.period().end),
        in_step: in_step.unwrap_or(0),
        rank_wait: lead.rank_wait,
        gpu_wait: (sees_calls || gpu.is_none())
            .then(|| lead.gpu_wait.saturating_add(backward_wait)),
        own_time: own_time.saturating_sub(backward_wait),
        launches: sees_calls.then_some(launches),
        has_collective_kernels: threads.values().any(|thread| thread.has_collective_kernels)
            || kernel_times.is_some_and(|times| times.collectives > 0),
        kernel_times,
        gpu: gpu.map(|gpu| rank_gpu(profile, gpu)),
        is_named: false,
        waiting_percents: Vec::new(),
        wait_shares: wait_shares(profile, waiters),
        final_wait,
        own_lines: RankTimeBreakdown::new(&lead.own, &profile.ownership),
        worker_lines,
    }
}

/// The main thread if that takes part, or else the thread that waits most.
fn lead_thread<'t, 'a>(
    profile: &Profile,
    process: u32,
    threads: &'t BTreeMap<u32, ThreadTime<'a>>,
) -> Option<(u32, &'t ThreadTime<'a>)> {
    let main = profile.names.main_thread(process).and_then(|main| threads.get_key_value(&main));
    let waits_most = || {
        let active = threads.iter().filter(|(_, thread)| thread.takes_part());
        active.max_by_key(|(_, thread)| thread.rank_wait.saturating_add(thread.gpu_wait))
    };
    let lead = main.filter(|(_, thread)| thread.takes_part()).or_else(waits_most).or(main);
    lead.map(|(&key, thread)| (key, thread))
}

/// Unlike [`Profile::wall_clock`], it takes a clock that counts from the machine's start too.
fn host_clock(profile: &Profile, time: u64) -> u64 {
    time.saturating_add(profile.first_segment.as_ref().map_or(0, |segment| segment.unix_origin))
}

fn wait_shares(profile: &Profile, threads: impl Iterator<Item = u32>) -> WaitShares {
    let grid = Grid::covering(profile.duration());
    let mut shares = vec![0.0; grid.count];
    let waits = threads.filter_map(|thread| profile.symptoms.waiting.waits.get(&thread));
    for (slice, time) in waits.flat_map(|series| series.on(grid)) {
        shares[slice] += time as f32 / grid.width as f32;
    }
    WaitShares { start: host_clock(profile, profile.period().start), width: grid.width, shares }
}

fn kernel_times(profile: &Profile, gpu: &Gpu, process: u32) -> Option<KernelTimes> {
    let measured = profile.measured(gpu).filter(|measured| {
        measured.processes.contains(&process) && profile.gpu_time(gpu).1 == GpuTimeSource::Measured
    })?;
    let mut times = KernelTimes::default();
    for (work, tally) in measured.sums.iter().filter(|(work, _)| work.process == process) {
        let is_collective = work.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        let total = if is_collective { &mut times.collectives } else { &mut times.others };
        *total = total.saturating_add(tally.total.duration);
    }
    Some(times)
}

fn rank_gpu(profile: &Profile, gpu: &Gpu) -> RankGpu {
    let throttle = match Slowdown::of(gpu) {
        Some(slowdown) => Throttle::By(slowdown.reason, slowdown.lost),
        None if gpu.condition.while_busy.throttled[0].get().is_some() => Throttle::No,
        None => Throttle::Unknown,
    };
    let busy = busy_share(profile, gpu);
    RankGpu {
        number: gpu.device.number(),
        busy,
        busy_time: busy.map(|share| (share * profile.duration() as f64) as u64),
        is_estimated: profile.gpu_time(gpu).1 == GpuTimeSource::Estimated,
        throttle,
    }
}
