//! Folded stacks: a line for each path, its frames joined by `;`, then a space and its weight.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Write},
};

use rustc_hash::FxHashMap;

use super::labels;
use crate::{
    analysis::{Node, Profile, Unit, View},
    recording::Frame,
    text,
};

#[derive(Default)]
pub struct Folded {
    /// Times are in microseconds.
    weights: BTreeMap<String, f64>,
}

/// The lines of a file that are not folded stacks.
#[derive(Default)]
pub struct BadLines {
    pub count: usize,
    /// The first one's number.
    pub first: usize,
}

impl Folded {
    pub fn add_view(&mut self, profile: &Profile, view: View) {
        let mut frame_labels = FxHashMap::<&Frame, String>::default();
        let mut exact = FxHashMap::<String, u64>::default();
        view.visit(profile, |path, weight| {
            let mut line = String::new();
            for &node in path {
                let label = || labels::foldable(&labels::node(node));
                match node {
                    Node::Frame(frame) => line += frame_labels.entry(frame).or_insert_with(label),
                    _ => line += &label(),
                }
                line.push(';');
            }
            line.pop();
            let total = exact.entry(line).or_default();
            *total = total.saturating_add(weight);
        });
        let scale = if view.unit() == Unit::Nanoseconds { 1000.0 } else { 1.0 };
        for (line, weight) in exact {
            self.add(line, (weight as f64 / scale).round());
        }
    }

    /// Adds the lines of a folded file, and returns how many were good.
    pub fn add_text(&mut self, file: impl BufRead) -> io::Result<(usize, BadLines)> {
        let (mut good, mut bad) = (0, BadLines::default());
        for (index, line) in file.split(b'\n').enumerate() {
            let line = text::from_bytes(&line?);
            // A lone CR also ends a line.
            for line in line.split('\r').map(|line| line.trim_start_matches('\u{feff}').trim()) {
                if line.is_empty() || line.starts_with('#') {
                    continue;
                }
                let Some((stack, weight)) = parse_line(line) else {
                    bad.first = if bad.count == 0 { index + 1 } else { bad.first };
                    bad.count += 1;
                    continue;
                };
                good += 1;
                self.add(Vec::from_iter(stack.split(';').map(labels::foldable)).join(";"), weight);
            }
        }
        Ok((good, bad))
    }

    pub fn absorb(&mut self, mut other: Self) {
        if self.is_empty() {
            std::mem::swap(self, &mut other);
        }
        other.weights.into_iter().for_each(|(stack, weight)| self.add(stack, weight));
    }

    fn add(&mut self, stack: String, weight: f64) {
        if weight > 0.0 {
            *self.weights.entry(stack).or_default() += weight;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// Each stack and its weight, in order.
    pub fn lines(&self) -> impl Iterator<Item = (&str, f64)> + Clone {
        self.weights.iter().map(|(stack, &weight)| (stack.as_str(), weight))
    }

    pub fn write(&self, file: impl Write) -> io::Result<()> {
        let mut file = io::BufWriter::new(file);
        for (stack, weight) in self.lines() {
            writeln!(file, "{stack} {weight}")?;
        }
        file.flush()
    }
}

fn parse_line(line: &str) -> Option<(&str, f64)> {
    let (stack, weight) = line.rsplit_once([' ', '\t'])?;
    let weight: f64 = weight.parse().ok()?;
    (0.0..=u64::MAX as f64).contains(&weight).then_some((stack.trim_end(), weight))
}
