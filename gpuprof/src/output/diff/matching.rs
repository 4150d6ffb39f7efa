//! Gives the frames of two profiles one label wherever they stand for the same code.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{
    align::{self, ITSELF, Line},
    files::{self, Files},
    side::{CodeOwners, Side, short_file},
};
use crate::{
    frameworks::CodeOwner,
    output::labels::{self, python_parts},
    text::file_name,
};

/// A function's name and file.
type Function<'a> = (&'a str, &'a str);

#[derive(Default)]
pub struct Matching<'a> {
    /// For each side, the labels that change.
    pub labels: [FxHashMap<&'a str, String>; 2],
    /// The earlier names of what has been renamed, and the later.
    pub renamed: Vec<(&'a str, &'a str)>,
}

impl<'a> Matching<'a> {
    pub fn new(sides: &'a [Side; 2], authors: &CodeOwners, ignores_lines: bool) -> Self {
        let mut matching = Self::default();
        let calls = sides.each_ref().map(calls);
        let parts = |label| {
            let (name, file, line) = python_parts(label)?;
            Some((name, short_file(file), line))
        };
        let files = calls.each_ref().map(|calls| {
            let mut files = Files::new();
            for (name, file, _) in calls.keys().filter_map(|&(label, _)| parts(label)) {
                files.entry(file).or_default().insert(name);
            }
            files
        });
        let renamed = files::renamed(&files, |file| authors.of(file) != Some(CodeOwner::Library));
        let function =
            |label| parts(label).map(|(name, file, _)| (name, *renamed.get(file).unwrap_or(&file)));

        let mut callees = FxHashMap::default();
        let mut functions =
            BTreeMap::<Function<'_>, [BTreeMap<u32, (Line<'_>, BTreeSet<&str>)>; 2]>::new();
        for (side, calls) in calls.iter().enumerate() {
            for (&(label, callee), &weight) in calls {
                let (Some(key), Some((_, file, number))) = (function(label), parts(label)) else {
                    continue;
                };
                let number = number.unwrap_or(0);
                let (line, labels) =
                    functions.entry(key).or_default()[side].entry(number).or_default();
                let callee = callee.map_or(ITSELF, |callee| {
                    let next = callees.len();
                    *callees.entry(function(callee).unwrap_or((callee, ""))).or_insert(next)
                });
                *line.callees.entry(callee).or_default() += weight;
                (line.number, line.weight) = (number, line.weight + weight);
                line.text = sides[side].source_line(file, number);
                labels.insert(label);
            }
        }
        for (function, lines) in functions {
            matching.add_function(
                function,
                lines.map(|by_number| by_number.into_values().unzip()),
                ignores_lines,
            );
        }
        matching
            .renamed
            .extend(renamed.into_iter().filter(|(old, new)| file_name(old) != file_name(new)));
        matching.match_programs(sides, &calls);
        matching
    }

    /// Each side is its lines, and the labels that each line appears under.
    fn add_function(
        &mut self,
        (name, file): Function<'_>,
        mut sides: [(Vec<Line<'_>>, Vec<BTreeSet<&'a str>>); 2],
        ignores_lines: bool,
    ) {
        let lacks_lines = |lines: &[Line<'_>]| matches!(lines, [only] if only.number == 0);
        let is_whole = ignores_lines || sides.iter().any(|(lines, _)| lacks_lines(lines));
        // Weight with no line number belongs to the whole function, and is paired with no line.
        for (side, (lines, labels)) in sides.iter_mut().enumerate() {
            if lines.first().is_some_and(|line| line.number == 0) {
                lines.remove(0);
                let label = format!("{name} ({file})");
                self.labels[side].extend(labels.remove(0).iter().map(|&old| (old, label.clone())));
            }
        }
        let [before, after] = [&sides[0].0, &sides[1].0];
        let classes = align::classes(if is_whole { [&[], &[]] } else { [before, after] });
        for (side, (lines, labels)) in sides.iter().enumerate() {
            for (index, (line, labels)) in lines.iter().zip(labels).enumerate() {
                let class = classes[side].get(index);
                let later = classes[1]
                    .iter()
                    .position(|other| Some(other) == class)
                    .map(|position| after[position].number);
                let label = match later.unwrap_or(line.number) {
                    _ if is_whole => format!("{name} ({file})"),
                    // Its number now means another line.
                    number if later.is_none() && !after.is_empty() => {
                        format!("{name}, earlier line ({file}:{number})")
                    }
                    number => format!("{name} ({file}:{number})"),
                };
                self.labels[side].extend(labels.iter().map(|&old| (old, label.clone())));
            }
        }
    }

    /// Pairs the programs that differ in their interpreters, or are the only ones left over.
    fn match_programs(&mut self, sides: &'a [Side; 2], calls: &[Calls<'a>; 2]) {
        let programs = [0, 1].map(|side| {
            let roots = sides[side].folded.lines().filter_map(|(stack, _)| stack.split(';').next());
            let workers = calls[side]
                .keys()
                .map(|(caller, _)| *caller)
                .filter(|label| label.starts_with("python"));
            let all = BTreeSet::from_iter(roots.chain(workers)).into_iter();
            BTreeSet::from_iter(
                all.filter(|label| !labels::is_gpu(label) && sides[side].folded.is_worker(label)),
            )
        });
        let [mut gone, mut new] = [0, 1]
            .map(|side| Vec::from_iter(programs[side].difference(&programs[1 - side]).copied()));
        let script = |label: &'a str| {
            label.strip_prefix("python")?.split_once(' ').map(|(_, script)| script)
        };
        gone.retain(|&old| {
            let counterpart =
                new.iter().position(|&new| script(old).is_some() && script(old) == script(new));
            counterpart
                .map(|counterpart| self.labels[0].insert(old, new.remove(counterpart).into()))
                .is_none()
        });
        if let (&[old], &[new]) = (&gone[..], &new[..]) {
            self.labels[0].insert(old, new.into());
            self.renamed.push((old, new));
        }
    }
}

/// The weight that passes from each frame to each of its callees, or stays with it.
type Calls<'a> = FxHashMap<(&'a str, Option<&'a str>), f64>;

fn calls(side: &Side) -> Calls<'_> {
    let mut calls = Calls::default();
    for (stack, weight) in side.folded.lines() {
        let mut frames = stack.split(';').peekable();
        while let Some(frame) = frames.next() {
            // Any line can wait for the GIL or a CPU, so those waits do not identify one.
            let callee = frames
                .peek()
                .copied()
                .filter(|callee| !["[wait] cpu", "[wait] gil"].contains(callee));
            *calls.entry((frame, callee)).or_default() += weight;
        }
    }
    calls
}
