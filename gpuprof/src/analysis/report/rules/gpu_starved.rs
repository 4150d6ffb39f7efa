//! The GPU idles for long stretches, while the job does something else.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Finding, Hotspot, IdleBreakdown, WORTH_SAYING};
use crate::{
    analysis::report::{Evidence, advice, loaders, spot::by_own_line},
    frameworks::Loading,
    recording::{Activity, Detail, SUM_PERIOD, Site},
    units::{percent, seconds, time},
};

const FOR_A_WAIT: &str =
    "Ask for the next input before it is needed, and add workers to whatever makes it.";
const FOR_WORK: &str =
    "Do this in a worker process, or on the GPU, or for the next step while the GPU runs this one.";

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let stake = account.idleness.host;
    let sites = &account.host_sites;
    if !account.is_at_least(stake, WORTH_SAYING) || account.is_stalled_by_syncs() {
        return Vec::new();
    }
    let time_of = |wanted: &dyn Fn(&Site) -> bool| {
        sites.iter().filter(|(site, _)| wanted(site)).fold(0, |sum, it| it.1.saturating_add(sum))
    };
    let all = time_of(&|_| true);
    let blocked = time_of(&|site| site.activity.is_blocked());
    let advice = match main_loading(sites, all) {
        Some(loading) => advice::for_loader(loading, loaders::workers(account.profile)),
        None if blocked > all / 2 => FOR_A_WAIT.into(),
        None => FOR_WORK.into(),
    };

    // The culprit is the outermost function that leads to no launch.
    let launches = account.profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
    let launching = FxHashSet::from_iter(
        launches.flat_map(|it| it.site.stack.frames()).map(|it| (&it.file, &it.name)),
    );
    let focus = |stacks| {
        Hotspot::focus_past(stacks, account.ownership(), |it| {
            launching.contains(&(&it.file, &it.name))
        })
    };
    let stacks = Vec::from_iter(sites.iter().map(|&(site, time)| (&site.stack, time)));
    let spot = focus(stacks.clone());

    let weight = |line: &[(_, u64)]| line.iter().fold(0, |sum, it| it.1.saturating_add(sum));
    let lines = by_own_line(stacks, account.ownership(), weight)
        .into_iter()
        .take(3)
        .filter(|line| weight(line) > all / 10);
    let lines = Vec::from_iter(lines.map(|line| (weight(&line), focus(line))));
    let is_news = |other: &Option<Hotspot>| {
        other.as_ref().map(|it| &it.line) != spot.as_ref().map(|it| &it.line)
    };
    let is_telling = |(part, other): &(u64, Option<Hotspot>)| {
        other.is_some() && (is_news(other) || *part < all / 2)
    };
    let others = lines.into_iter().filter(is_telling);
    let others = others
        .map(|(part, other)| Evidence::at(format!("{} of that was at", percent(part, all)), other));
    let others = Vec::from_iter(others);

    let doing = match account.profile.trace_note() {
        Some(_) => String::new(),
        None => {
            format!(" It was blocked for {} of that, and ran for the rest.", percent(blocked, all))
        }
    };
    let gaps = match account.is_estimated() {
        true => format!(
            "The job paused its launches for {} to work or wait on the host.{doing}",
            time(all)
        ),
        false => {
            format!("The GPU had no work for {}, in gaps of over 1 ms.{doing}", time(all))
        }
    };
    let finding = Finding::new("gpu-starved", "The GPU waits for the host", advice)
        .costing(stake, account.is_estimated())
        .at(spot)
        .saying([gaps])
        .showing(others)
        .saying(before_first_launch(account, all))
        .with("host_seconds", seconds(all));
    vec![finding]
}

/// What the loop mostly did in its data loader, if most of `all` the time was there.
fn main_loading(sites: &[(&Site, u64)], all: u64) -> Option<Loading> {
    let mut kinds = BTreeMap::<Loading, u64>::new();
    for &(site, time) in sites {
        if let Some(loading) = Loading::of(&site.stack) {
            let total = kinds.entry(loading).or_default();
            *total = total.saturating_add(time);
        }
    }
    let loading = kinds.values().copied().fold(0, u64::saturating_add);
    let (kind, _) = kinds.into_iter().max_by_key(|&(_, time)| time)?;
    (loading > all / 2).then_some(kind)
}

fn before_first_launch(account: &IdleBreakdown<'_>, all: u64) -> Option<String> {
    let first = account.pacings.iter().filter_map(|(_, pacing)| pacing.first_launch).min()?;
    let early = |&(site, time): &(&Site, u64)| {
        let span = account.profile.span_of(site, Detail::default())?;
        (span.end <= first.saturating_add(SUM_PERIOD)).then_some(time)
    };
    let early = account.host_sites.iter().filter_map(early).fold(0, u64::saturating_add);
    let early = early.min(first.saturating_sub(account.profile.period().start));
    let from = seconds(first.saturating_add(account.profile.selection.offset));
    let from = (from * 1000.0).floor() / 1000.0;
    let is_later = from > seconds(account.profile.common_period().start);
    (is_later && early > all / 4 * 3).then(|| {
        format!("Most of that was before the first launch. `--from {from}` reports on the rest.")
    })
}
