//! Groups the processes of a stuck job by where they wait. `hang` and `long_wait` are both drawn
//! from this. The thresholds for being stuck are in `final_wait`.
//!
//! Once one process is stuck in a collective or in a wait for its GPU, the odd ones out are those
//! that do not wait so: blocked elsewhere, running, or ended. If all wait, they are the smallest
//! group. A wait for anything else counts only while the whole job is quiet.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::rule::Evidence;
use crate::{
    analysis::report::{
        final_wait::FinalWait,
        ranks::{RankRow, Run},
    },
    recording::Activity,
    text::{short_list, short_ranges},
    units::time,
};

/// The groups that the evidence lists, of those that wait and of the odd ones.
pub const MAX_GROUPS: usize = 4;

/// A process, which may be a rank.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Among the processes, or in the run.
    pub index: usize,
    pub wait: &'a FinalWait,
    pub rank: Option<&'a RankRow>,
}

/// Processes in one state at one Python stack. Never empty.
pub type Group<'a> = Vec<Member<'a>>;

pub struct StuckJob<'a> {
    pub members: Vec<Member<'a>>,
    /// Of the longest wait.
    pub length: u64,
    pub is_in_collective: bool,
    /// The largest group that waits comes first. Those from `first_odd` on are what it waits for.
    pub groups: Vec<Group<'a>>,
    pub first_odd: usize,
    /// Ranks whose recordings ended before the wait began.
    pub unrecorded: Vec<&'a RankRow>,
}

/// Something harmless that looks the same as a hang.
#[derive(Clone, Copy)]
pub enum HarmlessCause {
    IdleServer,
    LongQueue,
}

impl<'a> StuckJob<'a> {
    pub fn among_processes(waits: &'a [FinalWait]) -> Option<Self> {
        let member = |(index, wait)| Member { index, wait, rank: None };
        Self::new(waits.iter().enumerate().map(member).collect())
    }

    pub fn among_ranks(run: &'a Run) -> Option<Self> {
        let (recorded, unrecorded) = split_by_coverage(run);
        let member = |index: usize| {
            let row = &run.ranks[index];
            Member { index, wait: &row.final_wait, rank: Some(row) }
        };
        let members = Vec::from_iter(recorded.into_iter().map(member));
        // The ranks of an idle server wait in a collective for the one that listens.
        if members.iter().any(|member| member.wait.awaits_request) {
            return None;
        }
        let job = Self::new(members)?;
        let unrecorded = unrecorded.into_iter().map(|index| &run.ranks[index]).collect();
        (job.is_in_collective || job.members.iter().all(|member| member.wait.is_long()))
            .then_some(Self { unrecorded, ..job })
    }

    fn new(members: Vec<Member<'a>>) -> Option<Self> {
        let stuck = || members.iter().map(|member| member.wait).filter(|wait| wait.is_stuck);
        let in_collective =
            stuck().filter(|wait| wait.is_in_collective()).map(|wait| wait.length).max();
        let length = in_collective.or_else(|| {
            let longest = stuck().filter(|wait| wait.can_last()).max_by_key(|wait| wait.length)?;
            longest.is_job_quiet.then_some(longest.length)
        })?;
        let is_in_collective = in_collective.is_some();

        let mut groups = IndexMap::<_, Group<'a>>::new();
        for &member in &members {
            let site = member.wait.site.as_ref();
            let place =
                site.map(|site| (site.activity, site.stack.to_plain_line(), member.wait.is_long()));
            groups.entry(place).or_default().push(member);
        }
        let is_waiting = |group: &Group<'a>| {
            let wait = group[0].wait;
            wait.is_long()
                && if is_in_collective { wait.is_in_collective() } else { wait.can_last() }
        };
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| {
            Reverse((is_waiting(group), !group[0].wait.is_long(), group.len()))
        });
        // Those in a collective wait for whoever is not there.
        let first_odd = match groups.iter().position(|group| !is_waiting(group)) {
            _ if !is_in_collective => None,
            None => groups.iter().position(|group| {
                group.len() < groups[0].len() && group.len() == groups[groups.len() - 1].len()
            }),
            absent => absent,
        };
        let first_odd = first_odd.unwrap_or(groups.len());
        Some(Self { members, length, is_in_collective, groups, first_odd, unrecorded: Vec::new() })
    }

    /// The members of all odd groups, in order.
    pub fn odd_ones(&self) -> Group<'a> {
        let mut odd = self.groups[self.first_odd..].concat();
        odd.sort_unstable_by_key(|member| member.index);
        odd
    }

    /// One of the smallest odd group.
    pub fn oddest(&self) -> Option<Member<'a>> {
        Some(self.groups[self.first_odd..].last()?[0])
    }

    /// `None` if only a hang looks like this.
    pub fn look_alike(&self) -> Option<HarmlessCause> {
        let waits = || self.members.iter().map(|member| member.wait);
        let mut stuck = waits().filter(|wait| wait.is_stuck);
        if !self.is_in_collective {
            return stuck.any(|wait| wait.may_await_request).then_some(HarmlessCause::IdleServer);
        }
        let may_be_queue =
            stuck.filter(|wait| wait.is_in_collective()).all(|wait| wait.may_await_long_queue);
        (may_be_queue && !waits().any(FinalWait::may_hold_up_others))
            .then_some(HarmlessCause::LongQueue)
    }
}

