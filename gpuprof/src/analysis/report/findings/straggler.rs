//! The rank that the others wait for.
//!
//! Ranks move in step, so the late one is the one that waits least. Each is timed by its own host's
//! clock, and compared with the median rank.
//!
//! | The ranks meet | What counts as waiting |
//! |---|---|
//! | On the host | Time in collectives there |
//! | On GPUs, with measured kernels | The time of collective kernels |
//! | On GPUs, without | Also all waits for the GPU, so the finding is an estimate |
//!
//! It finds no rank if over half are equally late, or if a different one is late in each step.
//! Without measured kernels it does not see collectives inside a CUDA graph. Ranks with unlike work,
//! such as a pipeline's stages, are compared all the same.

use std::cmp::Reverse;

use serde_derive::Serialize;

use super::rule::{Evidence, Finding, Rule};
use crate::{
    analysis::report::{
        hotspot::Hotspot,
        ranks::{ExcessTime, RankRow, RankTimeBreakdown, Run, Throttle},
    },
    recording::MILLISECOND,
    text::short_ranges,
    units::{percent, seconds, time},
};

/// How much less than the median rank it must have waited.
const MIN_LATENESS: u64 = 100 * MILLISECOND;
/// The same in percent of the ranks' time: if its kernels explain half of it, or one line that took
/// it half as long again as the others,
const MIN_PERCENT: u64 = 5;
/// and if only its longer time on the host does.
const MIN_PERCENT_UNEXPLAINED: u64 = 15;
/// The same as a multiple of the spread of the other ranks' waits.
const MIN_SPREADS: u64 = 2;
/// Looking into a late rank compares it with all others, so no more than these are.
const MAX_SUSPECTS: usize = 64;

const ADVICE_FOR_INPUT: &str = "Look at what this rank reads: a slower disk or mount, larger or \
    costlier items in its shard, or fewer CPUs for its workers. Balance the shards, or prefetch \
    further ahead.";
const ADVICE_FOR_WORK: &str =
    "Spread this work over the ranks, do it less often, or move it to the background.";
const ADVICE_FOR_THE_HOST: &str = "See whether its host is slower or busier than the others: other \
    jobs, CPU binding, memory on a far NUMA node. If the rank is still late on another host, it has \
    more work than the others.";
const ADVICE_FOR_THE_GPU: &str = "See `nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE` on its host. \
    If the rank is still late on another GPU, its batches are larger than the others'.";

/// Its line is where the latest rank spent most beyond what the others did.
#[derive(Serialize)]
pub struct Straggler {
    /// Of the latest rank.
    pub pid: u32,
    /// The scheduler's or the launcher's id.
    pub job: Option<String>,
    /// All that are late.
    pub ranks: Vec<u32>,
    /// How long the latest rank waited.
    pub wait_seconds: f64,
    /// How long the median rank did.
    pub median_wait_seconds: f64,
    /// Whether the latest rank's GPU was throttled, if that is known.
    pub gpu_throttled: Option<bool>,
    /// NVML's reason, in words.
    pub throttle_reason: Option<&'static str>,
}

impl Rule for Straggler {
    const KIND: &'static str = "straggler";

