//! The rank that the others wait for.
//!
//! Ranks move in step, so the late one is the one that waits least. Each is timed by its own clock.

use std::cmp::Reverse;

use super::{Finding, Run};
use crate::{
    analysis::report::{
        Evidence, RankRow, Throttle,
        ranks::{Excess, RankTimeBreakdown},
    },
    recording::MILLISECOND,
    text::short_ranges,
    units::{percent, seconds, time},
};

const FOR_INPUT: &str = "Look at what this rank reads: a slower disk or mount, larger or costlier items in \
    its shard, or fewer CPUs for its workers. Balance the shards, or prefetch further ahead.";
const FOR_WORK: &str =
    "Spread this work over the ranks, do it less often, or move it to the background.";
const FOR_THE_HOST: &str = "See whether its host is slower or busier than the others: other jobs, CPU \
    binding, memory on a far NUMA node. If the rank stays late on another host, its share of the work is larger.";
const FOR_THE_GPU: &str = "See `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE` on its host. If the rank \
    stays late on another GPU, its batches are larger.";
const SHORTEST: u64 = 100 * MILLISECOND;
/// In percent of the ranks' time: how late it must be if one line explains that, and if none does.
const AT_ONE_LINE: u64 = 5;
const ALL_OVER: u64 = 15;
/// No more of the late ranks are looked into.
const MOST_SUSPECTS: usize = 64;

/// A rank's figures, as if it had been recorded for as long as the median one.
struct Timed<'a> {
    row: &'a RankRow,
    scale: f64,
    wait: u64,
    own: u64,
    compute: u64,
}

struct Field<'a> {
    ranks: Vec<Timed<'a>>,
    is_measured: bool,
    /// Whether the waits are mostly for the GPU, which may be for its own work.
    is_estimated: bool,
    /// Of the median rank.
    wait: u64,
    own: u64,
    compute: u64,
    busy: Option<f64>,
    /// How far the waits of those that are not late lie apart.
    spread: u64,
}

enum Reason {
    Line(Excess),
    Kernels,
    Host,
}

/// Also returns the indices of all that are late.
pub fn find(run: &Run) -> Option<(Finding, Vec<usize>)> {
    let field = Field::new(run)?;
    let mut suspects = Vec::from_iter((0..field.ranks.len()).filter(|&index| field.is_late(index)));
    suspects.sort_by_key(|&index| field.ranks[index].wait);
    let explained =
        suspects.into_iter().take(MOST_SUSPECTS).filter_map(|it| Some((it, field.reason(it)?)));
    let mut late = Vec::from_iter(explained);
    let indices = Vec::from_iter(late.iter().map(|it| it.0));
    let (finding, indices) = match late.is_empty() {
        true => field.by_throttling()?,
        false => (field.finding(late.swap_remove(0)), indices),
    };
    let row = &run.ranks[indices[0]];
    let mut numbers = Vec::from_iter(indices.iter().map(|&index| run.ranks[index].rank.number));
    numbers.sort_unstable();
    let (throttling, reason) = match (&row.gpu, row.throttle()) {
        (None, _) => (None, None),
        (_, Throttle::By(reason, _)) => {
            (Some(format!("Its GPU was throttled by {reason}.")), Some(reason))
        }
        (_, Throttle::No) => (Some("Its GPU was not throttled.".into()), None),
        (_, Throttle::Unknown) => {
            (Some("Whether its GPU was throttled is not known.".into()), None)
        }
    };
    let finding = finding
        .saying(throttling)
        .saying(
            (numbers.len() > 1)
                .then(|| format!("In all, ranks {} are late.", short_ranges(numbers.clone()))),
        )
        .with("pid", row.pid)
        .with("ranks", numbers)
        .with("gpu_throttled", (row.throttle() != Throttle::Unknown).then_some(reason.is_some()))
        .with("throttle_reason", reason);
    Some((Finding { rank: Some(row.rank.number), host: row.known_host(), ..finding }, indices))
}

