//! Finds the user's own line that many stacks have in common.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Place, Total},
    frameworks::{Ownership, is_wrapper},
    recording::{Frame, FrameKind, Site, Stack},
};

/// The line that a finding points at.
#[derive(Clone)]
pub struct Hotspot {
    /// The user's own, if the stack has any.
    pub line: Frame,
    /// The library's function that it called.
    pub inside: Option<Frame>,
    /// Whether the line is another thread's, as under `backward()`.
    pub is_inferred: bool,
}

/// Python frames and operators, outermost first.
struct Path<'a> {
    frames: Vec<&'a Frame>,
    stack: &'a Stack,
    weight: u64,
}

impl Hotspot {
    pub(super) fn of(stack: &Stack, ownership: &Ownership) -> Option<Self> {
        Self::among([(stack, 1)], ownership)
    }

    /// The user's line in `stack`, for stacks that have only that in common.
    pub(super) fn at_own_line(stack: &Stack, ownership: &Ownership) -> Option<Self> {
        let place = Place::of(stack, ownership)?;
        Some(Self { line: place.own().clone(), inside: None, is_inferred: place.is_inferred })
    }

    pub(super) fn among_sites<'a>(
        sites: impl IntoIterator<Item = (&'a Site, u64)>,
        ownership: &Ownership,
    ) -> Option<Self> {
        Self::among(sites.into_iter().map(|(site, weight)| (&site.stack, weight)), ownership)
    }

    /// The line that has most of the stacks' weight under it.
    pub(super) fn among<'a>(
        stacks: impl IntoIterator<Item = (&'a Stack, u64)>,
        ownership: &Ownership,
    ) -> Option<Self> {
        Self::among_skipping(stacks, ownership, |_| false)
    }

    /// Follows the heaviest branch to the user's code, and then for as long as it has most of its
    /// caller's weight and a third of the whole. Library functions that are `is_skipped` are not named.
    pub(super) fn among_skipping<'a>(
        stacks: impl IntoIterator<Item = (&'a Stack, u64)>,
        ownership: &Ownership,
        is_skipped: impl Fn(&Frame) -> bool,
    ) -> Option<Self> {
        let is_own = |frame: &Frame| ownership.is_own(frame);
        let paths = stacks.into_iter().map(|(stack, weight)| Path::new(stack, weight));
        let mut paths = Vec::from_iter(paths.filter(|path| !path.frames.is_empty()));
        let mut depth = 0;
        let mut whole = 0;
        while let Some((branch, weight)) = heaviest_branch(&paths, depth, ownership) {
            let all: u128 = paths.iter().map(|path| u128::from(path.weight)).sum();
            let has_own_line = || paths[0].frames[..depth].iter().any(|frame| is_own(frame));
            let leads_to_own =
                || paths.iter().any(|path| path.frames.iter().any(|frame| is_own(frame)));
            if depth == 0 || !has_own_line() && leads_to_own() {
                whole = weight;
            } else if weight <= all / 2 || weight <= whole / 3 {
                break;
            }
            paths.retain(|path| path.step(depth, ownership) == Some(branch));
            depth += 1;
        }

        let path = paths.iter().max_by_key(|path| path.weight)?;
        let frames = &path.frames[..depth];
        let is_informative = |frame: &&Frame| !is_wrapper(frame);
        let own = frames.iter().rposition(|frame| is_own(frame));
        let own = own.or_else(|| frames.iter().rposition(is_informative)).unwrap_or(0);
        let inner = || {
            frames[own + 1..]
                .iter()
                .copied()
                .filter(|frame| is_informative(frame) && !is_skipped(frame))
        };
        let inside = inner().find(|frame| frame.kind == FrameKind::Python).or(inner().next());
        let is_inferred = Place::of(path.stack, ownership).is_some_and(|place| place.is_inferred);
        Some(Self { line: frames[own].clone(), inside: inside.cloned(), is_inferred })
    }

    /// The same, for labels.
    pub fn place(&self) -> Place<'_> {
        let caller = self.inside.as_ref().map(|_| &self.line);
        Place {
            frame: self.inside.as_ref().unwrap_or(&self.line),
            caller,
            is_inferred: self.is_inferred,
        }
    }
}

/// A file, a function, and a line if the code is the user's.
type Step<'a> = (&'a str, &'a str, u32);

impl<'a> Path<'a> {
    fn new(stack: &'a Stack, weight: u64) -> Self {
        let is_step =
            |frame: &&Frame| matches!(frame.kind, FrameKind::Python | FrameKind::Operator);
        let mut frames = Vec::from_iter(stack.frames().filter(is_step));
        frames.reverse();
        Self { frames, stack, weight }
    }

    fn step(&self, depth: usize, ownership: &Ownership) -> Option<Step<'a>> {
        let frame = self.frames.get(depth)?;
        Some((&frame.file, &frame.name, if ownership.is_own(frame) { frame.line } else { 0 }))
    }
}

fn heaviest_branch<'a>(
    paths: &[Path<'a>],
    depth: usize,
    ownership: &Ownership,
) -> Option<(Step<'a>, u128)> {
    let mut branches = FxHashMap::<_, u128>::default();
    for path in paths {
        if let Some(step) = path.step(depth, ownership) {
            *branches.entry(step).or_default() += u128::from(path.weight);
        }
    }
    branches.into_iter().max_by_key(|&(step, weight)| (weight, step))
}

/// Groups items by the user's own line in their stacks, the heaviest group first.
pub fn group_by_own_line<'a, T>(
    items: impl IntoIterator<Item = (&'a Stack, T)>,
    ownership: &Ownership,
    weight: impl Fn(&[(&'a Stack, T)]) -> u64,
) -> Vec<Vec<(&'a Stack, T)>> {
    let mut lines = FxHashMap::<_, Vec<_>>::default();
    for (stack, item) in items {
        lines.entry(Place::own_line(stack, ownership)).or_default().push((stack, item));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_cached_key(|(line, group)| (Reverse(weight(group)), line.map(|line| line.line)));
    lines.into_iter().map(|(_, group)| group).collect()
}

/// Adds up a group of calls.
pub fn total_of<'c, 'a: 'c>(calls: impl IntoIterator<Item = &'c (&'a Stack, Total)>) -> Total {
    let mut sum = Total::default();
    calls.into_iter().for_each(|(_, total)| sum.add(*total));
    sum
}
