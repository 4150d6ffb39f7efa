//! The steps that were found in the two sides, and whether amounts can be divided by them.

use std::cmp::Reverse;

use super::side::Side;
use crate::{
    analysis::{Profile, StepSource},
    units::time,
};

/// Time outside the steps is worth a word from one part in so many of a run.
const NOTABLE_SHARE: u64 = 10;
/// With fewer steps, it matters that a recording begins and ends inside one.
const MANY_STEPS: u64 = 10;

/// Those of one process. Ranks make their steps together, so their counts are not added up.
#[derive(Clone, Copy)]
pub struct FoundSteps {
    source: StepSource,
    count: u64,
    /// The time that lies in none of them.
    outside: u64,
}

impl FoundSteps {
    pub fn of(profile: &Profile) -> Option<Self> {
        Self::best(profile.steps.by_process(&profile.names).into_iter().map(|steps| {
            let clock = steps.clock;
            let untimed = (clock.count - clock.timed).saturating_mul(clock.median());
            let outside =
                profile.duration().saturating_sub(clock.total_time.saturating_add(untimed));
            Self { source: steps.source, count: clock.count, outside }
        }))
    }

    /// Of the processes with the most trusted marks, the one that made most.
    pub fn best(all: impl Iterator<Item = Self>) -> Option<Self> {
        all.min_by_key(|steps| (steps.source, Reverse(steps.count)))
    }
}

/// The two counts, if both sides have steps of one kind. Caveats go to `notes`.
pub fn common_steps(sides: &[Side; 2], notes: &mut Vec<String>) -> Option<([u64; 2], StepSource)> {
    let [Some(before), Some(after)] = sides.each_ref().map(|side| side.steps) else {
        let index = sides.iter().position(|side| side.steps.is_some())?;
        let which = ["first", "second"][index];
        notes.push(format!("Only the {which} has steps. If you know both counts, add --steps."));
        return None;
    };
    if before.source != after.source {
        notes.push(format!(
            "Steps were found by {}, then by {}, so they may not be alike. If they are, add --steps {},{}.",
            before.source.marks(),
            after.source.marks(),
            before.count,
            after.count
        ));
        return None;
    }
    let is_notable = |(steps, side): (FoundSteps, &Side)| {
        side.duration.is_some_and(|duration| steps.outside > duration / NOTABLE_SHARE)
    };
    if [before, after].into_iter().zip(sides).any(is_notable) {
        notes.push(format!(
            "They include time outside the steps ({}, then {}), such as start-up. --from and --to can leave that out.",
            time(before.outside),
            time(after.outside)
        ));
    }
    if before.source != StepSource::Trace && before.count.min(after.count) < MANY_STEPS {
        notes.push("With so few steps, one that was recorded only in part can skew them.".into());
    }
    Some(([before.count, after.count], before.source))
}
