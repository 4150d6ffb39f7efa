//! The GPU idles for long stretches, while the job does something else.

use rustc_hash::FxHashSet;

use super::{Account, Finding, Spot, WORTH_SAYING};
use crate::{
    analysis::report::{Evidence, cause::is_loading, spot::by_own_line},
    recording::{Activity, Site},
    units::{percent, seconds, time},
};

const FOR_A_LOADER: &str = "Give the data loader more workers (num_workers, persistent_workers=True), \
    or make each item cheaper: decode ahead of time, or on the GPU.";
const FOR_A_WAIT: &str =
    "Ask for the next input before it is needed, and add workers to whatever makes it.";
const FOR_WORK: &str =
    "Do this in a worker process, or on the GPU, or for the next step while the GPU runs this one.";

pub fn find(account: &Account<'_>) -> Vec<Finding> {
    let (stake, sites) = (account.idleness.host, &account.host_sites);
    if !account.is_at_least(stake, WORTH_SAYING) || account.is_stalled_by_syncs() {
        return Vec::new();
    }
    let time_of = |wanted: &dyn Fn(&Site) -> bool| {
        sites.iter().filter(|(site, _)| wanted(site)).fold(0, |sum, it| it.1.saturating_add(sum))
    };
    let (all, blocked) = (time_of(&|_| true), time_of(&|site| site.activity.is_blocked()));
    let advice = match time_of(&is_loading) > all / 2 {
        true => FOR_A_LOADER,
        false if blocked > all / 2 => FOR_A_WAIT,
        false => FOR_WORK,
    };

    // The culprit is the outermost function that leads to no launch.
    let launches = account.profile.calls().filter(|calls| calls.site.activity == Activity::Launch);
    let launching = FxHashSet::from_iter(
        launches.flat_map(|it| it.site.stack.frames()).map(|it| (&it.file, &it.name)),
    );
    let focus = |stacks| Spot::focus_past(stacks, |it| launching.contains(&(&it.file, &it.name)));
    let stacks = Vec::from_iter(sites.iter().map(|&(site, time)| (&site.stack, time)));
    let spot = focus(stacks.clone());

    let weight = |line: &[(_, u64)]| line.iter().fold(0, |sum, it| it.1.saturating_add(sum));
    let lines =
        by_own_line(stacks, weight).into_iter().take(3).filter(|line| weight(line) > all / 10);
    let lines = Vec::from_iter(lines.map(|line| (weight(&line), focus(line))));
    let is_news = |other: &Option<Spot>| {
        other.as_ref().map(|it| &it.line) != spot.as_ref().map(|it| &it.line)
    };
    let is_telling = |(part, other): &(u64, Option<Spot>)| {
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
        .saying(before_first_launch(account))
        .with("host_seconds", seconds(all));
    vec![finding]
}

fn before_first_launch(account: &Account<'_>) -> Option<String> {
    let first = account.pacings.iter().filter_map(|(_, pacing)| pacing.first_launch).min()?;
    let early = first.saturating_sub(account.profile.period().start + account.idleness.start_up);
    let from = seconds(first.saturating_add(account.profile.selection.offset));
    let from = (from * 1000.0).floor() / 1000.0;
    let is_later = from > seconds(account.profile.common_period().start);
    (is_later && early > account.idleness.host / 4 * 3).then(|| {
        format!("Most of that was before the first launch. `--from {from}` reports on the rest.")
    })
}
