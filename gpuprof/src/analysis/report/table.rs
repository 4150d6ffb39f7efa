//! What each of the user's lines cost, with all that libraries did for it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{CpuSplit, Place, Profile, Share, Tally, memory_by_line, views::NOT_TOLD_APART},
    recording::{Activity, Frame, Stack},
};

const INNER_LINES: usize = 5;

/// Times are nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub cpu: u64,
    pub split: CpuSplit,
    /// From a trace, which cannot tell running from being blocked.
    pub traced: u64,
    /// Only of main threads and of threads that use CUDA.
    pub blocked: u64,
    pub gil_wait: u64,
    pub gpu_wait: u64,
    pub gpu: u64,
    pub launches: u64,
    pub copied: u64,
    /// At its process's peak.
    pub memory: u64,
}

pub struct LineRow {
    /// `None` for stacks with no Python frames.
    pub line: Option<Frame>,
    pub is_inferred: bool,
    pub costs: Costs,
    /// What it is ranked by.
    pub heat: u64,
    /// The hottest of the libraries' innermost lines under it.
    pub inner: Vec<LineRow>,
}

impl Costs {
    fn add(&mut self, other: &Self) {
        self.split.add(other.split);
        for (total, part) in [
            (&mut self.cpu, other.cpu),
            (&mut self.traced, other.traced),
            (&mut self.blocked, other.blocked),
            (&mut self.gil_wait, other.gil_wait),
            (&mut self.gpu_wait, other.gpu_wait),
            (&mut self.gpu, other.gpu),
            (&mut self.launches, other.launches),
            (&mut self.copied, other.copied),
            (&mut self.memory, other.memory),
        ] {
            *total = total.saturating_add(part);
        }
    }

    fn heat(&self, counts_gpu: bool) -> u64 {
        let gpu = if counts_gpu { self.gpu } else { 0 };
        let times = [self.cpu, self.traced, self.blocked, self.gil_wait, self.gpu_wait, gpu];
        times.into_iter().fold(0, u64::saturating_add)
    }
}

/// The user's own line, the library's innermost one under it, and whether either is another thread's.
type Key = (Option<Frame>, Option<Frame>, bool);

#[derive(Default)]
pub struct Lines(FxHashMap<Key, Costs>);

impl Lines {
    pub fn of(profile: &Profile) -> Self {
        let mut stacks = FxHashMap::<&Stack, Costs>::default();
        visit_costs(profile, |stack, costs| {
            stacks.entry(stack.to_python_line()).or_default().add(&costs)
        });
        let mut places = FxHashMap::<Option<Place<'_>>, Costs>::default();
        for (stack, costs) in stacks {
            places.entry(Place::of(stack)).or_default().add(&costs);
        }
        for line in memory_by_line(profile) {
            let costs = Costs { memory: line.at_peak, ..Costs::default() };
            places.entry(line.place).or_default().add(&costs);
        }
        let key = |it: Place<'_>| {
            (Some(it.own().clone()), it.caller.map(|_| it.frame.clone()), it.is_inferred)
        };
        let rows =
            places.into_iter().map(|(place, costs)| (place.map(key).unwrap_or_default(), costs));
        let towers = profile.gpus().map(|gpu| profile.tower(gpu).0);
        let gpu = towers.map(|tower| tower.time_of(is_on_no_frame)).fold(0, u64::saturating_add);
        let rest =
            ((Some(Frame::gap(NOT_TOLD_APART)), None, false), Costs { gpu, ..Costs::default() });
        Self(rows.chain((gpu > 0).then_some(rest)).collect())
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, costs)| self.0.entry(key).or_default().add(&costs));
    }

    /// An estimate of GPU time is shown, but has no say in the order.
    pub fn rows(&self, is_measured: bool) -> Vec<LineRow> {
        let mut lines = FxHashMap::<_, (Costs, bool, FxHashMap<_, Costs>)>::default();
        for ((own, frame, is_anothers), costs) in &self.0 {
            let (total, is_inferred, inner) = lines.entry(own.as_ref()).or_default();
            total.add(costs);
            *is_inferred |= is_anothers;
            if let Some(frame) = frame {
                inner.entry(frame).or_default().add(costs);
            }
        }
        let row = |line: Option<&Frame>, costs: Costs| LineRow {
            line: line.cloned(),
            is_inferred: false,
            costs,
            heat: costs.heat(is_measured),
            inner: Vec::new(),
        };
        ranked(lines.into_iter().map(|(line, (costs, is_inferred, inner))| {
            let mut inner = ranked(inner.into_iter().map(|(frame, costs)| row(Some(frame), costs)));
            inner.truncate(INNER_LINES);
            LineRow { is_inferred, inner, ..row(line, costs) }
        }))
    }
}

fn ranked(rows: impl Iterator<Item = LineRow>) -> Vec<LineRow> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|LineRow { line, costs, heat, .. }| {
        let place = line.as_ref().map(|it| (it.file.clone(), it.line, it.name.clone()));
        (Reverse((*heat, costs.gpu, costs.launches, costs.copied, costs.memory)), place)
    });
    rows
}

/// Whether this is estimated time whose launches have no frame in common, as with several threads.
fn is_on_no_frame(share: &Share) -> bool {
    matches!(share, Share::Job { line: Some(stack), is_common: true, .. } if stack.depth() == 0)
}

fn visit_costs<'a>(profile: &'a Profile, mut visit: impl FnMut(&'a Stack, Costs)) {
    for ((site, detail), Tally { total, cpu, .. }) in &profile.by_site {
        let mut costs = Costs::default();
        match site.activity {
            _ if detail.status != 0 => continue,
            Activity::Running => (costs.cpu, costs.split) = (total.duration, *cpu),
            Activity::WaitingForGpu => costs.gpu_wait = total.duration,
            Activity::WaitingForGil => costs.gil_wait = total.duration,
            Activity::Launch => costs.launches = total.count,
            Activity::Copy => costs.copied = total.bytes,
            _ if !profile.holds_up_job(site) => continue,
            Activity::Traced => costs.traced = total.duration,
            wait if wait.is_blocked() => costs.blocked = total.duration,
            _ => continue,
        }
        visit(&site.stack, costs);
    }
    for (share, gpu) in profile.gpus().flat_map(|gpu| profile.tower(gpu).0.shares()) {
        match share {
            _ if is_on_no_frame(share) => {}
            Share::Job { line: Some(stack), .. } => visit(stack, Costs { gpu, ..Costs::default() }),
            Share::Work(work) => visit(&work.site.stack, Costs { gpu, ..Costs::default() }),
            _ => {}
        }
    }
}
