//! Amounts over time: the part that lies in a window, and how it is spread there.

use std::ops::RangeInclusive;

use super::period::{Period, split};

/// A window is cut into at most this many slices, and over half as many.
const MAX_SLICES: u64 = 512;

/// The time that a profile counts, and whether it keeps its totals by slice.
#[derive(Clone, Copy)]
pub struct Scope {
    pub window: Period,
    pub keeps_slices: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self { window: Period { start: 0, end: u64::MAX }, keeps_slices: false }
    }
}

/// Slices of equal width. The last may reach beyond the end.
#[derive(Clone, Copy)]
pub struct Grid {
    /// A power of two, so that a series can be made coarser as the recording grows.
    pub width: u64,
    pub count: usize,
    /// The time from the grid's start to that of the series that is put on it.
    pub delay: u64,
}

impl Grid {
    pub fn covering(duration: u64) -> Self {
        let width = duration.div_ceil(MAX_SLICES).next_power_of_two();
        Self { width, count: duration.div_ceil(width).max(1) as usize, delay: 0 }
    }

    pub fn slice_of(self, time: u64) -> usize {
        ((time.saturating_add(self.delay) / self.width) as usize).min(self.count - 1)
    }
}

/// When an amount accrued: over `period`, in proportion to `measure` of its parts.
#[derive(Clone, Copy)]
pub struct Accrual<'a> {
    pub period: Period,
    pub measure: &'a dyn Fn(Period) -> u64,
}

impl From<Period> for Accrual<'_> {
    fn from(period: Period) -> Self {
        Self { period, measure: &Period::length }
    }
}

impl Accrual<'_> {
    /// How much of `amount` had accrued before `time`. Differences of these always add up.
    fn before(self, time: u64, amount: u64) -> u64 {
        match time {
            _ if time <= self.period.start => 0,
            _ if time >= self.period.end => amount,
            _ => {
                let [part, all] = [self.period.cut(time).0, self.period].map(self.measure);
                (u128::from(amount) * u128::from(part)).checked_div(all.into()).unwrap_or(0) as u64
            }
        }
    }

    pub fn within(self, window: Period, amount: u64) -> u64 {
        self.before(window.end, amount).saturating_sub(self.before(window.start, amount))
    }
}

/// An amount, and its parts by slice if those are kept.
#[derive(Clone, Default)]
pub struct Series {
    pub total: u64,
    width: u64,
    /// Each with its slice's start, from that of the window. A slice may come more than once.
    parts: Vec<(u64, u64)>,
}