    fn compare_ranks(run: &Run) -> Option<(Finding<Self>, Vec<usize>)> {
        let comparison = Comparison::new(run)?;
        let (late, cause) = comparison.late_ranks().or_else(|| comparison.throttled_ranks())?;
        let latest = &comparison.ranks[late[0]];
        let row = latest.row;
        let mut ranks = Vec::from_iter(late.iter().map(|&index| run.ranks[index].rank.number));
        ranks.sort_unstable();
        let all_late = (ranks.len() > 1)
            .then(|| format!("In all, ranks {} are late.", short_ranges(ranks.iter().copied())));
        let throttle = row.throttle();
        let throttling = row.gpu.as_ref().map(|_| match throttle {
            Throttle::By(reason, _) => format!("Its GPU was throttled by {reason}."),
            Throttle::No => "Its GPU was not throttled.".into(),
            Throttle::Unknown => "It is not known whether its GPU was throttled.".into(),
        });
        let figures = Self {
            pid: row.pid,
            job: run.job().map(String::from),
            ranks,
            wait_seconds: seconds(latest.wait),
            median_wait_seconds: seconds(comparison.wait),
            gpu_throttled: throttle.is_throttled(),
            throttle_reason: throttle.reason(),
        };
        let title = format!("Rank {} holds the others back", row.rank.number);
        let finding = Finding::new(figures, title, cause.advice)
            .with_stake(cause.stake)
            .estimated_if(comparison.is_estimated)
            .at(cause.hotspot)
            .with_evidence(cause.evidence)
            .with_evidence(throttling)
            .with_evidence(all_late);
        Some((Finding { rank: Some(row.rank.number), host: row.known_host(), ..finding }, late))
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn merges_with(&self, other: &Self) -> bool {
        self.ranks == other.ranks
    }
}

/// A rank's times, as if it had been recorded for as long as the median one.
struct ScaledRank<'a> {
    row: &'a RankRow,
    scale: f64,
    wait: u64,
    own: u64,
    /// The measured time of its kernels other than collectives.
    compute: u64,
    /// How long its GPU was busy, with anyone's work.
    busy: Option<u64>,
}

struct Comparison<'a> {
    ranks: Vec<ScaledRank<'a>>,
    is_measured: bool,
    /// Whether the waits are mostly for the GPU, which may be for the rank's own work.
    is_estimated: bool,
    /// Of the median rank.
    wait: u64,
    own: u64,
    compute: u64,
    busy: Option<u64>,
    /// How far apart the waits of the ranks that are not late lie.
    spread: u64,
}

/// What a late rank spends its extra time on.
enum Reason {
    Line(ExcessTime),
    Kernels,
    Host,
}

/// Why the latest rank is late, and what that costs.
struct Explanation {
    stake: u64,
    hotspot: Option<Hotspot>,
    evidence: Vec<Evidence>,
    advice: &'static str,
}

impl<'a> Comparison<'a> {
    fn new(run: &'a Run) -> Option<Self> {
        let rows = Some(&run.ranks).filter(|rows| rows.len() > 1)?;
        // Nodes may have been recorded for different times. The time from a rank's first wait to its
        // last gives the scale, unless its waits are few and close together.
        let life = median(rows.iter().map(|row| row.life.length()));
        let is_unlike = |row: &RankRow| row.life.length().abs_diff(life) > life / 20;
        let are_whole = rows.iter().all(|row| row.is_whole);
        let can_scale = rows.iter().any(is_unlike)
            && !are_whole
            && rows.iter().all(|row| row.in_step > row.life.length() / 10);
        let in_step = median(rows.iter().map(|row| row.in_step));
        // Without collectives, ranks that wait for their GPUs do not wait for each other.
        let meets_on_gpu = rows.iter().any(|row| row.has_collective_kernels);
        let is_measured = meets_on_gpu && rows.iter().all(|row| row.kernel_times.is_some());
        let scaled = |row: &'a RankRow| {
            let scale = if can_scale { in_step as f64 / row.in_step as f64 } else { 1.0 };
            let kernels = row.kernel_times.filter(|_| is_measured);
            let wait = match kernels {
                Some(kernels) => kernels.collectives.max(row.rank_wait),
                None if meets_on_gpu => row.rank_wait.saturating_add(row.gpu_wait.unwrap_or(0)),
                None => row.rank_wait,
            };
            let compute = kernels.map_or(0, |kernels| kernels.others);
            let [wait, own, compute] =
                [wait, row.own_time, compute].map(|time| (time as f64 * scale) as u64);
            // A GPU that is always busy shows even a small difference in the times recorded.
            let busy_scale = match are_whole || can_scale {
                true => scale,
                false => life as f64 / row.life.length().max(1) as f64,
            };
            let busy = row.gpu.as_ref().and_then(|gpu| gpu.busy_time);
            let busy = busy.map(|time| (time as f64 * busy_scale) as u64);
            ScaledRank { row, scale, wait, own, compute, busy }
        };
        let ranks = Vec::from_iter(rows.iter().map(scaled));
        let mut waits = Vec::from_iter(ranks.iter().map(|rank| rank.wait));
        waits.sort_unstable();
        let wait = waits[waits.len() / 2];
        // The late ranks work longest, so here the lower of two medians is the usual one.
        let lower_median =
            |of: fn(&ScaledRank<'_>) -> u64| median(ranks.iter().map(of).map(Reverse)).0;
        let busy_times = Option::<Vec<_>>::from_iter(ranks.iter().map(|rank| rank.busy));
        Some(Self {
            is_measured,
            is_estimated: meets_on_gpu
                && !is_measured
                && median(rows.iter().map(|row| row.gpu_wait > Some(row.rank_wait))),
            wait,
            own: lower_median(|rank| rank.own),
            compute: lower_median(|rank| rank.compute),
            busy: busy_times.map(|times| median(times.into_iter())),
            spread: waits[waits.len() * 3 / 4] - wait,
            ranks,
        })
    }