/// The indices of the ranks whose recordings reach the hang, and of the others. Only a file with no
/// long wait is judged by its host's clock.
fn split_by_coverage(run: &Run) -> (Vec<usize>, Vec<usize>) {
    let stuck = run.ranks.iter().filter(|row| row.final_wait.is_stuck);
    let start =
        stuck.map(|row| row.life.end.saturating_sub(row.final_wait.length)).min().unwrap_or(0);
    let waiting = run.ranks.iter().filter(|row| row.final_wait.is_long());
    let files = FxHashSet::from_iter(waiting.map(|row| row.file));
    let is_covered = |row: &RankRow| files.contains(&row.file) || row.life.end >= start;
    (0..run.ranks.len()).partition(|&index| is_covered(&run.ranks[index]))
}

pub fn pids(group: &[Member<'_>]) -> Vec<u32> {
    group.iter().map(|member| member.wait.pid).collect()
}

pub fn rank_numbers(group: &[Member<'_>]) -> Vec<u32> {
    group.iter().filter_map(|member| Some(member.rank?.rank.number)).collect()
}

/// Such as `pid 41, 42` or `ranks 0-2`.
pub fn name(group: &[Member<'_>]) -> String {
    match group {
        [Member { rank: Some(row), .. }] => row.name(),
        [Member { rank: Some(_), .. }, ..] => {
            format!("ranks {}", short_ranges(rank_numbers(group)))
        }
        _ => format!("pid {}", short_list(pids(group))),
    }
}

/// Where a group is, and since when.
pub fn describe(group: &Group<'_>) -> Evidence {
    let who = name(group);
    let launch = last_launch(group);
    let length = time(group.iter().map(|member| member.wait.length).min().unwrap_or(0));
    let first = group[0].wait;
    let Some(site) = &first.site else {
        return format!("{who}: {launch}ended {length} before the recording did.").into();
    };
    let state = match site.activity {
        Activity::WaitingForGpu => "waiting for the GPU",
        Activity::WaitingForRanks => "waiting in a collective",
        Activity::WaitingForLock => "waiting for a lock",
        Activity::WaitingForStream | Activity::WaitingForRequest => "waiting on a pipe or socket",
        Activity::WaitingForDisk => "waiting for a disk",
        Activity::WaitingForChild => "waiting for a child process",
        Activity::Sleeping => "asleep",
        Activity::Blocked => "blocked",
        _ => "running",
    };
    let length = if first.is_long() { format!(" for {length}") } else { String::new() };
    let ending = if first.hotspot.is_some() { ", at" } else { "." };
    Evidence {
        text: format!("{who}: {launch}{state}{length}{ending}"),
        hotspot: first.hotspot.clone(),
        stack: site.stack.clone(),
    }
}

fn last_launch(group: &[Member<'_>]) -> String {
    let since = || group.iter().filter_map(|member| member.wait.since_launch);
    match since().min().zip(since().max()) {
        Some((least, most)) if most - least < most / 50 => {
            format!("last launch {} ago, ", time(least))
        }
        Some((least, most)) => format!("last launch {} to {} ago, ", time(least), time(most)),
        None if group[0].wait.could_launch => "no launch in the recording, ".into(),
        None => String::new(),
    }
}
