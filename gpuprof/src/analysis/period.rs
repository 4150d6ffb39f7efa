//! Periods of time, and ways to divide an amount of it.

use crate::recording::{SUM_PERIOD, Sum};

/// A span of the recording's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: u64,
    pub end: u64,
}

impl Period {
    /// When a sum's events took place, and the share of that time which they took up.
    pub fn of_sum(sum: &Sum) -> (Self, f64) {
        let end = sum.last.saturating_add((sum.duration / sum.count.max(1)).clamp(1, SUM_PERIOD));
        let period = Self { start: sum.first, end };
        (period, sum.weighted_duration() as f64 / period.length().max(1) as f64)
    }

    /// When a sum's events began.
    pub fn of_starts(sum: &Sum) -> Self {
        Self { start: sum.first, end: sum.last.saturating_add(1) }
    }

    pub fn instant(time: u64) -> Self {
        Self { start: time, end: time }
    }

    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn contains(self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// Its part in `window`, which may be empty.
    pub fn clip(self, window: Self) -> Self {
        window.cut(self.start).1.cut(self.end).0
    }

    /// One of its four equal parts, counting from 0.
    pub fn quarter(self, index: u64) -> Self {
        let start = self.start + self.length() / 4 * index;
        Self { start, end: start + self.length() / 4 }
    }

    /// From the earlier start to the later end.
    pub fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The same, with times counted from `origin`.
    pub fn since(self, origin: u64) -> Self {
        Self { start: self.start.saturating_sub(origin), end: self.end.saturating_sub(origin) }
    }

    /// Its parts that none of `others` covers. Those must be in the order of their starts.
    pub fn outside(self, others: &[Self]) -> Vec<Self> {
        let mut parts = Vec::new();
        let mut rest = self;
        for other in others.iter().take_while(|other| other.start < self.end) {
            parts.push(rest.cut(other.start).0);
            rest = rest.cut(other.end.max(other.start)).1;
        }
        parts.push(rest);
        parts.retain(|part| part.length() > 0);
        parts
    }

    /// Its parts before and from `time`. Either may be empty.
    pub fn cut(self, time: u64) -> (Self, Self) {
        let time = time.max(self.start).min(self.end);
        (Self { end: time, ..self }, Self { start: time, ..self })
    }
}

/// Divides `amount` by weight, so that the parts add up to it exactly.
pub fn split<T>(amount: u64, weighted: Vec<(T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let total: u128 = weighted.iter().map(|&(_, weight)| u128::from(weight)).sum();
    let mut seen = 0;
    let mut given = 0;
    weighted.into_iter().filter_map(move |(item, weight)| {
        seen += u128::from(weight);
        let product = u128::from(amount).saturating_mul(seen);
        // Dividing is several times as quick in 64 bits.
        let due = match (u64::try_from(product), u64::try_from(total)) {
            (Ok(product), Ok(total)) => product.checked_div(total)?,
            _ => product.checked_div(total)? as u64,
        };
        let part = due.saturating_sub(std::mem::replace(&mut given, due));
        (part > 0).then_some((item, part))
    })
}

/// `weighted`, unless it has no weight to [`split`] by. `fallback` then takes it all.
pub fn weights_or<T>(weighted: Vec<(T, u64)>, fallback: T) -> Vec<(T, u64)> {
    if weighted.iter().any(|&(_, weight)| weight > 0) { weighted } else { vec![(fallback, 1)] }
}
