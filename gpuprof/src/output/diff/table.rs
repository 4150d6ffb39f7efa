//! The largest changes, by the user's own line.

use std::collections::BTreeMap;

use super::{
    Comparison, ESTIMATED,
    scale::{is_same, ratio},
    tower_part,
};
use crate::{frameworks::innermost_own, output::labels::python_parts, text::printable};

/// In each part of the table: own lines, and places inside them.
const MOST_LINES: usize = 10;
const MOST_INNER: usize = 8;
/// Smaller changes are left out, as a share of their part.
const LEAST_CHANGE: f64 = 0.005;
const LONGEST_LABEL: usize = 110;

type Weights = [f64; 2];

#[derive(Default)]
struct Part<'a> {
    total: Weights,
    /// By own line, and then by what lies inside it.
    lines: BTreeMap<&'a str, (Weights, BTreeMap<String, Weights>)>,
}

impl Comparison {
    pub fn table(&self) -> Vec<String> {
        // The threads come first, and are known by no part of a tower.
        let mut parts = BTreeMap::<Option<&str>, Part<'_>>::new();
        for (stack, weights) in &self.stacks {
            let frames = Vec::from_iter(stack.split(';'));
            let kind = (frames[0] == self.gpu).then(|| tower_part(frames.get(1).copied()));
            let part = parts.entry(kind).or_default();
            let (own, inner) = self.place(&frames);
            let (line, inside) = part.lines.entry(own).or_default();
            for total in [&mut part.total, line, inside.entry(inner).or_default()] {
                *total = [total[0] + weights[0], total[1] + weights[1]];
            }
        }
        let mut text = vec![row(["before", "after", "change", ""].map(String::from), "")];
        for (kind, part) in parts {
            let title = kind.map_or("all threads".into(), |kind| {
                format!("{}: {}", self.gpu, kind.trim_matches(['[', ']']))
            });
            text.push(self.row(part.total, &title));
            if kind.is_none_or(|kind| {
                ["[busy]", "[idle]"].contains(&kind) && !self.gpu.contains(ESTIMATED)
            }) {
                text.extend(self.largest_changes(&part));
            }
            text.push(String::new());
        }
        text.extend(self.notes.iter().map(|note| printable(note)));
        text
    }

    fn largest_changes(&self, part: &Part<'_>) -> Vec<String> {
        let size = |weights: &Weights| (weights[1] - weights[0]).abs();
        let threshold = |mut sizes: Vec<f64>, most: usize| {
            sizes.sort_by(|a, b| b.total_cmp(a));
            let least = part.total[0].max(part.total[1]) * LEAST_CHANGE;
            sizes.get(most - 1).map_or(least, |size| size.max(least))
        };
        let inner =
            part.lines.values().flat_map(|line| line.1.iter().filter(|it| !it.0.is_empty()));
        let least_inner = threshold(inner.map(|it| size(it.1)).collect(), MOST_INNER);
        let least_own = threshold(part.lines.values().map(|it| size(&it.0)).collect(), MOST_LINES);

        let mut lines = Vec::from_iter(&part.lines);
        lines.sort_by(|a, b| size(&b.1.0).total_cmp(&size(&a.1.0)));
        let mut text = Vec::new();
        let mut room = MOST_INNER;
        for (rank, (own, (weights, inside))) in lines.into_iter().enumerate() {
            let mut inside = Vec::from_iter(
                inside.iter().filter(|it| !it.0.is_empty() && size(it.1) >= least_inner),
            );
            inside.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
            inside.truncate(room);
            room -= inside.len();
            match inside[..] {
                [] if rank >= MOST_LINES || size(weights) < least_own || is_same(*weights) => {}
                [(only, its)] if its == weights => {
                    text.push(self.row(*weights, &format!("  {own}, in {only}")))
                }
                _ => {
                    text.push(self.row(*weights, &format!("  {own}")));
                    text.extend(
                        inside
                            .iter()
                            .map(|(inner, its)| self.row(**its, &format!("    in {inner}"))),
                    );
                }
            }
        }
        if text.is_empty() {
            let cells = Default::default();
            text.push(row(
                cells,
                &format!("  no line changed by {}% of that", 100.0 * LEAST_CHANGE),
            ));
        }
        text
    }

    /// The user's innermost line, or the nearest thing to one, and what lies inside it.
    fn place<'a>(&self, frames: &[&'a str]) -> (&'a str, String) {
        let python = frames.iter().rposition(|frame| python_parts(frame).is_some());
        let author = |index: usize| Some((index, self.authors.of(python_parts(frames[index])?.1)?));
        let own = innermost_own((0..frames.len()).rev().filter_map(author));
        let operator = || frames.iter().rposition(|frame| frame.starts_with("[op] "));
        let last = frames.len() - 1;
        let own = own.or(python).or_else(operator).unwrap_or(last);
        let mut inner =
            Vec::from_iter(python.into_iter().chain([last]).filter(|&index| index > own));
        inner.dedup();
        (frames[own], Vec::from_iter(inner.into_iter().map(|index| frames[index])).join(", "))
    }

    fn row(&self, weights: Weights, label: &str) -> String {
        let [before, after] = weights.map(|weight| self.scale.amount(weight));
        row([before, after, self.scale.change(weights), ratio(weights)], label)
    }
}

fn row([before, after, change, ratio]: [String; 4], label: &str) -> String {
    let cut =
        label.char_indices().nth(LONGEST_LABEL).map(|(end, _)| format!("{}...", &label[..end]));
    let label = printable(cut.as_deref().unwrap_or(label));
    format!("{before:>11} {after:>11} {change:>12} {ratio:>6}  {label}").trim_end().into()
}
