//! Lays one GPU's operations end to end, so that no moment counts twice.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::analysis::period::Period;

#[derive(Debug, Default, PartialEq)]
pub struct SweepResult {
    /// For each operation. Those that ran together share that time equally.
    pub times: Vec<u64>,
    /// When nothing ran, each with the index of the operation that follows, if one does.
    pub gaps: Vec<(Period, Option<usize>)>,
}

/// `operations` must be in the order of their starts. Only what lies in `window` counts.
pub fn sweep(operations: &[Period], window: Period) -> SweepResult {
    let mut swept = SweepResult { times: vec![0; operations.len()], gaps: Vec::new() };
    let clip = |time: u64| time.clamp(window.start, window.end);
    // `earned` is what an operation would have by `now`, had it run through every busy moment.
    let mut now = window.start;
    let mut earned = 0;
    let mut running = BinaryHeap::<Reverse<(u64, usize, u64)>>::new();
    for next in (0..operations.len()).map(Some).chain([None]) {
        let start = next.map_or(window.end, |index| clip(operations[index].start));
        while let Some(&Reverse((end, index, earned_before))) = running.peek() {
            let until = end.min(start);
            earned += (until - now) / running.len() as u64;
            now = until;
            if end > start {
                break;
            }
            running.pop();
            swept.times[index] = earned - earned_before;
        }
        if now < start {
            swept.gaps.push((Period { start: now, end: start }, next));
            now = start;
        }
        running.extend(next.map(|index| Reverse((clip(operations[index].end), index, earned))));
    }
    swept
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::{Period, sweep};

    /// Any number of overlapping operations that the test makes divides this.
    const STEP: u64 = 840;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_sweep_agrees_with_checking_every_moment(mut steps in vec((0..40u64, 0..12u64), 0..8)) {
            steps.sort_unstable();
            let period = |start, end| Period { start: start * STEP, end: end * STEP };
            let operations = Vec::from_iter(steps.iter().map(|&(at, length)| period(at, at + length)));
            let swept = sweep(&operations, period(5, 35));

            let mut times = vec![0; operations.len()];
            for step in 5..35 {
                let is_in = |period: &Period| (period.start..period.end).contains(&(step * STEP));
                let running = Vec::from_iter((0..times.len()).filter(|&index| is_in(&operations[index])));
                running.iter().for_each(|&index| times[index] += STEP / running.len() as u64);
                let gaps = Vec::from_iter(swept.gaps.iter().filter(|gap| is_in(&gap.0)));
                prop_assert_eq!(gaps.len(), usize::from(running.is_empty()));
                let next = operations.iter().position(|operation| operation.start > step * STEP);
                prop_assert!(gaps.iter().all(|gap| gap.1 == next));
            }
            prop_assert_eq!(swept.times, times);
        }
    }
}
