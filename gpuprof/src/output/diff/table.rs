//! The largest changes, by the user's own line.

use std::collections::BTreeMap;

use super::{
    paired::{PairedStacks, gpu_state},
    scale::{Scale, is_same, ratio},
    side::CodeOwners,
};
use crate::{
    analysis::{Code, attribute},
    frameworks::CodeOwner,
    output::labels::{Category, python_parts},
    text::printable,
};

/// For each part of the table: rows for the user's lines, and for what those call.
const MAX_LINES: usize = 10;
const MAX_INNER_ROWS: usize = 8;
/// Smaller changes are left out, as a share of their part.
const MIN_CHANGE: f64 = 0.005;
const MAX_LABEL_CHARS: usize = 110;

type Weights = [f64; 2];

#[derive(Default)]
struct Part<'a> {
    total: Weights,
    /// By own line, and then by what lies inside it.
    lines: BTreeMap<&'a str, (Weights, BTreeMap<String, Weights>)>,
}

pub fn render(paired: &PairedStacks) -> Vec<String> {
    // By GPU state. `None`, which sorts first, is the threads' time.
    let mut parts = BTreeMap::<Option<&str>, Part<'_>>::new();
    for (stack, weights) in &paired.stacks {
        let frames = Vec::from_iter(stack.split(';'));
        let kind = (frames[0] == paired.gpu_root).then(|| gpu_state(frames.get(1).copied()));
        let part = parts.entry(kind).or_default();
        let (own, inner) = place(&frames, &paired.authors);
        let (line, inside) = part.lines.entry(own).or_default();
        for total in [&mut part.total, line, inside.entry(inner).or_default()] {
            *total = [total[0] + weights[0], total[1] + weights[1]];
        }
    }
    let mut text = vec![row(["before", "after", "change", ""].map(String::from), "")];
    for (kind, part) in parts {
        let title = kind.map_or("all threads".into(), |kind| {
            format!("{}: {}", paired.gpu_root, kind.trim_matches(['[', ']']))
        });
        text.push(weights_row(paired.scale, part.total, &title));
        if kind.is_none_or(|kind| {
            ["[busy]", "[idle]"].contains(&kind) && !paired.is_gpu_time_estimated()
        }) {
            text.extend(largest_changes(&part, paired.scale));
        }
        text.push(String::new());
    }
    text
}

fn largest_changes(part: &Part<'_>, scale: Scale) -> Vec<String> {
    let size = |weights: &Weights| (weights[1] - weights[0]).abs();
    let threshold = |mut sizes: Vec<f64>, most: usize| {
        sizes.sort_by(|a, b| b.total_cmp(a));
        let least = part.total[0].max(part.total[1]) * MIN_CHANGE;
        sizes.get(most - 1).map_or(least, |size| size.max(least))
    };
    let inner =
        part.lines.values().flat_map(|line| line.1.iter().filter(|entry| !entry.0.is_empty()));
    let least_inner = threshold(inner.map(|entry| size(entry.1)).collect(), MAX_INNER_ROWS);
    let least_own = threshold(part.lines.values().map(|line| size(&line.0)).collect(), MAX_LINES);

    let mut lines = Vec::from_iter(&part.lines);
    lines.sort_by(|a, b| size(&b.1.0).total_cmp(&size(&a.1.0)));
    let mut text = Vec::new();
    let mut room = MAX_INNER_ROWS;
    for (rank, (own, (weights, inside))) in lines.into_iter().enumerate() {
        let mut inside = Vec::from_iter(
            inside.iter().filter(|entry| !entry.0.is_empty() && size(entry.1) >= least_inner),
        );
        inside.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
        inside.truncate(room);
        room -= inside.len();
        match inside[..] {
            [] if rank >= MAX_LINES || size(weights) < least_own || is_same(*weights) => {}
            [(only, inner_weights)] if inner_weights == weights => {
                text.push(weights_row(scale, *weights, &format!("  {own}, in {only}")))
            }
            _ => {
                text.push(weights_row(scale, *weights, &format!("  {own}")));
                text.extend(inside.iter().map(|(inner, inner_weights)| {
                    weights_row(scale, **inner_weights, &format!("    in {inner}"))
                }));
            }
        }
    }
    if text.is_empty() {
        let cells = Default::default();
        text.push(row(cells, &format!("  no line changed by {}% of that", 100.0 * MIN_CHANGE)));
    }
    text
}

/// The user's frame, as the report chooses it, and the frames inside it that are worth naming.
fn place<'a>(frames: &[&'a str], authors: &CodeOwners) -> (&'a str, String) {
    let code = |index: usize| match python_parts(frames[index]) {
        Some((_, file, _)) => Some(Code::Python(authors.of(file).unwrap_or(CodeOwner::Library))),
        None => (Category::of_label(frames[index], |_| true) == Category::Operator)
            .then_some(Code::Operator),
    };
    let last = frames.len() - 1;
    let found = attribute((0..=last).rev().filter_map(|index| Some((index, code(index)?))));
    let (own, innermost) = found.map_or((last, last), |found| (found.own, found.innermost));
    let mut inner = Vec::from_iter([innermost, last].into_iter().filter(|&index| index > own));
    inner.dedup();
    (frames[own], Vec::from_iter(inner.into_iter().map(|index| frames[index])).join(", "))
}

fn weights_row(scale: Scale, weights: Weights, label: &str) -> String {
    let [before, after] = weights.map(|weight| scale.amount(weight));
    row([before, after, scale.change(weights), ratio(weights)], label)
}

fn row([before, after, change, ratio]: [String; 4], label: &str) -> String {
    let cut =
        label.char_indices().nth(MAX_LABEL_CHARS).map(|(end, _)| format!("{}...", &label[..end]));
    let label = printable(cut.as_deref().unwrap_or(label));
    format!("{before:>11} {after:>11} {change:>12} {ratio:>6}  {label}").trim_end().into()
}
