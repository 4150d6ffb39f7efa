//! Some steps take far longer than the usual one. `slow_steps` says which, and what differs.

use std::cmp::Reverse;

use serde_derive::Serialize;

use super::{
    rule::{Finding, Rule},
    stall::IDLE_SHARE,
};
use crate::{
    analysis::{
        ProcessSteps,
        report::{
            idle_breakdown::IdleBreakdown,
            slow_steps::{self, Cause, Outlier, Outliers},
        },
    },
    text::short_list,
    units::{grouped, seconds, time, wall_clock},
};

/// The percentage of all steps' time that must be lost, if those steps do something of their own.
const MIN_PERCENT: u64 = 1;
/// If they only do the usual things more slowly, that may be the machine's doing.
const MIN_PERCENT_IF_ALIKE: u64 = 10;
const MAX_FINDINGS: usize = 3;
const MAX_LISTED: usize = 30;

/// Its line is the one that differs.
#[derive(Serialize)]
pub struct SlowStep {
    /// The process.
    pub pid: u32,
    /// How many of the 64 longest steps were slow for this reason.
    pub count: u64,
    /// The median of all steps.
    pub usual_seconds: f64,
    /// What they did, if that is recognised.
    pub cause: Option<&'static str>,
    /// Those that lost the most time first.
    pub steps: Vec<Step>,
}

/// One slow step.
#[derive(Serialize)]
pub struct Step {
    /// Its start, in the recording's time.
    pub from_seconds: f64,
    /// Its length.
    pub seconds: f64,
    /// Its start, in RFC 3339, to compare with the job's own log.
    pub wall_clock: Option<String>,
}

impl Rule for SlowStep {
    const KIND: &'static str = "slow-step";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let profile = breakdown.profile;
        let all = profile.steps.by_process(&profile.names).into_iter();
        all.flat_map(|steps| findings(breakdown, steps)).collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn merges_with(&self, other: &Self) -> bool {
        self.cause == other.cause
    }
}

fn findings(breakdown: &IdleBreakdown<'_>, steps: ProcessSteps<'_>) -> Vec<Finding<SlowStep>> {
    let mut groups = Vec::<Vec<Outlier>>::new();
    let idle = most_idle_time(breakdown, steps);
    let Outliers { steps: outliers, scale } = slow_steps::find(breakdown.profile, steps, idle);
    for outlier in outliers {
        match groups.iter_mut().find(|group| group[0].is_like(&outlier)) {
            Some(group) => group.push(outlier),
            None => groups.push(vec![outlier]),
        }
    }
    let mut found = Vec::from_iter(
        groups.iter().filter_map(|group| finding(breakdown, steps, group, scale, idle)),
    );
    found.sort_by_key(|finding| Reverse(finding.stake));
    found.truncate(MAX_FINDINGS);
    found
}

/// `group` has the worst first. Each of it stands for `scale` steps.
fn finding(
    breakdown: &IdleBreakdown<'_>,
    steps: ProcessSteps<'_>,
    group: &[Outlier],
    scale: f64,
    idle: Option<u64>,
) -> Option<Finding<SlowStep>> {
    let (profile, clock) = (breakdown.profile, steps.clock);
    let worst = &group[0];
    let excess = group.iter().map(|outlier| outlier.excess).fold(0, u64::saturating_add);
    let on_gpu = group.iter().map(|outlier| outlier.on_gpu).fold(0, u64::saturating_add);
    // A host that is ahead of its GPU can be late for free.
    let idle = idle.map(|idle| (idle as f64 / scale) as u64);
    let stake = idle.map_or(excess, |idle| excess.min(on_gpu.saturating_add(idle)));
    let least = if worst.has_own_work { MIN_PERCENT } else { MIN_PERCENT_IF_ALIKE };
    if stake < excess / IDLE_SHARE
        || ((stake as f64 * scale) as u64) < clock.total_time / 100 * least
    {
        return None;
    }
    let (cause, doing, advice) = describe(worst);
    let usual = clock.median();
    let count = group.len() as u64;
    let most = group.iter().map(|outlier| outlier.period.length()).max()?;
    let (verb, bound) = if count == 1 { ("takes", "") } else { ("take", "up to ") };
    let title = format!(
        "{}{} of {} steps {verb} {bound}{}, against the usual {}{doing}",
        if scale > 1.0 { "At least " } else { "" },
        grouped(count),
        grouped(clock.count),
        time(most),
        time(usual)
    );
    let mut starts = Vec::from_iter(group.iter().map(|outlier| outlier.period.start));
    starts.sort_unstable();
    let when =
        format!("From the start of the recording: {}.", short_list(starts.into_iter().map(time)));
    let step = |Outlier { period, .. }: &Outlier| Step {
        from_seconds: seconds(period.start),
        seconds: seconds(period.length()),
        wall_clock: profile.wall_clock(period.start).map(wall_clock),
    };
    let figures = SlowStep {
        pid: profile.names.processes.get(&steps.process)?.pid,
        count,
        usual_seconds: seconds(usual),
        cause,
        steps: group.iter().take(MAX_LISTED).map(step).collect(),
    };
    let no_line = worst.hotspot.is_none().then_some("No one line accounts for the difference.");
    let finding = Finding::new(figures, title, advice)
        .with_stake(stake)
        .estimated_if(stake < excess && breakdown.is_estimated())
        .at(worst.hotspot.clone());
    Some(finding.with_evidence([when]).with_evidence(no_line))
}

/// The longest that a process can have left its GPU without its work in its steps. `None` if that
/// is not known, as when the job's processes share a GPU.
fn most_idle_time(breakdown: &IdleBreakdown<'_>, steps: ProcessSteps<'_>) -> Option<u64> {
    let IdleBreakdown { profile, gpus, histories, load, idle, .. } = breakdown;
    let load = load.as_ref().filter(|_| histories.len() <= gpus.len())?;
    let startup = idle.startup.min(profile.duration().saturating_sub(steps.clock.total_time));
    let average = profile.duration().saturating_sub(load.for_job).saturating_sub(startup);
    // The other ranks' GPUs spin in a collective meanwhile, so all of it may be this one's.
    Some(average.saturating_mul(gpus.len() as u64))
}

/// The cause's name, the end of the title, and the advice.
fn describe(outlier: &Outlier) -> (Option<&'static str>, &'static str, &'static str) {
    match outlier.cause {
        Some(Cause::Checkpoint) => (
            Some("checkpoint"),
            ", to save a checkpoint",
            "Save less often, or in the background, as torch.distributed.checkpoint.async_save does.",
        ),
        Some(Cause::Evaluation) => (
            Some("evaluation"),
            ", to run an evaluation",
            "Evaluate less often, on fewer samples, or with larger batches under torch.inference_mode().",
        ),
        Some(Cause::GarbageCollection) => (
            Some("garbage-collection"),
            ", for garbage collection",
            super::stall::ADVICE_FOR_GARBAGE,
        ),
        Some(Cause::Recompilation) => (
            Some("recompilation"),
            ", to compile again",
            "Run with TORCH_LOGS=recompiles to see why. If shapes vary, pad them, or compile with dynamic=True.",
        ),
        Some(Cause::Data) => (
            Some("data"),
            ", waiting for data",
            "If that is at each new epoch, set persistent_workers=True. Otherwise raise num_workers or prefetch_factor.",
        ),
        None if outlier.has_own_work => (None, "", "Do this less often, or in the background."),
        None => (
            None,
            "",
            "Look for larger inputs in those steps, or for other work on the machine. --from and --to show one step alone.",
        ),
    }
}
