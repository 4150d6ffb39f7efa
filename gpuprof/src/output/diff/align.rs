//! Pairs the lines of one function before an edit with its lines after.
//!
//! Edits keep most lines in their order, and move neighbours by the same distance. So this is an
//! alignment of two sequences, in which lines match if they have the same text or callees.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

/// The key in a line's callees for its self weight.
pub const ITSELF: usize = usize::MAX;
/// Scores. This is for a pair that moved as far as an earlier pair. Equal callees score about 1.
const SAME_SHIFT: f64 = 0.5;
const SAME_TEXT: f64 = 3.0;
const MISMATCH: f64 = -0.2;
/// With more possible pairs, lines are paired by their numbers.
const MAX_PAIRS: usize = 4_000_000;

#[derive(Default)]
pub struct Line<'a> {
    pub number: u32,
    pub text: Option<&'a str>,
    pub weight: f64,
    pub callees: BTreeMap<usize, f64>,
}

impl Line<'_> {
    /// The share of weight that both lines spend alike, with and without self weight.
    fn overlap(&self, other: &Self) -> (f64, f64) {
        let share = |line: &Self, callee| {
            line.callees.get(callee).map_or(0.0, |weight| weight / line.weight)
        };
        let shared = |callee| share(self, callee).min(share(other, callee));
        let all: f64 = self.callees.keys().map(shared).sum();
        (all, all - shared(&ITSELF))
    }

    fn has_same_text(&self, other: &Self) -> Option<bool> {
        Some(self.text? == other.text?)
    }

    fn has_calls_of(&self, other: &Self) -> bool {
        other.overlap(self).1 > 0.0
    }
}

/// Gives each line of each side a class. Lines that share one are taken to be the same.
/// Both sides must be in the order of their numbers.
pub fn classes(sides: [&[Line<'_>]; 2]) -> [Vec<usize>; 2] {
    let [before, after] = sides;
    let mut pairs = in_order(before, after);
    let unpaired = |side: usize, pairs: &[[usize; 2]]| {
        let indices = 0..sides[side].len();
        Vec::from_iter(indices.filter(|&index| pairs.iter().all(|pair| pair[side] != index)))
    };
    // Lines that were moved past others.
    let mut unpaired_after = unpaired(1, &pairs);
    for old in unpaired(0, &pairs) {
        let line = &before[old];
        let is_call = |new: &Line<'_>| before[old].overlap(new).1 > 0.5;
        let is_same =
            |&new: &usize| line.has_same_text(&after[new]) == Some(true) || is_call(&after[new]);
        if let Some(place) = unpaired_after.iter().position(is_same) {
            pairs.push([old, unpaired_after.remove(place)]);
        }
    }
    [0, 1].map(|side| {
        let class = |(index, line): (usize, &Line<'_>)| {
            // One of the parts into which a line was split, or from which it was joined.
            let took_over = |pair: &[usize; 2]| {
                sides[1 - side][pair[1 - side]].has_calls_of(line)
                    && !sides[side][pair[side]].has_calls_of(line)
            };
            let own = pairs.iter().position(|pair| pair[side] == index);
            own.or_else(|| pairs.iter().position(took_over))
                .unwrap_or(pairs.len() + 2 * index + side)
        };
        sides[side].iter().enumerate().map(class).collect()
    })
}

/// The best-scoring pairs that keep the lines' order.
fn in_order(before: &[Line<'_>], after: &[Line<'_>]) -> Vec<[usize; 2]> {
    if before.len() * after.len() > MAX_PAIRS {
        let counterpart =
            |line: &Line<'_>| after.binary_search_by_key(&line.number, |other| other.number).ok();
        return before
            .iter()
            .enumerate()
            .filter_map(|(old, line)| Some([old, counterpart(line)?]))
            .collect();
    }
    // A chain's score, and its last link.
    type Chain = (f64, Option<usize>);
    let better = |one: Chain, other: Chain| if other.0 > one.0 { other } else { one };
    let totals = [before, after].map(|side| side.iter().map(|line| line.weight).sum::<f64>());
    let mut links: Vec<([usize; 2], Option<usize>)> = Vec::new();
    let mut by_shift = FxHashMap::<i64, Chain>::from_iter([(0, (0.0, None))]);
    // The best chain among the earlier lines of `before`, and so many lines of `after`.
    let mut best: Vec<Chain> = vec![(0.0, None); after.len() + 1];
    for (old, one) in before.iter().enumerate() {
        let earlier = best.clone();
        for (new, other) in after.iter().enumerate() {
            let shift = i64::from(other.number) - i64::from(one.number);
            let in_step = by_shift.get(&shift).map(|chain| (chain.0 + SAME_SHIFT, chain.1));
            let (score, link) = in_step.map_or(earlier[new], |chain| better(earlier[new], chain));
            let share = (one.weight / totals[0]).min(other.weight / totals[1]);
            let chain = (score + similarity(one, other, share), Some(links.len()));
            links.push(([old, new], link));
            by_shift.entry(shift).and_modify(|kept| *kept = better(*kept, chain)).or_insert(chain);
            best[new + 1] = better(better(best[new + 1], best[new]), chain);
        }
    }
    let chain = std::iter::successors(best[after.len()].1, |&link| links[link].1);
    chain.map(|link| links[link].0).collect()
}

/// Heavy lines count for more, since a light one may have been sampled in one run only.
fn similarity(one: &Line<'_>, other: &Line<'_>, share: f64) -> f64 {
    let (all, in_calls) = one.overlap(other);
    let by_weights =
        if all > 0.0 { all.sqrt() * (0.1 + share.sqrt()) + in_calls } else { MISMATCH };
    match one.has_same_text(other) {
        Some(true) => by_weights + SAME_TEXT,
        _ => by_weights,
    }
}

#[cfg(test)]
mod tests {
    use super::{Line, classes};

    #[test]
    fn captured_source_tells_an_inserted_line_from_a_slower_one() {
        let line = |number, text, weight| Line {
            number,
            text,
            weight,
            callees: [(super::ITSELF, weight)].into(),
        };
        let paired_with = |old, new| {
            let [before, after] =
                classes([&[line(10, old, 50.0)], &[line(10, new, 50.0), line(11, old, 50.0)]]);
            after.iter().position(|class| *class == before[0])
        };
        assert_eq!(paired_with(None, None), Some(0));
        assert_eq!(paired_with(Some("x = a @ b"), Some("a = a.T")), Some(1));
    }
}
