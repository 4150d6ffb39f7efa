//! What each of the user's lines cost, with all that libraries did for it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{background_time::BackgroundTime, idle_cause::IdleCauses};
use crate::{
    analysis::{
        CpuSplit, Place, Profile, Share, Tally, memory_by_line, tensors_by_line,
        views::NOT_TOLD_APART,
    },
    frameworks::{IdleReason, Role},
    recording::{Activity, Frame, Stack},
};

/// The libraries' lines that are kept under each of the user's.
const MAX_INNER_LINES: usize = 5;
const SPINNING: &str = "pool threads with no work, spinning";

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
    /// The bytes of its live tensors, at their peak.
    pub tensors: u64,
    /// The part of its times that lies before or after the loop.
    pub startup: u64,
    /// The role of the background threads that ran it most, and the time of all such threads.
    background_role: Option<Role>,
    background_time: u64,
    /// The part of its times that does not count in ranking it.
    unranked: u64,
}

pub struct LineRow {
    /// `None` for stacks with no Python frames.
    pub line: Option<Frame>,
    pub is_inferred: bool,
    pub costs: Costs,
    /// What it is ranked by.
    pub score: u64,
    /// The hottest of the libraries' innermost lines under it.
    pub inner: Vec<LineRow>,
}

impl Costs {
    fn add(&mut self, other: &Self) {
        self.split.add(other.split);
        self.background_role = if other.background_time > self.background_time {
            other.background_role
        } else {
            self.background_role
        };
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
            (&mut self.tensors, other.tensors),
            (&mut self.startup, other.startup),
            (&mut self.background_time, other.background_time),
            (&mut self.unranked, other.unranked),
        ] {
            *total = total.saturating_add(part);
        }
    }

    /// That of the background threads that ran it, if most of its time is theirs.
    pub fn role(&self) -> Option<Role> {
        self.background_role.filter(|_| self.background_time > self.thread_time() / 2)
    }

    /// All its times but the GPU's own.
    pub fn thread_time(&self) -> u64 {
        let times = [self.cpu, self.traced, self.blocked, self.gil_wait, self.gpu_wait];
        times.into_iter().fold(0, u64::saturating_add)
    }

    fn score(&self, counts_gpu: bool) -> u64 {
        let gpu = if counts_gpu { self.gpu } else { 0 };
        self.thread_time().saturating_sub(self.unranked).saturating_add(gpu)
    }
}

/// The user's own line, the library's innermost one under it, and whether either is another thread's.
type Key = (Option<Frame>, Option<Frame>, bool);

#[derive(Default)]
pub struct LineTable(FxHashMap<Key, Costs>);

impl LineTable {
    pub fn of(profile: &Profile, causes: &IdleCauses<'_>) -> Self {
        let mut stacks = FxHashMap::<&Stack, Costs>::default();
        let spinning = visit_costs(profile, causes, |stack, costs| {
            stacks.entry(stack.to_python_line()).or_default().add(&costs)
        });
        let mut places = FxHashMap::<Option<Place<'_>>, Costs>::default();
        for (stack, costs) in stacks {
            places.entry(Place::of(stack, &profile.ownership)).or_default().add(&costs);
        }
        for line in memory_by_line(profile) {
            let costs = Costs { memory: line.at_peak, ..Costs::default() };
            places.entry(line.place).or_default().add(&costs);
        }
        for (place, tensors) in tensors_by_line(profile) {
            places.entry(place).or_default().add(&Costs { tensors, ..Costs::default() });
        }
        let key = |place: Place<'_>| {
            (
                Some(place.own().clone()),
                place.caller.map(|_| place.frame.clone()),
                place.is_inferred,
            )
        };
        let rows =
            places.into_iter().map(|(place, costs)| (place.map(key).unwrap_or_default(), costs));
        let gpu_times = profile.gpus().map(|gpu| profile.gpu_time(gpu).0);
        let gpu =
            gpu_times.map(|gpu_time| gpu_time.time_of(is_on_no_frame)).fold(0, u64::saturating_add);
        let rest = [(NOT_TOLD_APART, Costs { gpu, ..Costs::default() }), (SPINNING, spinning)];
        let rest = rest.into_iter().filter(|(_, costs)| costs.gpu > 0 || costs.cpu > 0);
        let rest = rest.map(|(name, costs)| ((Some(Frame::gap(name)), None, false), costs));
        Self(rows.chain(rest).collect())
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, costs)| self.0.entry(key).or_default().add(&costs));
    }

    /// An estimate of GPU time is shown, but does not affect the order.
    pub fn rows(&self, is_measured: bool) -> Vec<LineRow> {
        let mut lines = FxHashMap::<_, (Costs, bool, FxHashMap<_, Costs>)>::default();
        for ((own, frame, is_part_inferred), costs) in &self.0 {
            let (total, is_inferred, inner) = lines.entry(own.as_ref()).or_default();
            total.add(costs);
            *is_inferred |= is_part_inferred;
            if let Some(frame) = frame {
                inner.entry(frame).or_default().add(costs);
            }
        }
        let row = |line: Option<&Frame>, costs: Costs| LineRow {
            line: line.cloned(),
            is_inferred: false,
            costs,
            score: costs.score(is_measured),
            inner: Vec::new(),
        };
        ranked(lines.into_iter().map(|(line, (costs, is_inferred, inner))| {
            let mut inner = ranked(inner.into_iter().map(|(frame, costs)| row(Some(frame), costs)));
            inner.truncate(MAX_INNER_LINES);
            LineRow { is_inferred, inner, ..row(line, costs) }
        }))
    }
}

