//! Counts and times the steps that one kind of mark gives, in a size that does not grow with them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{
        names::Names,
        period::Period,
        prune,
        series::Grid,
        table::Table,
        thread_states::{Gaps, RecentThreadStates},
    },
    recording::{Activity, MILLISECOND, Site, Sum},
};

/// Lengths are kept to this many binary digits, which is a tenth of a percent.
const PRECISION: u32 = 11;
/// Beyond this many listed steps, only the longest in each slice of time stays.
const MAX_LISTED: usize = 4096;
const MAX_LATEST: usize = 256;
/// Of the steps that are at least this long, so many of the longest are kept with what was done.
const MIN_LONG_STEP: u64 = 50 * MILLISECOND;
const MAX_LONG_STEPS: usize = 64;

#[derive(Clone, Copy)]
pub struct Step {
    /// From 1, among those that are counted.
    pub number: u64,
    pub period: Period,
}

pub struct LongStep {
    pub step: Step,
    /// The thread's time in each state, and the count of each launch.
    pub sites: FxHashMap<Site, u64>,
}

/// What a thread did since the last checkpoint.
pub struct Interval<'a> {
    pub states: &'a RecentThreadStates,
    pub names: &'a Names,
    pub thread: u32,
    pub launches: Vec<Sum>,
}

impl Interval<'_> {
    fn states(&self, periods: impl Iterator<Item = Period>) -> impl Iterator<Item = (Site, u64)> {
        let mut gaps = Gaps::default();
        periods.filter(|period| period.length() > 0).for_each(|period| gaps.push(period));
        let parts = self.states.explain(&gaps, self.thread, self.names).into_iter();
        parts.filter_map(|part| Some((part.site?, part.time)))
    }

    fn add_to(&self, sites: &mut FxHashMap<Site, u64>, period: Period) {
        // A sum that reaches outside it has launches of other steps.
        let launches = self.launches.iter();
        let inside = launches.filter(|sum| period.contains(sum.first) && period.contains(sum.last));
        let launches = inside.map(|sum| (sum.site.clone(), sum.weighted_count()));
        for (site, amount) in self.states([period].into_iter()).chain(launches) {
            let total = sites.entry(site).or_default();
            *total = total.saturating_add(amount);
        }
    }
}

#[derive(Default)]
pub struct StepClock {
    pub count: u64,
    /// How many of those have a known length, and the sum of the lengths.
    pub timed: u64,
    pub total_time: u64,
    /// The thread's time in each state, in all the timed steps.
    pub states: Table<Site, u64>,
    /// In order.
    pub listed: Vec<Step>,
    /// In order, with none left out.
    pub latest: VecDeque<Period>,
    pub longest: Vec<LongStep>,
    /// How many steps had each length.
    lengths: BTreeMap<u64, u64>,
    /// The start of the step that is under way, and what was done in it up to the last checkpoint.
    start: Option<u64>,
    so_far: Option<(u64, FxHashMap<Site, u64>)>,
    /// Since the last checkpoint. Each with whether the next began as it ended.
    finished: Vec<(Step, bool)>,
}

impl StepClock {
    /// The length that this share of the timed steps do not exceed. Between two, it is interpolated.
    pub fn quantile(&self, share: f64) -> u64 {
        let position = share * self.timed.saturating_sub(1) as f64;
        let [below, above] = [position.floor(), position.ceil()].map(|index| {
            let mut seen = 0;
            let mut lengths = self.lengths.iter();
            let found = lengths.find(|&(_, &count)| {
                seen += count;
                seen > index as u64
            });
            found.map_or(0, |(&length, _)| length)
        });
        below.saturating_add(((above - below) as f64 * position.fract()) as u64)
    }

    pub fn median(&self) -> u64 {
        self.quantile(0.5)
    }

    /// How many steps were at least this long.
    pub fn count_from(&self, length: u64) -> u64 {
        self.lengths.range(length..).map(|(_, count)| count).sum()
    }