impl Series {
    /// Adds what lies in the window.
    pub fn add(&mut self, scope: Scope, when: Accrual<'_>, amount: u64) {
        let inside = when.within(scope.window, amount);
        self.total = self.total.saturating_add(inside);
        if !scope.keeps_slices || inside == 0 {
            return;
        }
        let origin = scope.window.start;
        let Period { start, end } = when.period.clip(scope.window).since(origin);
        self.widen(Grid::covering(end).width);
        let mut slice = start - start % self.width;
        loop {
            let next = slice.saturating_add(self.width);
            let part = Period { start: slice + origin, end: next.saturating_add(origin) };
            self.push(slice, when.within(part.clip(scope.window), amount));
            slice = next;
            if slice >= end {
                return;
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.total = self.total.saturating_add(other.total);
        self.widen(other.width);
        other.parts.into_iter().for_each(|(time, part)| self.push(time, part));
    }

    /// Keeps its shape.
    pub fn scale_to(&mut self, total: u64) {
        self.total = total;
        self.parts = split(total, std::mem::take(&mut self.parts)).collect();
    }

    /// The slices that have any of it, in order, each with its part.
    pub fn on(&self, grid: Grid) -> Vec<(usize, u64)> {
        summed(self.parts.iter().map(|&(time, part)| (grid.slice_of(time), part)).collect())
    }

    fn push(&mut self, time: u64, part: u64) {
        let slice = time - time % self.width;
        match self.parts.last_mut() {
            Some(last) if last.0 == slice => last.1 = last.1.saturating_add(part),
            _ => self.parts.extend((part > 0).then_some((slice, part))),
        }
        if self.parts.len() > 2 * MAX_SLICES as usize {
            self.merge_parts();
        }
    }

    fn widen(&mut self, width: u64) {
        if width > self.width {
            self.width = width;
            self.merge_parts();
        }
    }

    fn merge_parts(&mut self) {
        self.parts.iter_mut().for_each(|(time, _)| *time -= *time % self.width);
        self.parts = summed(std::mem::take(&mut self.parts));
    }
}

fn summed<K: Ord + Copy>(mut parts: Vec<(K, u64)>) -> Vec<(K, u64)> {
    parts.sort_by_key(|part| part.0);
    parts.dedup_by(|next, kept| {
        kept.1 = kept.1.saturating_add(if next.0 == kept.0 { next.1 } else { 0 });
        next.0 == kept.0
    });
    parts
}

/// How a weight accrued over time, for a profile that keeps slices.
#[derive(Clone, Copy)]
pub enum History<'a> {
    Accrued(&'a Series),
    /// It is a level, which these raised and lowered. What was there at the start rose at once.
    Held {
        raised: &'a Series,
        lowered: &'a Series,
    },
    Unknown,
}

/// The lowest and highest values that something had in each slice, such as memory in use.
#[derive(Clone, Default)]
pub struct Levels {
    width: u64,
    /// In order. Times are from the start of the window.
    pub slices: Vec<Level>,
}

#[derive(Clone, Copy)]
pub struct Level {
    pub time: u64,
    pub lowest: u64,
    pub highest: u64,
    pub latest: u64,
}

impl Levels {
    /// Values must come in the order of time.
    pub fn add(&mut self, window: Period, time: u64, value: u64) {
        if !window.contains(time) {
            return;
        }
        let time = time - window.start;
        self.slices.push(Level { time, lowest: value, highest: value, latest: value });
        let width = Grid::covering(time).width.max(self.width);
        let is_wider = std::mem::replace(&mut self.width, width) < width;
        let mut tail =
            self.slices.split_off(if is_wider { 0 } else { self.slices.len().max(2) - 2 });
        tail.dedup_by(|next, kept| {
            let is_same = next.time / width <= kept.time / width;
            if is_same {
                kept.lowest = kept.lowest.min(next.lowest);
                kept.latest = next.latest;
                kept.highest = kept.highest.max(next.highest);
            }
            is_same
        });
        self.slices.extend(tail);
    }

    /// From the lowest to the highest in `period`, with the value that it began with.
    pub(super) fn during(&self, period: Period) -> Option<RangeInclusive<u64>> {
        let (before, rest) =
            self.slices.split_at(self.slices.partition_point(|level| level.time < period.start));
        let inside = rest
            .iter()
            .take_while(|level| level.time < period.end)
            .map(|level| (level.lowest, level.highest));
        let all = before.last().map(|level| (level.latest, level.latest)).into_iter().chain(inside);
        all.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|(lowest, highest)| lowest..=highest)
    }

    /// The lowest value in each quarter of `span`. The very end is left out, where a job that is done
    /// frees what it has kept.
    pub(super) fn floors(&self, span: Period) -> [Option<u64>; 4] {
        let last = span.quarter(3);
        let before_end = Period { end: last.start.midpoint(last.end), ..span };
        [0, 1, 2, 3].map(|index| Some(*self.during(span.quarter(index).clip(before_end))?.start()))
    }

    /// The highest value in each slice. One with no value has the latest, from the first on.
    pub fn on(&self, grid: Grid) -> Vec<Option<u64>> {
        let mut levels = self.slices.iter().peekable();
        let mut latest = None;
        let highest = |slice| {
            let mut highest = None;
            while let Some(level) = levels.next_if(|level| grid.slice_of(level.time) <= slice) {
                highest = highest.max(Some(level.highest));
                latest = Some(level.latest);
            }
            highest.or(latest)
        };
        (0..grid.count).map(highest).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::{Grid, Period, Scope, Series};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn slices_and_windows_add_up_to_the_whole(
            amounts in vec((0..100_000u64, 0..3000u64, 0..1000u64), 0..50),
            cut in 1..100_000u64,
        ) {
            let series = |start, end| {
                let scope = Scope { window: Period { start, end }, keeps_slices: true };
                let mut series = Series::default();
                for &(start, length, amount) in &amounts {
                    series.add(scope, Period { start, end: start + length }.into(), amount);
                }
                series
            };
            let whole = series(0, 104_000);
            let early = series(0, cut);
            let late = series(cut, 104_000);
            prop_assert_eq!(whole.total, amounts.iter().map(|&(_, _, amount)| amount).sum::<u64>());
            prop_assert_eq!(early.total + late.total, whole.total);
            prop_assert_eq!(late.on(Grid::covering(104_000 - cut)).iter().map(|&(_, part)| part).sum::<u64>(), late.total);

            let grid = Grid::covering(104_000);
            let slices = whole.on(grid).into_iter().filter(|&(slice, _)| (slice as u64) < cut / grid.width);
            prop_assert_eq!(slices.map(|(_, part)| part).sum::<u64>(), series(0, cut - cut % grid.width).total);
        }
    }
}
