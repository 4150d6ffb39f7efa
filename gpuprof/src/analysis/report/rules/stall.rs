//! The longest pauses in launching, where they stand out.

use serde_json::json;

use super::{Finding, Hotspot, IdleBreakdown};
use crate::{
    analysis::report::{Evidence, stalls::Stall},
    units::{counted, seconds, time, wall_clock},
};

const FOR_GARBAGE: &str = "Call gc.freeze() after start-up and raise gc.set_threshold(), or use \
    gc.disable() and collect at steps of your own choosing.";
const FOR_OTHERS: &str =
    "Do this less often, or in the background, as with an asynchronous checkpoint.";
const LISTED: usize = 3;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let stalls = &account.stalls;
    let Some(longest) = stalls.first() else { return Vec::new() };
    let teams = account.teams;
    let paused = stalls.iter().fold(0, |sum, stall| stall.time.saturating_add(sum)) / teams;
    let stake = if account.load.is_some() { account.idleness.stalls } else { paused };
    // The GPU may have had enough work queued to last.
    if stake < longest.time / teams / 4 {
        return Vec::new();
    }

    let is_garbage = |stall: &Stall<'_>| stall.collecting() > stall.time / 2;
    let spot = |stall: &Stall<'_>| {
        Hotspot::focus(
            stall.sites.iter().map(|&(site, time)| (&site.stack, time)),
            account.ownership(),
        )
    };
    let clock = |stall: &Stall<'_>| profile.wall_clock(stall.pause.period.start).map(wall_clock);
    let evidence = |stall: &Stall<'_>| {
        let length = time(stall.pause.period.length());
        let start = time(stall.pause.period.start);
        let when =
            clock(stall).map_or(format!("{start} in"), |clock| format!("{clock} ({start} in)"));
        let spot = spot(stall);
        let why = if is_garbage(stall) { ", in garbage collection" } else { "" };
        let text =
            format!("{length} from {when}{why}{}", if spot.is_some() { ", at" } else { "." });
        Evidence { text, spot, stack: stall.sites[0].0.stack.clone() }
    };
    let figures = |stall: &Stall<'_>| {
        json!({
            "pid": profile.names.owner(stall.sites[0].0.thread).map(|(process, _)| process.pid),
            "from_seconds": seconds(stall.pause.period.start),
            "seconds": seconds(stall.pause.period.length()),
            "wall_clock": clock(stall),
            "garbage_collection": is_garbage(stall),
        })
    };
    let count = counted(stalls.len() as u64, "long pause", "long pauses");
    let advice = if is_garbage(longest) { FOR_GARBAGE } else { FOR_OTHERS };
    let finding = Finding::new("stall", format!("{count} in launching"), advice)
        .costing(stake, account.load.is_some() && account.is_estimated())
        .at(spot(longest))
        .showing(stalls.iter().take(LISTED).map(evidence))
        .with("pauses", Vec::from_iter(stalls.iter().take(10 * LISTED).map(figures)));
    vec![finding]
}