fn ranked(rows: impl Iterator<Item = LineRow>) -> Vec<LineRow> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|LineRow { line, costs, score, .. }| {
        let place = line.as_ref().map(|frame| (frame.file.clone(), frame.line, frame.name.clone()));
        (
            Reverse((
                *score,
                costs.thread_time(),
                costs.gpu,
                costs.launches,
                costs.copied,
                costs.tensors,
                costs.memory,
            )),
            place,
        )
    });
    rows
}

/// Whether this is estimated time whose launches have no frame in common, as with several threads.
fn is_on_no_frame(share: &Share) -> bool {
    matches!(share, Share::Job { line: Some(stack), is_common: true, .. } if stack.depth() == 0)
}

/// Returns the costs of idle pool threads, which belong to no line.
fn visit_costs<'a>(
    profile: &'a Profile,
    causes: &IdleCauses<'_>,
    mut visit: impl FnMut(&'a Stack, Costs),
) -> Costs {
    let mut spinning = Costs::default();
    let background = BackgroundTime::new(profile);
    for ((site, detail), Tally { total, cpu, span, .. }) in &profile.by_site {
        let mut costs =
            Costs { background_role: background.role_of(site.thread), ..Costs::default() };
        match site.activity {
            _ if detail.status != 0 || costs.background_role == Some(Role::Launcher) => continue,
            Activity::Running => {
                costs.cpu = total.duration;
                costs.split = *cpu;
            }
            Activity::WaitingForGpu => costs.gpu_wait = total.duration,
            Activity::WaitingForGil => costs.gil_wait = total.duration,
            Activity::Launch => costs.launches = total.count,
            Activity::Copy => costs.copied = total.bytes,
            _ if !profile.holds_up_job(site) => continue,
            Activity::Traced => costs.traced = total.duration,
            wait if wait.is_blocked() => costs.blocked = total.duration,
            _ => continue,
        }
        costs.background_time = costs.background_role.map_or(0, |_| costs.thread_time());
        costs.unranked = background.unranked(site, costs.thread_time());
        if causes.is_outside_loop(site, *span) {
            costs.unranked = costs.thread_time();
            // Time at a prompt is not start-up.
            costs.startup = if causes.requests.listens(site) { 0 } else { costs.unranked };
        }
        match profile.names.rest_at(site) {
            Some(IdleReason::Idle) => spinning.add(&costs),
            _ => visit(&site.stack, costs),
        }
    }
    for (share, gpu) in profile.gpus().flat_map(|gpu| profile.gpu_time(gpu).0.shares()) {
        match share {
            _ if is_on_no_frame(share) => {}
            Share::Job { line: Some(stack), .. } => visit(stack, Costs { gpu, ..Costs::default() }),
            Share::Work(work) => visit(&work.site.stack, Costs { gpu, ..Costs::default() }),
            _ => {}
        }
    }
    spinning
}