    /// The indices of those that wait less and do more, the latest first.
    fn late_ranks(&self) -> Option<(Vec<usize>, Explanation)> {
        let mut suspects =
            Vec::from_iter((0..self.ranks.len()).filter(|&index| self.is_late(index)));
        suspects.sort_by_key(|&index| self.ranks[index].wait);
        let suspects = suspects.into_iter().take(MAX_SUSPECTS);
        let (late, reasons): (Vec<_>, Vec<_>) =
            suspects.filter_map(|index| Some((index, self.reason(index)?))).unzip();
        let explanation = self.explain(*late.first()?, reasons.into_iter().next()?);
        Some((late, explanation))
    }

    /// Unless kernels are measured, a slow GPU makes its rank wait just as long as the others do. So
    /// if all mostly wait for their GPUs, throttling alone names ranks, if as many are not throttled.
    fn throttled_ranks(&self) -> Option<(Vec<usize>, Explanation)> {
        let throttles = || self.ranks.iter().map(|rank| rank.row.throttle());
        let slow = throttles().enumerate().filter_map(|(index, throttle)| match throttle {
            Throttle::By(_, lost) => Some((index, lost?)),
            _ => None,
        });
        let mut slow = Vec::from_iter(slow);
        slow.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let unthrottled = throttles().filter(|&throttle| throttle == Throttle::No).count();
        let is_gpu_bound = self.is_estimated && self.wait > self.own;
        let &(index, lost) = slow.first().filter(|_| is_gpu_bound && unthrottled >= slow.len())?;
        let rank = &self.ranks[index];
        let clock = format!(
            "The ranks mostly wait for their GPUs, and the GPU of {} ran {:.0}% under its top clock. \
             `--kernel-times` would measure how long the others wait for it.",
            rank.row.name(),
            lost * 100.0
        );
        let explanation = Explanation {
            stake: (rank.wait as f64 * lost) as u64,
            hotspot: None,
            evidence: vec![clock.into()],
            advice: ADVICE_FOR_THE_GPU,
        };
        Some((slow.into_iter().map(|(index, _)| index).collect(), explanation))
    }

    fn lateness(&self, index: usize) -> u64 {
        self.wait.saturating_sub(self.ranks[index].wait)
    }

    fn is_late_by(&self, index: usize, percent: u64) -> bool {
        let time = self.wait.saturating_add(self.own.max(self.compute)).max(1);
        self.lateness(index) >= MIN_LATENESS.max(time / 100 * percent)
    }

    fn is_late(&self, index: usize) -> bool {
        self.is_late_by(index, MIN_PERCENT) && self.lateness(index) / MIN_SPREADS > self.spread
    }

    /// Waiting less is not enough, as the slowest to start up does that too. It must do more instead.
    fn reason(&self, index: usize) -> Option<Reason> {
        let rank = &self.ranks[index];
        let half = self.lateness(index) / 2;
        if rank.compute.saturating_sub(self.compute) >= half {
            return Some(Reason::Kernels);
        } else if self.is_estimated && self.kept_its_gpu_busy(index) {
            return None;
        }
        let is_very_late = self.is_late_by(index, MIN_PERCENT_UNEXPLAINED);
        let explains = |line: &ExcessTime| {
            (line.time - line.usual) as f64 * rank.scale >= half as f64
                && (is_very_late || line.time / 3 > line.usual / 2)
        };
        match self.excess(index, |row| &row.own_lines).filter(explains) {
            Some(line) => Some(Reason::Line(line)),
            None => {
                (is_very_late && rank.own.saturating_sub(self.own) >= half).then_some(Reason::Host)
            }
        }
    }

