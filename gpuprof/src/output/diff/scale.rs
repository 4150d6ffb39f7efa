//! Makes the weights of runs of different lengths comparable, and writes them.

use super::side::Side;
use crate::{
    analysis::StepSource,
    output::folded::Measure,
    recording::SECOND,
    units::{BYTE_UNITS, TIME_UNITS, counted, fractional, grouped, three_digits, time},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Normalization {
    Second,
    /// Each side as 100%.
    Whole,
    /// Totals, as they are.
    Run,
    /// With the number of steps in each, and what they were found by if they were not given.
    Step([u64; 2], Option<StepSource>),
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub per: Normalization,
    pub measure: Measure,
}

impl Scale {
    /// What to multiply a side's weights by.
    pub fn factor(self, index: usize, side: &Side) -> f64 {
        let divisor = match self.per {
            Normalization::Second => side.duration.unwrap_or(0) as f64 / SECOND as f64,
            Normalization::Whole => side.folded.lines().map(|line| line.1).sum::<f64>() / 100.0,
            Normalization::Run => 1.0,
            Normalization::Step(steps, _) => steps[index] as f64,
        };
        if divisor > 0.0 { divisor.recip() } else { 0.0 }
    }

    pub fn explain(self, sides: &[Side; 2]) -> String {
        let [before, after] = sides.each_ref().map(|side| side.duration.map(time));
        let lengths = before.zip(after).map(|(before, after)| format!(" ({before}, then {after})"));
        let lengths = lengths.unwrap_or_default();
        match self.per {
            Normalization::Second => format!(
                "Amounts are per second of each run{lengths}. If both did the same work, add --per run."
            ),
            Normalization::Whole => {
                "Amounts are shares of each file's total. To compare totals, add --per run.".into()
            }
            Normalization::Run => {
                format!("Amounts are totals, not adjusted for the length of each run{lengths}.")
            }
            Normalization::Step([before, after], source) => format!(
                "Amounts are per step ({}, then {}){}.",
                counted(before, "step", "steps"),
                grouped(after),
                source.map_or(String::new(), |source| format!(", as found by {}", source.marks()))
            ),
        }
    }

    pub fn amount(self, amount: f64) -> String {
        let amount = match self.measure {
            _ if amount == 0.0 => return "0".into(),
            _ if self.per == Normalization::Whole => return format!("{amount:.1}%"),
            Measure::Microseconds => fractional(TIME_UNITS, amount * 1000.0),
            Measure::Bytes => fractional(BYTE_UNITS, amount),
            Measure::Calls | Measure::Samples => three_digits(amount),
        };
        amount + if self.per == Normalization::Second { "/s" } else { "" }
    }

    pub fn change(self, weights: [f64; 2]) -> String {
        let [before, after] = weights;
        if is_same(weights) {
            return "0".into();
        }
        format!("{}{}", if after > before { '+' } else { '-' }, self.amount((after - before).abs()))
    }
}

/// Allows for floating-point error.
pub fn is_same([before, after]: [f64; 2]) -> bool {
    (after - before).abs() <= before.max(after) * 1e-9
}

pub fn ratio(weights: [f64; 2]) -> String {
    match weights {
        _ if is_same(weights) => "same".into(),
        [0.0, _] => "new".into(),
        [_, 0.0] => "gone".into(),
        [before, after] if after >= 10.0 * before => format!("{:.0}x", after / before),
        [before, after] => format!("{:+.0}%", 100.0 * (after / before - 1.0)),
    }
}