impl<'a> Field<'a> {
    fn new(run: &'a Run) -> Option<Self> {
        let rows = Some(&run.ranks).filter(|rows| rows.len() > 1)?;
        // Nodes may have been recorded for unlike times. A few waits close together do not tell for how long.
        let life = median(rows.iter().map(|row| row.life.length()));
        let is_unlike = |row: &RankRow| row.life.length().abs_diff(life) > life / 20;
        let can_scale = rows.iter().any(is_unlike)
            && !rows.iter().all(|row| row.is_whole)
            && rows.iter().all(|row| row.in_step > row.life.length() / 10);
        let in_step = median(rows.iter().map(|row| row.in_step));
        // Without collectives, ranks that wait for their GPUs do not wait for each other.
        let meets_on_gpu = rows.iter().any(|row| row.has_collective_kernels);
        let is_measured = meets_on_gpu && rows.iter().all(|row| row.kernel_times.is_some());
        let timed = |row: &'a RankRow| {
            let scale = if can_scale { in_step as f64 / row.in_step as f64 } else { 1.0 };
            let wait = match row.kernel_times {
                Some((collectives, _)) if is_measured => collectives.max(row.rank_wait),
                _ if meets_on_gpu => row.rank_wait.saturating_add(row.gpu_wait.unwrap_or(0)),
                _ => row.rank_wait,
            };
            let compute = row.kernel_times.filter(|_| is_measured).map_or(0, |it| it.1);
            let [wait, own, compute] =
                [wait, row.own_time, compute].map(|it| (it as f64 * scale) as u64);
            Timed { row, scale, wait, own, compute }
        };
        let ranks = Vec::from_iter(rows.iter().map(timed));
        let mut waits = Vec::from_iter(ranks.iter().map(|it| it.wait));
        waits.sort_unstable();
        let wait = waits[waits.len() / 2];
        let count = waits.len();
        // The late ranks work longest, so here the lower of two medians is the usual one.
        let lower_median = |of: fn(&Timed<'_>) -> u64| median(ranks.iter().map(of).map(Reverse)).0;
        let loads = Option::<Vec<_>>::from_iter(
            rows.iter().map(|row| Some(row.gpu.as_ref()?.busy?.to_bits())),
        );
        Some(Self {
            is_measured,
            is_estimated: meets_on_gpu
                && !is_measured
                && median(rows.iter().map(|it| it.gpu_wait > Some(it.rank_wait))),
            wait,
            own: lower_median(|it| it.own),
            compute: lower_median(|it| it.compute),
            busy: loads.map(|loads| f64::from_bits(median(loads.into_iter()))),
            spread: waits[count * 3 / 4] - wait,
            ranks,
        })
    }

    fn lateness(&self, index: usize) -> u64 {
        self.wait.saturating_sub(self.ranks[index].wait)
    }

    fn time(&self) -> u64 {
        self.wait.saturating_add(self.own.max(self.compute)).max(1)
    }

    fn is_late_by(&self, index: usize, percent: u64) -> bool {
        self.lateness(index) >= SHORTEST.max(self.time() / 100 * percent)
    }

    fn is_late(&self, index: usize) -> bool {
        self.is_late_by(index, AT_ONE_LINE) && self.lateness(index) / 2 > self.spread
    }

    /// Waiting less is not enough, as the slowest to start up does that too. It must do more instead.
    fn reason(&self, index: usize) -> Option<Reason> {
        let it = &self.ranks[index];
        let half = self.lateness(index) / 2;
        if it.compute.saturating_sub(self.compute) >= half {
            return Some(Reason::Kernels);
        } else if self.is_estimated && self.kept_its_gpu_fed(index) {
            return None;
        }
        let excess = self.excess(index, |row| &row.habits);
        let explains =
            |excess: &Excess| (excess.time - excess.usual) as f64 * it.scale >= half as f64;
        let is_much = self.is_late_by(index, ALL_OVER);
        match excess.filter(|it| explains(it) && (is_much || it.time / 3 > it.usual / 2)) {
            Some(excess) => Some(Reason::Line(excess)),
            None => (is_much && it.own.saturating_sub(self.own) >= half).then_some(Reason::Host),
        }
    }