    /// A host that does more, but stays ahead of its GPU, delays no one. A late rank's GPU is idle
    /// while the others' are busy in the collective.
    fn kept_its_gpu_busy(&self, index: usize) -> bool {
        let ScaledRank { row, busy, .. } = self.ranks[index];
        let Some((gpu, usual)) = row.gpu.as_ref().zip(self.busy) else { return false };
        let on_this_gpu = self.ranks.iter().filter(|other| {
            other.row.host == row.host
                && other.row.gpu.as_ref().is_some_and(|other| other.number == gpu.number)
        });
        let idle = usual.saturating_sub(busy.unwrap_or(0));
        on_this_gpu.count() == 1 && idle < self.lateness(index) / 3
    }

    fn excess(
        &self,
        index: usize,
        lines: fn(&RankRow) -> &RankTimeBreakdown,
    ) -> Option<ExcessTime> {
        let own = &self.ranks[index];
        let others = self.ranks.iter().enumerate().filter(|&(other, _)| other != index);
        let others = others.map(|(_, rank)| (lines(rank.row), rank.scale / own.scale));
        lines(own.row).excess(&Vec::from_iter(others))
    }

    fn explain(&self, index: usize, reason: Reason) -> Explanation {
        let rank = &self.ranks[index];
        let mut evidence = vec![self.describe_waits(rank).into()];
        let (advice, hotspot) = match reason {
            Reason::Kernels => {
                let times = compared(rank.compute, self.compute);
                evidence.push(format!("Its other kernels took {times}.").into());
                (ADVICE_FOR_THE_GPU, None)
            }
            Reason::Host => {
                let times = compared(rank.own, self.own);
                let text = format!("Its own work took {times}. No single line explains that.");
                evidence.push(text.into());
                (ADVICE_FOR_THE_HOST, None)
            }
            Reason::Line(line) => {
                evidence.push(describe_line(&line).into());
                evidence.extend(self.describe_workers(index, &line));
                (if line.is_loading { ADVICE_FOR_INPUT } else { ADVICE_FOR_WORK }, line.hotspot)
            }
        };
        Explanation { stake: self.lateness(index), hotspot, evidence, advice }
    }

    fn describe_waits(&self, rank: &ScaledRank<'_>) -> String {
        let what = match (self.is_measured, self.is_estimated) {
            (true, _) => "in collectives",
            (_, true) => "for its GPU and other ranks",
            _ => "for other ranks",
        };
        let own = match rank.wait {
            0 => "did not wait at all".into(),
            wait => format!("waited only {}", time(wait)),
        };
        format!("The median rank waited {} {what}, but {} {own}.", time(self.wait), rank.row.name())
    }

    /// What its loader's workers did, if `line` waits for them and that explains half of its excess.
    fn describe_workers(&self, index: usize, line: &ExcessTime) -> Option<Evidence> {
        if !line.is_loading || line.blocked <= line.time / 2 {
            return None;
        }
        let workers = self.excess(index, |row| &row.worker_lines)?;
        let text = format!("Its workers spent {}, at", compared(workers.time, workers.usual));
        (workers.time - workers.usual > (line.time - line.usual) / 2)
            .then(|| Evidence::at(text, workers.hotspot))
    }
}

fn describe_line(line: &ExcessTime) -> String {
    let mut text = format!("At this line it spent {}.", compared(line.time, line.usual));
    if line.blocked > 0 {
        text += &format!(" It was blocked for {} of that.", percent(line.blocked, line.time));
    }
    text
}

fn compared(own: u64, usual: u64) -> String {
    let usual = if usual == 0 { "none".into() } else { time(usual) };
    format!("{}, compared with {usual} on the other ranks", time(own))
}

/// The upper of two. There must be a value.
fn median<T: Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.swap_remove(values.len() / 2)
}
