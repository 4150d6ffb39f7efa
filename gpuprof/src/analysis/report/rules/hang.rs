//! The job has been in one wait for long, and still is as the recording ends.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use serde_json::json;

use super::{Finding, IdleBreakdown, Run};
use crate::{
    analysis::report::{
        Evidence, RankRow,
        standing::{FinalWait, FinalWaits},
    },
    recording::Activity,
    text::{short_list, short_ranges},
    units::{seconds, time},
};

const FOR_THE_GPU: &str = "Check that every rank makes the same collectives in the same order, and look at \
    any that is elsewhere. Very long kernels look the same, so see whether `gpuprof dump` shows it moving.";
const FOR_RANKS: &str = "Check that every rank makes the same collectives in the same order, and look at \
    any that is elsewhere: `gpuprof dump -p PID` on its host shows all its threads.";
const FOR_THE_HOST: &str =
    "Find what it waits for: `gpuprof dump -p PID` shows where all the other threads are.";
const FOR_A_QUEUE: &str = "Record for longer than several steps take, or with `--kernel-times`.";
const FOR_A_SERVER: &str = "If it is a server, record it under load. If not, `gpuprof dump -p PID` shows its other threads.";
/// The kind of the finding where the evidence does not show a hang, nor rule one out.
pub const LONG_WAIT: &str = "long-wait";
const LISTED: usize = 4;

/// Processes that are in one place, by their indices.
type Group = Vec<usize>;

struct Hang<'a> {
    standings: Vec<&'a FinalWait>,
    length: u64,
    is_in_collective: bool,
    /// The largest group that waits comes first. Those from `first_odd` on are what it waits for.
    groups: Vec<Group>,
    first_odd: usize,
}

/// Among the processes of a recording that has no ranks.
pub fn find(account: &IdleBreakdown<'_>) -> Option<Finding> {
    let profile = account.profile;
    let all = profile.symptoms.pauses.processes.iter();
    let all = all.filter(|(key, _)| profile.is_process_selected(**key)).map(|(&key, pacing)| {
        (key, pacing.feeder.is_some() || profile.gpus().any(|gpu| gpu.is_used_by(key)))
    });
    let has_gpu = all.clone().any(|it| it.1);
    let mut standings = FinalWaits::new(account);
    let processes =
        all.filter(|it| !has_gpu || it.1).filter_map(|it| profile.names.processes.get(&it.0));
    let standings =
        Vec::from_iter(processes.map(|it| standings.of(it)).filter(|it| it.site.is_some()));
    let hang = Hang::among(standings.iter().collect())?;
    let who = |group: &[usize]| format!("pid {}", short_list(hang.pids(group)));
    Some(hang.doubt().map_or_else(|| hang.finding(who), |doubt| hang.long_wait(doubt, who)))
}

/// Also returns the indices of the odd ranks.
pub fn find_among(run: &Run) -> Option<(Finding, Vec<usize>)> {
    let (known, unknown) = by_whether_seen(run);
    let standings = Vec::from_iter(known.iter().map(|&index| &run.ranks[index].standing));
    let row = |index: usize| &run.ranks[known[index]];
    // The ranks of a server wait in a collective for the one that listens.
    if standings.iter().any(|it| it.awaits_request) {
        return None;
    }
    let hang = Hang::among(standings)?;
    if !hang.is_in_collective && !hang.standings.iter().all(|it| it.has_been_still()) {
        return None;
    }
    let numbers = |group: &[usize]| Vec::from_iter(group.iter().map(|&it| row(it).rank.number));
    let who = |group: &[usize]| match group {
        &[only] => row(only).name(),
        _ => format!("ranks {}", short_ranges(numbers(group))),
    };
    if let Some(doubt) = hang.doubt() {
        return Some((hang.long_wait(doubt, who), Vec::new()));
    }
    let odd = hang.odd();
    let missing = run.missing();
    let oddest = hang.oddest().map(row);
    let early = (!unknown.is_empty()).then(|| {
        let ranks = short_ranges(unknown.iter().map(|&index| run.ranks[index].rank.number));
        format!("By their hosts' clocks, the files end before that for these ranks: {ranks}.")
    });
    let unseen = (odd.is_empty() && !missing.is_empty())
        .then(|| "The odd one may be among the ranks that are in no file.".into());
    let since = run.ranks.iter().map(|row| {
        json!({"rank": row.rank.number, "seconds_since_launch": row.standing.since_launch.map(seconds)})
    });
    let finding = hang
        .finding(who)
        .saying(unseen)
        .saying(early)
        .with("ranks", numbers(&hang.groups[0]))
        .with("odd_ranks", numbers(&odd))
        .with("groups", Vec::from_iter(hang.groups.iter().map(|group| numbers(group))))
        .with("last_launches", Vec::from_iter(since));
    let rank = oddest.map(|row| row.rank.number);
    let host = oddest.and_then(|row| row.known_host());
    Some((Finding { rank, host, ..finding }, odd.into_iter().map(|index| known[index]).collect()))
}

