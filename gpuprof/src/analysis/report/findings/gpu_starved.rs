//! The GPU is idle for long stretches, while the job does something else on the host.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde_derive::Serialize;

use super::rule::{Evidence, Finding, Rule};
use crate::{
    analysis::{
        driver_calls,
        report::{
            data_loaders::{self, Workers},
            hotspot::{Hotspot, group_by_own_line},
            idle_breakdown::IdleBreakdown,
        },
    },
    frameworks::Loading,
    recording::{Activity, DataKind, Detail, SUM_PERIOD, Site, Stack},
    units::{percent, seconds, time},
};

/// The idle time in gaps of over 1 ms that the job spent working or waiting on the host.
const MIN_PERCENT: u64 = 10;
/// The lines that the evidence lists: at most so many, each with over one part in so many of the gaps.
const MAX_LINES: usize = 3;
const LINE_SHARE: u64 = 10;
/// Loader workers that were started this many times are being started for each epoch.
const MIN_EPOCHS: usize = 3;

const ADVICE_FOR_A_WAIT: &str =
    "Request the next input before it is needed, and add workers to whatever produces it.";
const ADVICE_FOR_A_SLEEP: &str = "Shorten or remove the sleep. If it polls for something, wait for that \
    directly, or give the GPU its next work first.";
const ADVICE_FOR_WORK: &str = "Move this work to a worker process or to the GPU, or overlap it with \
    the GPU's work by preparing the next step early.";

/// Its line is where most of the gaps went.
#[derive(Serialize)]
pub struct GpuStarved {
    /// The time in those gaps.
    pub host_seconds: f64,
}

impl Rule for GpuStarved {
    const KIND: &'static str = "gpu-starved";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let stake = breakdown.idle.host;
        if !breakdown.is_at_least(stake, MIN_PERCENT) || breakdown.is_stalled_by_syncs() {
            return Vec::new();
        }
        let sites = &breakdown.host_sites;
        let all = sum_of_times(sites);
        let blocked = sum_of_times(sites.iter().filter(|(site, _)| site.activity.is_blocked()));
        let asleep = sites.iter().filter(|(site, _)| site.activity == Activity::Sleeping);
        let advice = match main_loading(sites, all) {
            Some(loading) => loader_advice(loading, data_loaders::workers(breakdown.profile)),
            None if sum_of_times(asleep) > all / 2 => ADVICE_FOR_A_SLEEP.into(),
            None if blocked > all / 2 => ADVICE_FOR_A_WAIT.into(),
            None => ADVICE_FOR_WORK.into(),
        };
        let (hotspot, other_lines) = lines(breakdown, all);
        let figures = Self { host_seconds: seconds(all) };
        let finding = Finding::new(figures, "The GPU waits for the host", advice)
            .with_stake(stake)
            .estimated_if(breakdown.is_estimated())
            .at(hotspot)
            .with_evidence([describe_gaps(breakdown, all, blocked)])
            .with_evidence(other_lines)
            .with_evidence(before_first_launch(breakdown, all));
        vec![finding]
    }
}

fn sum_of_times<'a, T: 'a>(times: impl IntoIterator<Item = &'a (T, u64)>) -> u64 {
    times.into_iter().map(|(_, time)| *time).fold(0, u64::saturating_add)
}

