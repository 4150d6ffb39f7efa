//! A few long pauses between launches, which stand out from those that come with every step.
//!
//! The verdict also depends on which pauses count, so those thresholds are in `stalls`.

use serde_derive::Serialize;

use super::rule::{Evidence, Finding, Rule};
use crate::{
    analysis::{
        Profile,
        report::{hotspot::Hotspot, idle_breakdown::IdleBreakdown, stalls::StalledPause},
    },
    units::{counted, seconds, time, wall_clock},
};

/// The GPU must have been idle for one part in so many of the longest pause. Otherwise it had
/// enough work queued to last.
pub(super) const IDLE_SHARE: u64 = 4;
/// The pauses in the evidence, and in the figures.
const MAX_DESCRIBED: usize = 3;
const MAX_LISTED: usize = 30;

pub(super) const ADVICE_FOR_GARBAGE: &str = "Call gc.freeze() after start-up and raise gc.set_threshold(), or \
    call gc.disable() and run gc.collect() yourself every N steps.";
const ADVICE: &str =
    "Do this less often, or in the background, as with an asynchronous checkpoint.";

/// Its line is that of the longest pause.
#[derive(Serialize)]
pub struct Stall {
    /// The longest first.
    pub pauses: Vec<Pause>,
}

/// A time in which a process launched nothing.
#[derive(Serialize)]
pub struct Pause {
    /// The process.
    pub pid: Option<u32>,
    /// Its start, in the recording's time.
    pub from_seconds: f64,
    /// Its length.
    pub seconds: f64,
    /// Its start, in RFC 3339, to compare with the job's own log.
    pub wall_clock: Option<String>,
    /// Whether most of it went to Python's garbage collector.
    pub garbage_collection: bool,
}

impl Rule for Stall {
    const KIND: &'static str = "stall";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let IdleBreakdown { profile, stalls, parallelism, .. } = breakdown;
        let Some(longest) = stalls.first() else { return Vec::new() };
        let stake = match breakdown.load {
            Some(_) => breakdown.idle.stalls,
            None => {
                stalls.iter().map(|stall| stall.time).fold(0, u64::saturating_add) / parallelism
            }
        };
        if stake < longest.time / parallelism / IDLE_SHARE {
            return Vec::new();
        }
        let count = counted(stalls.len() as u64, "long pause", "long pauses");
        let advice = if longest.is_garbage_collection() { ADVICE_FOR_GARBAGE } else { ADVICE };
        let pauses = stalls.iter().take(MAX_LISTED).map(|stall| pause(profile, stall)).collect();
        let finding = Finding::new(Self { pauses }, format!("{count} between launches"), advice)
            .with_stake(stake)
            .estimated_if(breakdown.load.is_some() && breakdown.is_estimated())
            .at(hotspot(profile, longest))
            .with_evidence(stalls.iter().take(MAX_DESCRIBED).map(|stall| describe(profile, stall)));
        vec![finding]
    }
}

fn pause(profile: &Profile, stall: &StalledPause<'_>) -> Pause {
    Pause {
        pid: profile.names.owner(stall.sites[0].0.thread).map(|(process, _)| process.pid),
        from_seconds: seconds(stall.period.start),
        seconds: seconds(stall.period.length()),
        wall_clock: profile.wall_clock(stall.period.start).map(wall_clock),
        garbage_collection: stall.is_garbage_collection(),
    }
}

fn hotspot(profile: &Profile, stall: &StalledPause<'_>) -> Option<Hotspot> {
    Hotspot::among_sites(stall.sites.iter().copied(), &profile.ownership)
}

fn describe(profile: &Profile, stall: &StalledPause<'_>) -> Evidence {
    let length = time(stall.period.length());
    let start = time(stall.period.start);
    let clock = profile.wall_clock(stall.period.start);
    let clock = clock.map(|clock| format!(" ({})", wall_clock(clock))).unwrap_or_default();
    let cause = if stall.is_garbage_collection() { ", in garbage collection" } else { "" };
    let hotspot = hotspot(profile, stall);
    let ending = if hotspot.is_some() { ", at" } else { "." };
    let text = format!("{length}, starting {start} into the recording{clock}{cause}{ending}");
    Evidence { text, hotspot, stack: stall.sites[0].0.stack.clone() }
}
