//! Finds the user's own line that many stacks have in common.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    analysis::Place,
    frameworks::Ownership,
    recording::{Frame, FrameKind, Stack},
};

/// Functions that say nothing of what a library was asked to do.
const WRAPPERS: [&str; 7] = [
    "__call__",
    "_call_impl",
    "_wrapped_call_impl",
    "decorate_context",
    "inner",
    "wrapped",
    "wrapper",
];

#[derive(Clone)]
pub struct Hotspot {
    /// The user's own, if the stack has any.
    pub line: Frame,
    /// The library's function that it called.
    pub inside: Option<Frame>,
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
        Self::focus([(stack, 1)], ownership)
    }

    pub(super) fn focus<'a>(
        stacks: impl IntoIterator<Item = (&'a Stack, u64)>,
        ownership: &Ownership,
    ) -> Option<Self> {
        Self::focus_past(stacks, ownership, |_| false)
    }

    /// Follows the heaviest branch to the user's code, and then for as long as it has most of its caller's
    /// weight and a third of the whole. A library's function
    /// that `is_passed` is only on the way to the one that is meant.
    pub(super) fn focus_past<'a>(
        stacks: impl IntoIterator<Item = (&'a Stack, u64)>,
        ownership: &Ownership,
        is_passed: impl Fn(&Frame) -> bool,
    ) -> Option<Self> {
        let is_own = |frame: &Frame| ownership.is_own(frame);
        let paths = stacks.into_iter().map(|(stack, weight)| Path::new(stack, weight));
        let mut paths = Vec::from_iter(paths.filter(|path| !path.frames.is_empty()));
        let mut depth = 0;
        let mut whole = 0;
        while let Some((branch, weight)) = heaviest_branch(&paths, depth, ownership) {
            let all: u128 = paths.iter().map(|path| u128::from(path.weight)).sum();
            let has_own_line = || paths[0].frames[..depth].iter().any(|frame| is_own(frame));
            let leads_to_own = || paths.iter().any(|path| path.frames.iter().any(|it| is_own(it)));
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
        let telling = |frame: &&Frame| !WRAPPERS.contains(&&*frame.name);
        let own = frames.iter().rposition(|frame| is_own(frame));
        let own = own.or_else(|| frames.iter().rposition(telling)).unwrap_or(0);
        let inner = || frames[own + 1..].iter().copied().filter(|it| telling(it) && !is_passed(it));
        let inside = inner().find(|frame| frame.kind == FrameKind::Python).or(inner().next());
        let is_inferred = Place::of(path.stack, ownership).is_some_and(|place| place.is_inferred);
        Some(Self { line: frames[own].clone(), inside: inside.cloned(), is_inferred })
    }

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
        let is_step = |it: &&Frame| matches!(it.kind, FrameKind::Python | FrameKind::Operator);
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

/// Groups things by the user's own line in their stacks, the heaviest group first.
pub fn by_own_line<'a, T>(
    things: impl IntoIterator<Item = (&'a Stack, T)>,
    ownership: &Ownership,
    weight: impl Fn(&[(&'a Stack, T)]) -> u64,
) -> Vec<Vec<(&'a Stack, T)>> {
    let mut lines = FxHashMap::<_, Vec<_>>::default();
    for (stack, thing) in things {
        lines.entry(Place::own_line(stack, ownership)).or_default().push((stack, thing));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_cached_key(|(line, group)| (Reverse(weight(group)), line.map(|it| it.line)));
    lines.into_iter().map(|(_, group)| group).collect()
}
