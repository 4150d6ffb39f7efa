//! Finds the ranks that ran together, and puts them on one axis of time.

use std::{cmp::Reverse, collections::BTreeMap, ops::RangeInclusive};

use rustc_hash::FxHashSet;

use super::RankRow;
use crate::{analysis::Period, recording::SECOND};

/// Of the heat map.
const SLICES: u64 = 120;
/// Hosts' clocks seldom differ by more.
const USUAL_SKEW: u64 = 60 * SECOND;

/// The ranks of one attempt at one job.
pub struct Run {
    /// In order. There is at least one.
    pub ranks: Vec<RankRow>,
    /// The length of each slice of the heat map.
    pub slice: u64,
    /// Whether no moment is in all their lives, so that they are lined up at their starts instead.
    pub clocks_disagree: bool,
    /// Ranks that two files hold at the same time.
    pub doubled: Vec<u32>,
    /// The kind of its finding.
    pub finding: Option<&'static str>,
}

impl Run {
    /// By job, and the oldest first.
    pub fn sort_out(rows: Vec<RankRow>) -> Vec<Self> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|row| jobs.entry(row.rank.run()).or_default().push(row));
        let groups = jobs.into_iter().flat_map(|((id, ..), rows)| match id.is_empty() {
            true => split_by_time(rows),
            false => vec![rows],
        });
        groups.flat_map(Self::split_by_age).collect()
    }

    /// Where a rank comes twice, the ranks' last lives make one run, the lives before those another.
    fn split_by_age(mut rows: Vec<RankRow>) -> Vec<Self> {
        rows.sort_by_key(|row| (row.rank.number, Reverse(row.life.end)));
        let mut runs = BTreeMap::<_, (Vec<RankRow>, Vec<u32>)>::new();
        let mut later = None;
        let mut age = 0;
        for row in rows {
            let who = row.rank.number;
            let process = (row.host.clone(), row.pid);
            match later.replace((who, process.clone(), row.life)) {
                Some((same, twin, life))
                    if same == who && twin == process && life.start < row.life.end =>
                {
                    runs.entry(Reverse(age)).or_default().1.push(who);
                    continue;
                }
                Some((same, ..)) if same == who => age += 1,
                _ => age = 0,
            }
            runs.entry(Reverse(age)).or_default().0.push(row);
        }
        runs.into_values().map(|(ranks, doubled)| Self::new(ranks, doubled)).collect()
    }

    /// The ranks that the job has, and no file does.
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

    fn new(mut ranks: Vec<RankRow>, doubled: Vec<u32>) -> Self {
        let lives = || ranks.iter().map(|row| row.life);
        let clocks_disagree = lives().map(|it| it.start).max() > lives().map(|it| it.end).min();
        let first = lives().map(|it| it.start).min().unwrap_or(0);
        let origin = |row: &RankRow| if clocks_disagree { row.life.start } else { first };
        let length =
            ranks.iter().map(|row| row.life.end.saturating_sub(origin(row))).max().unwrap_or(0);
        let slice = length.div_ceil(SLICES).max(1);
        for row in &mut ranks {
            let starts = (0..SLICES).map(|index| origin(row).saturating_add(index * slice));
            let periods = starts.map(|start| Period { start, end: start.saturating_add(slice) });
            row.heat = periods.map(|period| heat_in(row, period.clip(row.life))).collect();
            row.own_heat = Default::default();
        }
        Self { ranks, slice, clocks_disagree, doubled, finding: None }
    }
}

/// Ranks whose lives overlap.
struct Group {
    span: Period,
    rows: Vec<RankRow>,
}

impl Group {
    /// Whether `earlier` may be the rest of this run, on hosts whose clocks are behind.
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

fn heat_in(row: &RankRow, period: Period) -> Option<u8> {
    let own = &row.own_heat;
    let period = period.since(row.own_heat.start);
    let shares = own.shares.iter().zip(0u64..).skip((period.start / own.width) as usize);
    let parts = shares.map(|(share, index)| {
        let start = index * own.width;
        (share, Period { start, end: start.saturating_add(own.width) }.clip(period).length())
    });
    let waited: f32 =
        parts.take_while(|part| part.1 > 0).map(|(share, length)| share * length as f32).sum();
    (period.length() > 0)
        .then(|| (100.0 * waited / period.length() as f32).round().min(100.0) as u8)
}
