//! Finds the ranks that ran together, and puts them on one time axis.
//!
//! A run is one job, one Slurm step if the ranks are its tasks, or one attempt if torchrun has
//! restarted them. With no job id, ranks whose lives overlap are one run.

use std::{cmp::Reverse, collections::BTreeMap, ops::RangeInclusive};

use rustc_hash::FxHashSet;

use super::row::RankRow;
use crate::{analysis::Period, recording::SECOND};

/// The columns of the heat map.
const SLICES: u64 = 120;
/// Hosts' clocks seldom differ by more.
const USUAL_SKEW: u64 = 60 * SECOND;

/// The ranks of one attempt at one job.
pub struct Run {
    /// In order. There is at least one.
    pub ranks: Vec<RankRow>,
    /// The length of each slice of the heat map.
    pub slice: u64,
    /// Whether by their hosts' clocks they never all ran at once. They are then lined up at their starts.
    pub clocks_disagree: bool,
    /// Ranks that two files hold at the same time.
    pub recorded_twice: Vec<u32>,
    pub finding: Option<RunFinding>,
}

/// How the table of ranks refers to a run's finding.
#[derive(Clone, Copy)]
pub struct RunFinding {
    /// The name of its kind.
    pub kind: &'static str,
    /// For each rank that it blames.
    pub label: &'static str,
}

impl Run {
    /// By job, and the oldest first.
    pub fn group(rows: Vec<RankRow>) -> Vec<Self> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|row| jobs.entry(row.rank.run()).or_default().push(row));
        let groups = jobs.into_iter().flat_map(|((id, ..), rows)| match id.is_empty() {
            true => split_by_time(rows),
            false => vec![rows],
        });
        groups.flat_map(Self::split_by_restart).collect()
    }

    /// Where ranks were restarted, the last process of each is one run, and the ones before are another.
    fn split_by_restart(mut rows: Vec<RankRow>) -> Vec<Self> {
        rows.sort_by_key(|row| (row.rank.number, Reverse(row.life.end)));
        let mut runs = BTreeMap::<_, (Vec<RankRow>, Vec<u32>)>::new();
        let mut later = None;
        let mut age = 0;
        for row in rows {
            let number = row.rank.number;
            let process = (row.host.clone(), row.pid);
            match later.replace((number, process.clone(), row.life)) {
                Some((same, later_process, life))
                    if same == number && later_process == process && life.start < row.life.end =>
                {
                    runs.entry(Reverse(age)).or_default().1.push(number);
                    continue;
                }
                Some((same, ..)) if same == number => age += 1,
                _ => age = 0,
            }
            runs.entry(Reverse(age)).or_default().0.push(row);
        }
        runs.into_values().map(|(ranks, recorded_twice)| Self::new(ranks, recorded_twice)).collect()
    }

    /// The scheduler's or the launcher's id for the job.
    pub fn job(&self) -> Option<&str> {
        Some(self.ranks[0].rank.job.as_str()).filter(|job| !job.is_empty())
    }

    /// The job's ranks that are in no file.
    pub fn missing(&self) -> Vec<RangeInclusive<u32>> {
        let ends =
            self.ranks.iter().map(|row| row.rank.number).chain([self.ranks[0].rank.world_size]);
        let mut next = 0;
        let gap = |end: u32| {
            let start = std::mem::replace(&mut next, end.saturating_add(1));
            (start < end).then(|| start..=end - 1)
        };
        ends.filter_map(gap).collect()
    }

    fn new(mut ranks: Vec<RankRow>, recorded_twice: Vec<u32>) -> Self {
        let lives = || ranks.iter().map(|row| row.life);
        let clocks_disagree =
            lives().map(|life| life.start).max() > lives().map(|life| life.end).min();
        let first = lives().map(|life| life.start).min().unwrap_or(0);
        let origin = |row: &RankRow| if clocks_disagree { row.life.start } else { first };
        let length =
            ranks.iter().map(|row| row.life.end.saturating_sub(origin(row))).max().unwrap_or(0);
        let slice = length.div_ceil(SLICES).max(1);
        for row in &mut ranks {
            let starts = (0..SLICES).map(|index| origin(row).saturating_add(index * slice));
            let periods = starts.map(|start| Period { start, end: start.saturating_add(slice) });
            row.waiting_percents =
                periods.map(|period| row.wait_shares.percent_in(period.clip(row.life))).collect();
            row.wait_shares = Default::default();
        }
        Self { ranks, slice, clocks_disagree, recorded_twice, finding: None }
    }
}

/// Ranks whose lives overlap.
struct Group {
    span: Period,
    rows: Vec<RankRow>,
}

impl Group {
    /// Whether `earlier` may be the rest of this run, on hosts whose clocks are behind. It must have
    /// other numbers, and have run shortly before, or on other hosts for as long, to 10% or 1 s.
    fn may_include(&self, earlier: &Self) -> bool {
        let numbers = FxHashSet::from_iter(earlier.rows.iter().map(|row| row.rank.number));
        let [own, other] = [self, earlier].map(|group| group.span.length());
        let is_as_long = own.abs_diff(other) <= (own.max(other) / 10).max(SECOND);
        let hosts = FxHashSet::from_iter(earlier.rows.iter().map(|row| &row.host));
        let shares_clock = self.rows.iter().any(|row| hosts.contains(&row.host));
        let gap = self.span.start.saturating_sub(earlier.span.end);
        (is_as_long && !shares_clock || gap < USUAL_SKEW)
            && !self.rows.iter().any(|row| numbers.contains(&row.rank.number))
    }
}

/// For ranks with no job id to tell their runs apart. The oldest come first.
fn split_by_time(mut rows: Vec<RankRow>) -> Vec<Vec<RankRow>> {
    rows.sort_by_key(|row| row.life);
    let mut groups = Vec::<Group>::new();
    for row in rows {
        match groups.last_mut().filter(|group| row.life.start <= group.span.end) {
            Some(group) => {
                group.span = group.span.join(row.life);
                group.rows.push(row);
            }
            None => groups.push(Group { span: row.life, rows: vec![row] }),
        }
    }
    let mut runs = Vec::<Group>::new();
    for group in groups.into_iter().rev() {
        match runs.iter_mut().find(|run| run.may_include(&group)) {
            Some(run) => run.rows.extend(group.rows),
            None => runs.push(group),
        }
    }
    runs.into_iter().rev().map(|run| run.rows).collect()
}