/// The line to blame, and evidence on the lines among which `all` the time is divided.
fn lines<'a>(breakdown: &IdleBreakdown<'a>, all: u64) -> (Option<Hotspot>, Vec<Evidence>) {
    let ownership = breakdown.ownership();
    // The function to name is the outermost that leads to no launch.
    let launches =
        driver_calls(breakdown.profile).filter(|calls| calls.site.activity == Activity::Launch);
    let frames = launches.flat_map(|calls| calls.site.stack.hiding_native().frames());
    let launching = FxHashSet::from_iter(frames.map(|frame| (&frame.file, &frame.name)));
    let main_line = |stacks: Vec<(&'a Stack, u64)>| {
        Hotspot::among_skipping(stacks, ownership, |frame| {
            launching.contains(&(&frame.file, &frame.name))
        })
    };
    let stacks =
        Vec::from_iter(breakdown.host_sites.iter().map(|&(site, time)| (&site.stack, time)));
    let blamed = main_line(stacks.clone());

    let lines = group_by_own_line(stacks, ownership, |line| sum_of_times(line));
    let evidence = lines.into_iter().take(MAX_LINES).filter_map(|line| {
        let part = Some(sum_of_times(&line)).filter(|&part| part > all / LINE_SHARE)?;
        let hotspot = main_line(line)?;
        let is_blamed = blamed.as_ref().is_some_and(|blamed| blamed.line == hotspot.line);
        (!is_blamed || part < all / 2)
            .then(|| Evidence::at(format!("{} of that was at", percent(part, all)), Some(hotspot)))
    });
    let evidence = evidence.collect();
    (blamed, evidence)
}

fn describe_gaps(breakdown: &IdleBreakdown<'_>, all: u64, blocked: u64) -> String {
    let mut text = if breakdown.is_estimated() {
        format!("Launches paused for {} in all, while the job ran CPU code or waited.", time(all))
    } else {
        format!("The GPU had no work for {}, in gaps of over 1 ms.", time(all))
    };
    // A trace cannot tell running from being blocked.
    if breakdown.profile.can_hold(DataKind::Waits) {
        let share = percent(blocked, all);
        text += &format!(" The job was blocked for {share} of that, and ran for the rest.");
    }
    text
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

/// A trace does not show the `workers`.
fn loader_advice(loading: Loading, workers: Option<Workers>) -> String {
    const PERSIST: &str =
        "The DataLoader restarts its workers for each epoch. Give it persistent_workers=True.";
    const CHEAPER: &str = "or make each item cheaper: decode ahead of time, or on the GPU.";
    match (loading, workers) {
        (Loading::Fetching, _) => format!(
            "The DataLoader has num_workers=0, so the loop makes each batch itself. Set \
             num_workers to 2 or more, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, Some(Workers { at_once, in_all }))
            if in_all >= MIN_EPOCHS * at_once =>
        {
            format!("{PERSIST} If the loop still waits, raise num_workers, {CHEAPER}")
        }
        (Loading::AwaitingWorkers, Some(Workers { at_once, .. })) => format!(
            "The DataLoader has too few workers to keep up: the job had {at_once}. Raise \
             num_workers, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, None) => format!(
            "The DataLoader's workers do not keep up. Raise num_workers, {CHEAPER} If the loop \
             waits at the start of each epoch, give the DataLoader persistent_workers=True."
        ),
        (Loading::RestartingWorkers, _) => PERSIST.into(),
        (Loading::Other, _) => {
            format!("Load in a DataLoader with more workers (num_workers), {CHEAPER}")
        }
    }
}

/// Says so if over three quarters of `all` the time came before the first launch.
fn before_first_launch(breakdown: &IdleBreakdown<'_>, all: u64) -> Option<String> {
    let profile = breakdown.profile;
    let first = breakdown.histories.iter().filter_map(|(_, history)| history.first_launch).min()?;
    let early = breakdown.host_sites.iter().filter(|(site, _)| {
        let span = profile.span_of(site, Detail::default());
        span.is_some_and(|span| span.end <= first.saturating_add(SUM_PERIOD))
    });
    let early = sum_of_times(early).min(first.saturating_sub(profile.period().start));
    let from = seconds(first.saturating_add(profile.selection.offset));
    let from = (from * 1000.0).floor() / 1000.0;
    let is_later = from > seconds(profile.common_period().start);
    (is_later && early > all / 4 * 3).then(|| {
        format!("Most of that was before the first launch. Pass `--from {from}` to leave it out.")
    })
}
