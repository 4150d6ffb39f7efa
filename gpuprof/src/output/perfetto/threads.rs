//! What each thread did: timed stacks, summed ones, and pauses in launching.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    groups::{Groups, Owner},
    lanes::Lanes,
};
use crate::{
    analysis::{Accrual, Node, Period},
    output::labels,
    recording::{Activity, DataKind, Origin, Pause, SUM_PERIOD, Site, Sum, Wait},
};

/// The outermost slice of each period's sums.
const SUMMED: &str = "[summed over 100 ms]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    Timed,
    Summed,
    Pauses,
}

#[derive(Default)]
pub struct Threads {
    /// By thread key.
    rows: BTreeMap<(u32, Row), Lanes>,
    open_waits: BTreeMap<u32, Wait>,
    /// By the period's number and the thread, until no more are expected.
    sums: BTreeMap<(u64, u32), FxHashMap<Site, u64>>,
}

impl Threads {
    pub fn add_wait(&mut self, wait: &Wait, groups: &mut Groups<'_, '_>) {
        let thread = wait.site.thread;
        let Some(end) = wait.end else { return drop(self.open_waits.insert(thread, wait.clone())) };
        self.open_waits.remove(&thread);
        let period = Period { start: wait.start, end }.clip(groups.window);
        if period.length() > 0 && groups.profile.is_thread_selected(thread) {
            let category =
                if groups.profile.can_hold(DataKind::TimedWaits) { "timed" } else { "sampled" };
            let frames = frames(&wait.site, groups);
            let lane = self.row(thread, Row::Timed, groups).free_at(period.start, groups.writer());
            lane.add_stack(period, category, frames, groups.writer());
        }
    }

    /// Takes the sum of a state.
    pub fn add_sum(&mut self, sum: &Sum, groups: &Groups<'_, '_>) {
        let time =
            Accrual::from(Period::of_sum(sum).0).within(groups.requested, sum.weighted_duration());
        if time > 0 && groups.profile.is_thread_selected(sum.site.thread) {
            let number = sum.first.max(groups.window.start) / SUM_PERIOD;
            let sums = self.sums.entry((number, sum.site.thread)).or_default();
            let total = sums.entry(sum.site.clone()).or_default();
            *total = total.saturating_add(time);
        }
    }

    pub fn add_pause(&mut self, pause: &Pause, groups: &mut Groups<'_, '_>) {
        let period = Period { start: pause.start, end: pause.end }.clip(groups.window);
        if period.length() > 0 && groups.profile.is_thread_selected(pause.thread) {
            let row = self.row(pause.thread, Row::Pauses, groups);
            row.add(period, ["pause", "no launches"], &[], groups.writer());
        }
    }

    /// Writes the sums of the periods before `time`, each as a small flame graph.
    pub fn flush_before(&mut self, time: u64, groups: &mut Groups<'_, '_>) {
        let later = self.sums.split_off(&(time / SUM_PERIOD, 0));
        for ((number, thread), sums) in std::mem::replace(&mut self.sums, later) {
            let mut stacks =
                Vec::from_iter(sums.iter().map(|(site, &time)| (frames(site, groups), time)));
            stacks.sort_unstable();
            let start = (number * SUM_PERIOD).max(groups.window.start);
            // What began in one period may reach into the next, and then pushes it on a little.
            let latest = start.saturating_add(SUM_PERIOD);
            let lane = self.row(thread, Row::Summed, groups).free_at(latest, groups.writer());
            for (mut frames, time) in stacks {
                frames.insert(0, SUMMED.into());
                let start = start.max(lane.until);
                let period = Period { start, end: start.saturating_add(time) };
                lane.add_stack(period, "summed", frames, groups.writer());
            }
            lane.close(0, groups.writer());
        }
    }

    pub fn finish(mut self, groups: &mut Groups<'_, '_>) {
        for wait in std::mem::take(&mut self.open_waits).into_values() {
            self.add_wait(&Wait { end: Some(groups.window.end), ..wait }, groups);
        }
        self.flush_before(u64::MAX, groups);
        self.rows.values_mut().for_each(|row| row.finish(groups.writer()));
    }

    fn row(&mut self, thread: u32, row: Row, groups: &mut Groups<'_, '_>) -> &mut Lanes {
        self.rows.entry((thread, row)).or_insert_with(|| {
            let name = match row {
                Row::Timed if groups.profile.origin() == Origin::Trace => "stacks (traced)",
                Row::Timed if !groups.profile.can_hold(DataKind::TimedWaits) => "waits (sampled)",
                Row::Timed => "waits over 1 ms (timed)",
                Row::Summed => "summed CPU samples and short waits (in no order)",
                Row::Pauses => "pauses in launching (timed)",
            };
            // The viewer shows a thread's rows without the thread's name.
            let label = groups.label(Owner::Thread(thread)).unwrap_or("unknown thread".into());
            let owner = label.rsplit_once(" (tid ").map_or(&*label, |(name, _)| name);
            Lanes::new(groups.track(Owner::Thread(thread)), format!("{owner}: {name}"))
        })
    }
}

/// Outermost first, and ending in the wait if it is one.
fn frames(site: &Site, groups: &Groups<'_, '_>) -> Vec<String> {
    let mut frames = Vec::from_iter(groups.shown(&site.stack).frames().map(labels::frame));
    frames.reverse();
    match site.activity {
        Activity::Running | Activity::Traced if !frames.is_empty() => {}
        Activity::Running | Activity::Traced => frames.push(labels::place(None)),
        wait => frames.push(labels::node(Node::Wait(wait))),
    }
    frames
}