    pub(super) fn begin(&mut self, time: u64, window: Period) {
        self.finish_step(time, window, true);
        if window.contains(time) {
            self.count += 1;
            self.start = Some(time);
        }
    }

    /// The step ends, and no other begins.
    pub(super) fn end(&mut self, time: u64, window: Period) {
        self.finish_step(time, window, false);
    }

    pub(super) fn lose_step(&mut self) {
        self.start = None;
    }

    fn finish_step(&mut self, end: u64, window: Period, has_next: bool) {
        let Some(start) = self.start.take().filter(|&start| start <= end && end <= window.end)
        else {
            return;
        };
        let step = Step { number: self.count, period: Period { start, end } };
        let length = step.period.length();
        let unit = 1 << (u64::BITS - length.leading_zeros()).saturating_sub(PRECISION);
        *self.lengths.entry(length.saturating_add(unit / 2) / unit * unit).or_default() += 1;
        self.timed += 1;
        self.total_time = self.total_time.saturating_add(length);
        self.finished.push((step, has_next));
        if self.latest.len() == MAX_LATEST {
            self.latest.pop_front();
        }
        self.latest.push_back(step.period);
        self.listed.push(step);
        if self.listed.len() > MAX_LISTED {
            let width = Grid::covering(end.saturating_sub(window.start)).width;
            let slice = |step: &Step| step.period.start / width;
            let slices = self.listed.chunk_by(|one, other| slice(one) == slice(other));
            let longest =
                slices.filter_map(|steps| steps.iter().max_by_key(|step| step.period.length()));
            self.listed = longest.copied().collect();
        }
    }

    /// `period` lies between two checkpoints.
    pub(super) fn close_interval(&mut self, period: Period, interval: Option<&Interval<'_>>) {
        let finished = std::mem::take(&mut self.finished);
        let Some(interval) = interval.filter(|_| !finished.is_empty() || self.start.is_some())
        else {
            return;
        };
        let add = |total: &mut u64, time: u64| *total = total.saturating_add(time);
        let parts = finished.iter().map(|(step, _)| step.period.clip(period));
        self.states.update_all(interval.states(parts), add);
        for (step, has_next) in finished {
            let earlier = self.so_far.take_if(|(start, _)| *start == step.period.start);
            let mut sites = earlier.map(|(_, sites)| sites).unwrap_or_default();
            let states = sites.iter().filter(|(site, _)| site.activity != Activity::Launch);
            self.states.update_all(states.map(|(site, &time)| (site.clone(), time)), add);
            // The last of an epoch also has the end of its loader.
            if has_next && self.make_room(step.period.length()) {
                interval.add_to(&mut sites, step.period.clip(period));
                self.longest.push(LongStep { step, sites });
            }
        }
        self.so_far.take_if(|(start, _)| Some(*start) != self.start);
        if let Some(start) = self.start {
            let (_, sites) = self.so_far.get_or_insert_with(|| (start, FxHashMap::default()));
            interval.add_to(sites, period.cut(start).1);
        }
    }

    /// Whether some long steps may not have been kept.
    pub fn is_full(&self) -> bool {
        self.longest.len() == MAX_LONG_STEPS
    }

    /// Returns whether a step of this length is among the longest.
    fn make_room(&mut self, length: u64) -> bool {
        if length >= MIN_LONG_STEP && self.is_full() {
            self.longest.sort_by_key(|long| Reverse(long.step.period.length()));
            self.longest.pop_if(|long| long.step.period.length() < length);
        }
        length >= MIN_LONG_STEP && !self.is_full()
    }

    pub(super) fn prune(&mut self) {
        let depth = |site: &Site| site.stack.depth();
        for (site, time) in prune::take_lightest(&mut *self.states, depth, |&time| time) {
            let total =
                self.states.entry(Site { stack: prune::placeholder(), ..site }).or_default();
            *total = total.saturating_add(time);
        }
    }
}
