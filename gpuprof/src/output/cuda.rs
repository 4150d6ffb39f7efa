//! What the summary says of graphs, waits, copies and failed calls.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::labels;
use crate::{
    analysis::{self, Calls, Place, Profile, Transfer},
    recording::{Activity, FrameKind},
    units::{bytes, counted, grouped, time},
};

const LONGEST_TRANSFERS: usize = 4;
const LARGEST_TRANSFERS: usize = 2;
const FAILURES: usize = 6;

pub fn graphs(profile: &Profile) -> Vec<String> {
    let captured = profile.total(Activity::Captured).count;
    let calls = counted(captured, "call", "calls");
    let text = format!("{calls} went into CUDA graphs, which run as one launch each.");
    paragraph(Vec::from_iter((captured > 0).then_some(text)))
}

pub fn transfer_table(profile: &Profile) -> Vec<String> {
    let mut transfers = analysis::transfers(profile);
    transfers.sort_by_key(|transfer| Reverse(transfer.total.duration));
    let mut rest = transfers.split_off(LONGEST_TRANSFERS.min(transfers.len()));
    rest.sort_by_key(|transfer| Reverse(transfer.total.bytes));
    transfers.extend(
        rest.into_iter().take(LARGEST_TRANSFERS).filter(|transfer| transfer.total.bytes > 0),
    );

    let row = |&Transfer { place, function, copy, is_whole, total }: &Transfer<'_>| {
        let copied = copy.map_or("-".into(), |_| bytes(total.bytes));
        let what = match &copy {
            Some(copy) => labels::copy(copy),
            None if is_whole => function.into(),
            None => format!("waits in {function}"),
        };
        // An interruption splits a loop of queries, and some kernels let no call be timed.
        let count = if function.ends_with("Query") { "-".into() } else { grouped(total.count) };
        let took = if total.duration == 0 { "-".into() } else { time(total.duration) };
        format!("{count:>9} {took:>9} {copied:>9}  {}: {what}", labels::place(place))
    };
    let heading = format!("{:>9} {:>9} {:>9}  waits and copies", "count", "time", "copied");
    let heading = (!transfers.is_empty()).then_some(heading);
    paragraph(heading.into_iter().chain(transfers.iter().map(row)).collect())
}

/// Those of allocations and contexts come first, then the most frequent.
pub fn failures(profile: &Profile) -> Vec<String> {
    let mut groups = BTreeMap::<_, (u64, BTreeSet<u64>)>::new();
    let has_failed =
        |calls: &Calls<'_>| calls.detail.status != 0 && calls.site.activity != Activity::Ioctl;
    for calls in analysis::driver_calls(profile).filter(has_failed) {
        let is_minor = !matches!(calls.site.activity, Activity::Allocate | Activity::SetUp);
        let key = (is_minor, calls.function(), where_and_why(profile, &calls));
        let (count, sizes) = groups.entry(key).or_default();
        *count = calls.total.count.saturating_add(*count);
        sizes.extend(calls.detail.bytes);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((is_minor, ..), (count, _))| (*is_minor, Reverse(*count)));

    let mut text = Vec::new();
    for ((_, function, rest), (count, sizes)) in groups.iter().take(FAILURES) {
        let times = if *count == 1 { String::new() } else { format!(" {} times", grouped(*count)) };
        let size = match sizes.first().zip(sizes.last()).map(|(a, b)| (bytes(*a), bytes(*b))) {
            Some((least, most)) if least == most => format!(" of {most}"),
            Some((least, most)) => format!(" of {least} to {most}"),
            None => String::new(),
        };
        text.push(format!("Failed{times}: {function}{size}{rest}."));
    }
    if let Some(more @ 1..) = groups.len().checked_sub(FAILURES) {
        text.push(format!("Failed: {more} more; `gpuprof export --format calls` lists all."));
    }
    paragraph(text)
}

fn where_and_why(profile: &Profile, calls: &Calls<'_>) -> String {
    let mut text = String::new();
    let context = profile.names.contexts.get(&calls.detail.context);
    match (calls.location(profile), context.and_then(|context| context.what.ordinal)) {
        (Some(location), Some(ordinal)) => {
            text += &format!(" on GPU {} (cuda:{ordinal})", location.device.number())
        }
        (Some(location), None) if !location.is_inferred => {
            text += &format!(" on GPU {}", location.device.number())
        }
        (None, Some(ordinal)) => text += &format!(" on cuda:{ordinal}"),
        _ => {}
    }
    let error = calls.site.stack.inner(FrameKind::Failure).map_or("", |frame| &frame.name);
    let line = labels::place(Place::of(&calls.site.stack, &profile.ownership));
    format!("{text} in pid {}, at {line}: {error}", calls.process.pid)
}

/// Ends any text with an empty line.
pub fn paragraph(mut text: Vec<String>) -> Vec<String> {
    text.extend((!text.is_empty()).then(String::new));
    text
}
