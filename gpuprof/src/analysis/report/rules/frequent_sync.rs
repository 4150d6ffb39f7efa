//! The job keeps waiting for the GPU, so that each of them idles while the other works.

use indexmap::IndexSet;

use super::{Account, Finding, WORTH_SAYING};
use crate::{
    analysis::report::Evidence,
    units::{grouped, seconds, time},
};

/// The lines that are named, and advised on.
const LISTED: usize = 3;

pub fn find(account: &Account<'_>) -> Vec<Finding> {
    let stake = account.lost_to_syncs();
    let lines = account.syncs.iter().filter(|line| account.is_frequent(line));
    let lines = Vec::from_iter(lines.take(LISTED));
    let Some(first) = lines.first().filter(|_| account.is_at_least(stake, WORTH_SAYING)) else {
        return Vec::new();
    };
    // The stops go on until all of these lines are repaired.
    let advice = IndexSet::<_>::from_iter(lines.iter().map(|line| line.advice.as_str()));
    let advice = Vec::from_iter(advice).join(" ");
    let others = lines[1..].iter().map(|line| {
        let text = format!("Another {} calls waited {}, at", grouped(line.count), time(line.time));
        Evidence::at(text, line.spot.clone())
    });
    let finding = Finding::new("frequent-sync", "The job keeps stopping for the GPU", advice)
        .costing(stake, account.is_estimated())
        .at(first.spot.clone())
        .saying([format!(
            "{} calls of {} ({} a second) waited {}. After each, the GPU has nothing to do.",
            grouped(first.count),
            first.function,
            grouped(account.per_second(first.count)),
            time(first.time),
        )])
        .showing(others)
        .with("calls", first.count)
        .with("wait_seconds", seconds(first.time));
    vec![finding]
}