/// The indices of the ranks whose files reach a hang, and of the others. Only a file in which
/// nothing is still is judged by its clock.
fn by_whether_seen(run: &Run) -> (Vec<usize>, Vec<usize>) {
    let stuck = run.ranks.iter().filter(|row| row.standing.is_stuck);
    let start =
        stuck.map(|row| row.life.end.saturating_sub(row.standing.length)).min().unwrap_or(0);
    let still = run.ranks.iter().filter(|row| row.standing.has_been_still());
    let files = FxHashSet::from_iter(still.map(|row| row.file));
    let is_seen = |row: &RankRow| files.contains(&row.file) || row.life.end >= start;
    (0..run.ranks.len()).partition(|&index| is_seen(&run.ranks[index]))
}

impl<'a> Hang<'a> {
    fn among(standings: Vec<&'a FinalWait>) -> Option<Self> {
        let stuck = || standings.iter().filter(|it| it.is_stuck);
        let in_collective = stuck().filter(|it| it.is_in_collective()).map(|it| it.length).max();
        let on_host = || stuck().filter(|it| it.can_last()).max_by_key(|it| it.length);
        let length =
            in_collective.or_else(|| on_host().filter(|it| it.is_all_quiet).map(|it| it.length))?;
        let is_in_collective = in_collective.is_some();

        let mut groups = IndexMap::<_, Group>::new();
        for (index, it) in standings.iter().enumerate() {
            let line = it
                .site
                .as_ref()
                .map(|site| (site.activity, site.stack.to_python_line(), it.has_been_still()));
            groups.entry(line).or_default().push(index);
        }
        let waits = |group: &Group| {
            let first = standings[group[0]];
            first.has_been_still()
                && if is_in_collective { first.is_in_collective() } else { first.can_last() }
        };
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| {
            Reverse((waits(group), !standings[group[0]].has_been_still(), group.len()))
        });
        // Those that wait in a collective are waiting for whoever is not there.
        let first_odd = match groups.iter().position(|group| !waits(group)) {
            _ if !is_in_collective => None,
            None => groups.iter().position(|it| {
                it.len() < groups[0].len() && it.len() == groups[groups.len() - 1].len()
            }),
            absent => absent,
        };
        let first_odd = first_odd.unwrap_or(groups.len());
        Some(Self { standings, length, is_in_collective, groups, first_odd })
    }

    fn odd(&self) -> Vec<usize> {
        let mut odd = self.groups[self.first_odd..].concat();
        odd.sort_unstable();
        odd
    }

    fn oddest(&self) -> Option<usize> {
        Some(self.groups[self.first_odd..].last()?[0])
    }

    fn pids(&self, group: &[usize]) -> Vec<u32> {
        group.iter().map(|&index| self.standings[index].pid).collect()
    }

    /// What else would look the same, and how to tell.
    fn doubt(&self) -> Option<(&'static str, &'static str)> {
        let mut stuck = self.standings.iter().filter(|standing| standing.is_stuck);
        if !self.is_in_collective {
            return stuck
                .any(|standing| standing.may_await_request)
                .then_some(("a server with no requests", FOR_A_SERVER));
        }
        let mut waiting = stuck.filter(|standing| standing.is_in_collective());
        (waiting.all(|standing| standing.may_await_long_queue)
            && !self.standings.iter().any(|standing| standing.may_hold_up_others()))
        .then_some(("a long queue of GPU work", FOR_A_QUEUE))
    }

    fn long_wait(
        &self,
        (alike, advice): (&str, &str),
        who: impl Fn(&[usize]) -> String,
    ) -> Finding {
        let length = time(self.length);
        let title = format!("The job has been in one wait for {length}: a hang, or {alike}");
        let groups = self.groups.iter().take(LISTED);
        Finding::new(LONG_WAIT, title, advice)
            .costing(self.length, false)
            .at(self.standings[self.groups[0][0]].spot.clone())
            .showing(groups.map(|group| self.describe(group, &who(group))))
            .with("pids", self.pids(&self.groups[0]))
    }

    fn finding(&self, who: impl Fn(&[usize]) -> String) -> Finding {
        let odd = self.odd();
        let first = self.standings[self.groups[0][0]];
        let advice = match first.activity() {
            _ if !self.is_in_collective => FOR_THE_HOST,
            Some(Activity::WaitingForGpu) => FOR_THE_GPU,
            _ => FOR_RANKS,
        };
        let telling =
            self.oddest().map(|index| self.standings[index]).filter(|odd| odd.site.is_some());
        let odd_ones = match odd.len() {
            0 => None,
            1 => Some(format!("The odd one out is {}.", who(&odd))),
            _ => Some(format!("The odd ones out are {}.", who(&odd))),
        };
        let (waiting, others) = self.groups.split_at(self.first_odd);
        let shown = waiting.iter().take(LISTED).chain(others.iter().rev().take(LISTED));
        let left_out = self.groups.len() - shown.clone().count();
        let load =
            first.gpu.filter(|it| it.0 > 50 && first.activity() == Some(Activity::WaitingForGpu));
        let load = load.map(|(load, milliwatts)| {
            let power = milliwatts.map(|it| format!(" at {} W", it / 1000)).unwrap_or_default();
            format!("NVML reads {load}% busy{power}, as it does while a collective waits.")
        });
        let since_launch = self.standings.iter().filter_map(|it| it.since_launch).min();
        let finding = Finding::new(
            "hang",
            format!("The job has been stuck for {}", time(self.length)),
            advice,
        )
        .costing(self.length, false)
        .at(telling.unwrap_or(first).spot.clone())
        .saying(odd_ones)
        .showing(shown.map(|group| self.describe(group, &who(group))))
        .saying((left_out > 0).then(|| format!("The rest are in {left_out} other places.")))
        .saying(load)
        .with("pids", self.pids(&self.groups[0]))
        .with("odd_pids", self.pids(&odd))
        .with("seconds_since_launch", since_launch.map(seconds));
        Finding { is_fatal: true, ..finding }
    }

    fn describe(&self, group: &[usize], who: &str) -> Evidence {
        let members = || group.iter().map(|&index| self.standings[index]);
        let length = time(members().map(|it| it.length).min().unwrap_or(0));
        let since = || members().filter_map(|it| it.since_launch);
        let first = self.standings[group[0]];
        let launch = match (since().min(), since().max()) {
            (Some(least), Some(most)) if most - least < most / 50 => {
                format!("last launch {} ago, ", time(least))
            }
            (Some(least), Some(most)) => {
                format!("last launch {} to {} ago, ", time(least), time(most))
            }
            _ if first.could_launch => "no launch in the recording, ".into(),
            _ => String::new(),
        };
        let Some(site) = &first.site else {
            return Evidence::at(
                format!("{who}: {launch}ended {length} before the recording did."),
                None,
            );
        };
        let doing = match site.activity {
            Activity::WaitingForGpu => "waiting for the GPU",
            Activity::WaitingForRanks => "waiting in a collective",
            Activity::WaitingForLock => "waiting for a lock",
            Activity::WaitingForStream | Activity::WaitingForRequest => {
                "waiting on a pipe or socket"
            }
            Activity::WaitingForDisk => "waiting for a disk",
            Activity::WaitingForChild => "waiting for a child",
            Activity::Sleeping => "asleep",
            Activity::Blocked => "blocked",
            _ => "running",
        };
        let length = if first.has_been_still() { format!(" for {length}") } else { String::new() };
        let spot = first.spot.clone();
        let text =
            format!("{who}: {launch}{doing}{length}{}", if spot.is_some() { ", at" } else { "." });
        Evidence { text, spot, stack: site.stack.clone() }
    }
}