    /// A host that does more, but stays ahead of its GPU, holds no one up. The GPU of a late one idles
    /// while the others' are busy in the collective.
    fn kept_its_gpu_fed(&self, index: usize) -> bool {
        let row = self.ranks[index].row;
        let Some((gpu, usual)) = row.gpu.as_ref().zip(self.busy) else { return false };
        let is_there = |it: &&Timed<'_>| {
            it.row.host == row.host && it.row.gpu.as_ref().is_some_and(|it| it.number == gpu.number)
        };
        let idle = (usual - gpu.busy.unwrap_or(0.0)) * row.life.length() as f64;
        self.ranks.iter().filter(is_there).count() == 1 && idle < self.lateness(index) as f64 / 3.0
    }

    fn excess(&self, index: usize, habits: fn(&RankRow) -> &RankTimeBreakdown) -> Option<Excess> {
        let own = &self.ranks[index];
        let others = self.ranks.iter().enumerate().filter(|it| it.0 != index);
        let others = Vec::from_iter(others.map(|(_, it)| (habits(it.row), it.scale / own.scale)));
        habits(own.row).excess(&others)
    }

    fn finding(&self, (index, reason): (usize, Reason)) -> Finding {
        let it = &self.ranks[index];
        let what = match (self.is_measured, self.is_estimated) {
            (true, _) => "in collectives",
            (_, true) => "for its GPU and other ranks",
            _ => "for other ranks",
        };
        let waits = format!(
            "The median rank waited {} {what}, and {} {}.",
            time(self.wait),
            it.row.name(),
            if it.wait == 0 { "not at all".into() } else { format!("only {}", time(it.wait)) }
        );
        let against = |own, usual| match usual {
            0 => format!("{}, and the others nothing", time(own)),
            _ => format!("{}, against the others' {}", time(own), time(usual)),
        };
        let mut evidence = vec![Evidence::at(waits, None)];
        let (advice, spot) = match reason {
            Reason::Kernels => {
                evidence.push(Evidence::at(
                    format!("Its other kernels took {}.", against(it.compute, self.compute)),
                    None,
                ));
                (FOR_THE_GPU, None)
            }
            Reason::Host => {
                let text = format!(
                    "Its own work took {}, and no one line explains that.",
                    against(it.own, self.own)
                );
                evidence.push(Evidence::at(text, None));
                (FOR_THE_HOST, None)
            }
            Reason::Line(line) => {
                let blocked = (line.blocked > 0).then(|| {
                    format!(" It was blocked for {} of that.", percent(line.blocked, line.time))
                });
                let text = format!(
                    "There it spent {}.{}",
                    against(line.time, line.usual),
                    blocked.unwrap_or_default()
                );
                evidence.push(Evidence::at(text, None));
                let awaits_workers = line.is_loading && line.blocked > line.time / 2;
                let workers =
                    awaits_workers.then(|| self.excess(index, |row| &row.workers)).flatten();
                let workers =
                    workers.filter(|it| it.time - it.usual > (line.time - line.usual) / 2);
                evidence.extend(workers.map(|it| {
                    Evidence::at(
                        format!("Its workers spent {}, at", against(it.time, it.usual)),
                        it.spot,
                    )
                }));
                (if line.is_loading { FOR_INPUT } else { FOR_WORK }, line.spot)
            }
        };
        Finding::new("straggler", title(it.row), advice)
            .costing(self.lateness(index), self.is_estimated)
            .at(spot)
            .showing(evidence)
            .with("wait_seconds", seconds(it.wait))
            .with("median_wait_seconds", seconds(self.wait))
    }

    /// Unless kernels are measured, a slow GPU makes its rank wait just as long as the others do.
    fn by_throttling(&self) -> Option<(Finding, Vec<usize>)> {
        let lost = |index: usize| match self.ranks[index].row.throttle() {
            Throttle::By(_, lost) => lost,
            _ => None,
        };
        let mut slow = Vec::from_iter((0..self.ranks.len()).filter_map(|it| Some((it, lost(it)?))));
        slow.sort_by(|a, b| b.1.total_cmp(&a.1));
        let free = self.ranks.iter().filter(|it| it.row.throttle() == Throttle::No).count();
        let is_gpu_bound = self.is_estimated && self.wait > self.own;
        let &(index, lost) = slow.first().filter(|_| is_gpu_bound && free >= slow.len())?;
        let it = &self.ranks[index];
        let finding = Finding::new("straggler", title(it.row), FOR_THE_GPU)
            .costing((it.wait as f64 * lost) as u64, true)
            .saying([format!(
                "The ranks mostly wait for their GPUs, and that of {} ran {:.0}% under its top clock. \
                 `--kernel-times` would measure how long the others wait for it.",
                it.row.name(),
                lost * 100.0
            )])
            .with("wait_seconds", seconds(it.wait))
            .with("median_wait_seconds", seconds(self.wait));
        Some((finding, slow.into_iter().map(|it| it.0).collect()))
    }
}

fn title(row: &RankRow) -> String {
    format!("Rank {} holds the others back", row.rank.number)
}

/// The upper of two. There must be a value.
fn median<T: Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.swap_remove(values.len() / 2)
}
