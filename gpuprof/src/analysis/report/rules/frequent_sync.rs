//! The job keeps waiting for the GPU, so that each of them idles while the other works.

use super::{Account, Finding, WORTH_SAYING};
use crate::{
    analysis::report::Evidence,
    units::{grouped, seconds, time},
};

const ADVICE: &str = "Keep results on the GPU and read them back every so many steps: .item(), .cpu(), \
    .tolist(), print(tensor) and `if tensor:` all wait. Or copy to pinned memory with non_blocking=True.";

pub fn find(account: &Account<'_>) -> Vec<Finding> {
    let stake = account.lost_to_syncs();
    let mut lines = account.syncs.iter().filter(|line| account.is_frequent(line));
    let Some(first) = lines.next().filter(|_| account.is_at_least(stake, WORTH_SAYING)) else {
        return Vec::new();
    };
    let others = lines.take(2).map(|line| {
        let text = format!("Another {} calls waited {}, at", grouped(line.count), time(line.time));
        Evidence::at(text, line.spot.clone())
    });
    let finding = Finding::new("frequent-sync", "The job keeps stopping for the GPU", ADVICE)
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
