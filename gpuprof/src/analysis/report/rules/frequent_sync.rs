//! The job keeps waiting for the GPU, so that each of them idles while the other works.

use indexmap::IndexMap;

use super::{Finding, IdleBreakdown, WORTH_SAYING};
use crate::{
    analysis::report::{Evidence, syncs::SyncLine},
    text::short_list,
    units::{grouped, seconds, time},
};

/// The lines that are named, and advised on.
const LISTED: usize = 3;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let stake = account.lost_to_syncs();
    let lines = account.syncs.iter().filter(|line| account.is_frequent(line));
    let lines = Vec::from_iter(lines.take(LISTED));
    let Some(first) = lines.first().filter(|_| account.is_at_least(stake, WORTH_SAYING)) else {
        return Vec::new();
    };
    let others = lines[1..].iter().map(|line| {
        let text = format!("Another {} calls waited {}, at", grouped(line.count), time(line.time));
        Evidence::at(text, line.spot.clone())
    });
    let finding =
        Finding::new("frequent-sync", "The job keeps stopping for the GPU", advice(&lines))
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

/// The stops go on until all of these lines are repaired, so each gets its own advice.
fn advice(lines: &[&SyncLine<'_>]) -> String {
    let mut numbers = IndexMap::<&str, Vec<u32>>::new();
    for line in lines {
        let number = line.spot.as_ref().map(|spot| spot.line.line).filter(|&number| number > 0);
        numbers.entry(&line.advice).or_default().extend(number);
    }
    let sentence = |(advice, here): (&&str, &Vec<u32>)| match numbers.len() > 1 && !here.is_empty()
    {
        true => format!("At line {}: {advice}", short_list(here)),
        false => advice.to_string(),
    };
    Vec::from_iter(numbers.iter().map(sentence)).join(" ")
}
