//! Folded stacks: a line for each path, its frames joined by `;`, then a space and its weight.

mod imported;
mod measure;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, Write},
};

pub use measure::Measure;
use rustc_hash::{FxHashMap, FxHashSet};

use super::labels;
use crate::{
    analysis::{GpuTimeSource, Node, Profile, Unit, View},
    import::{self, Fault, OpenFile},
    problem::Problem,
    recording::Frame,
};

/// Each line spells out all its callers, so a small recording can make a huge file. Past this size,
/// further stacks are merged into one.
const MAX_BYTES: usize = 1 << 30;
const OVERFLOW: &str = "[stacks beyond the first 1 GiB]";

#[derive(Default)]
pub struct Folded {
    /// Times are in microseconds.
    weights: BTreeMap<String, f64>,
    /// The total length of the keys of `weights`.
    bytes: usize,
    measure: Measure,
    /// The labels of processes and threads that have no id to tell them by.
    workers: FxHashSet<String>,
}

impl Folded {
    /// Reads a folded file. Also returns the warnings about it.
    pub fn read(file: OpenFile) -> Result<(Self, Vec<String>), Fault> {
        let mut folded = Self::default();
        let summary = import::folded::read(file, |frames, weight| {
            folded.add(imported::stack(frames), weight)
        })?;
        let stacks = folded.weights.keys().map(String::as_str);
        let own = if summary.producer.is_none() { Measure::of_own(stacks.clone()) } else { None };
        folded.workers = imported::workers(stacks, own.is_some());
        folded.measure = own.or(summary.producer.map(Measure::from)).unwrap_or_default();
        Ok((folded, summary.warnings))
    }

    pub fn add_view(&mut self, profile: &Profile, view: View) {
        self.measure = view.unit().into();
        let mut frame_labels = FxHashMap::<&Frame, String>::default();
        let mut exact = FxHashMap::<(String, bool), u64>::default();
        let mut bytes = 0;
        view.visit(profile, |path, weight| {
            let mut line = String::new();
            for &node in path {
                if bytes + line.len() > MAX_BYTES {
                    (line, bytes) = (format!("{OVERFLOW};"), MAX_BYTES + 1);
                    break;
                }
                let label = || labels::foldable(&labels::node(node));
                match node {
                    Node::Frame(frame) => line += frame_labels.entry(frame).or_insert_with(label),
                    _ => line += &label(),
                }
                line.push(';');
            }
            line.pop();
            let is_measured =
                matches!(path, [Node::Gpu(_, GpuTimeSource::Measured | GpuTimeSource::Sums), ..]);
            let total = exact.entry((line, is_measured)).or_insert_with_key(|(line, _)| {
                bytes += line.len();
                0
            });
            *total = total.saturating_add(weight);
        });
        let scale = if view.unit() == Unit::Nanoseconds { 1000.0 } else { 1.0 };
        // Many measured lines are only microseconds long, so each rounding error is carried to the next.
        let mut exact = Vec::from_iter(exact);
        exact.sort_unstable();
        let mut error = 0.0;
        for ((line, is_measured), weight) in exact {
            let unrounded = weight as f64 / scale + if is_measured { error } else { 0.0 };
            error = if is_measured { unrounded - unrounded.round() } else { error };
            self.add(line, unrounded.round());
        }
    }

    /// Drops the ids of processes and threads, so that workers of one kind share their stacks.
    pub fn merge_workers(&mut self) {
        self.bytes = 0;
        for (stack, weight) in std::mem::take(&mut self.weights) {
            let frames = stack.split(';').map(|frame| match labels::without_ids(frame) {
                merged if merged == frame => merged,
                merged => {
                    let label = labels::foldable(&merged);
                    self.workers.insert(label.clone());
                    Cow::Owned(label)
                }
            });
            let stack = Vec::from_iter(frames).join(";");
            self.add(stack, weight);
        }
    }

    /// Fails unless the file called `name` has the same unit as these stacks.
    pub fn check_unit(&self, other: &Self, name: &str) -> Result<(), Problem> {
        let [first, unit] = [self, other].map(|folded| folded.measure.name());
        if self.is_empty() || other.is_empty() || first == unit {
            return Ok(());
        }
        let cause = format!("its weights are in {unit}, and those before it in {first}");
        Err(Problem::new(format!("cannot add {name}"), cause, "draw them one at a time"))
    }

    pub fn absorb(&mut self, mut other: Self) {
        if self.is_empty() {
            std::mem::swap(self, &mut other);
        }
        self.workers.extend(other.workers);
        other.weights.into_iter().for_each(|(stack, weight)| self.add(stack, weight));
    }

    pub fn measure(&self) -> Measure {
        self.measure
    }

    /// Whether this frame is a process or a thread.
    pub fn is_worker(&self, frame: &str) -> bool {
        self.workers.contains(frame) || labels::without_ids(frame) != frame
    }

    fn add(&mut self, mut stack: String, weight: f64) {
        if self.bytes > MAX_BYTES && !self.weights.contains_key(&stack) {
            stack = OVERFLOW.into();
        }
        if weight > 0.0 {
            *self.weights.entry(stack).or_insert_with_key(|stack| {
                self.bytes += stack.len();
                0.0
            }) += weight;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// Whether both have the same processes and GPUs, with the same weights but for rounding.
    pub fn has_roots_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|folded| {
            let mut roots = BTreeMap::<_, f64>::new();
            for (stack, weight) in folded.lines() {
                *roots.entry(stack.split(';').next()).or_default() += weight;
            }
            roots
        });
        let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 100.0 + a / 100.0;
        own.keys().eq(others.keys()) && own.values().zip(others.values()).all(is_near)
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
