//! Each thread's open ranges, and their places among its frames.

use std::{hash::BuildHasher, sync::Arc};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    frameworks::python_frames,
    probes::RangeKind,
    recording::{Frame, FrameKind, Interner, MarkKind, Stack},
};

/// A job may push ranges that it never pops. Beyond this depth the outermost are forgotten.
const MAX_DEPTH: usize = 32;
const MAX_REMEMBERED: usize = 100_000;

struct OpenRange {
    kind: RangeKind,
    /// `None` if it gets no frame.
    name: Option<Arc<str>>,
    /// The Python stack that opened it.
    opener: Stack,
    mark: Option<MarkKind>,
}

#[derive(Default)]
pub struct OpenRanges {
    /// The outermost first.
    open: Vec<OpenRange>,
    /// Of their names and openers.
    hash: u64,
}

impl OpenRanges {
    pub fn open(
        &mut self,
        kind: RangeKind,
        name: Option<Arc<str>>,
        opener: Stack,
        mark: Option<MarkKind>,
    ) {
        if self.open.len() == MAX_DEPTH {
            self.open.remove(0);
        }
        self.open.push(OpenRange { kind, name, opener, mark });
        self.rehash();
    }

    /// Returns its mark and its opener. There is no range if it was opened before the attach.
    pub fn close(&mut self, kind: RangeKind) -> Option<(MarkKind, Stack)> {
        let range = self.open.remove(self.open.iter().rposition(|range| range.kind == kind)?);
        self.rehash();
        Some((range.mark?, range.opener))
    }

    pub fn is_in(&self, mark: MarkKind) -> bool {
        self.open.iter().any(|range| range.mark == Some(mark))
    }

    fn rehash(&mut self) {
        let mix =
            |hash, range: &OpenRange| FxBuildHasher.hash_one((hash, &range.name, &range.opener));
        self.hash = self.open.iter().fold(0, mix);
    }
}

/// Puts ranges into stacks, and remembers the results.
#[derive(Default)]
pub struct RangeFrames {
    known: FxHashMap<(u64, Stack), Stack>,
    interner: Interner,
}

impl RangeFrames {
    pub fn add(&mut self, ranges: &OpenRanges, stack: &mut Stack) {
        if ranges.open.is_empty() {
            return;
        }
        if self.known.len() + self.interner.len() > MAX_REMEMBERED {
            *self = Self::default();
        }
        let with_ranges = self.known.entry((ranges.hash, stack.clone())).or_insert_with(|| {
            let frames = with_ranges(&ranges.open, stack).into_iter();
            frames.fold(Stack::default(), |stack, frame| self.interner.push(&stack, frame))
        });
        *stack = with_ranges.clone();
    }
}

/// Outermost first. Each range follows the last function that is still running since it was opened.
fn with_ranges(ranges: &[OpenRange], stack: &Stack) -> Vec<Frame> {
    let mut frames = Vec::from_iter(stack.frames().cloned());
    frames.reverse();
    let mut earliest = 0;
    for range in ranges {
        let Some(name) = &range.name else { continue };
        let position = shared_depth(&frames, &range.opener).max(earliest);
        frames.insert(position, Frame::named(FrameKind::Range, name.clone()));
        earliest = position + 1;
    }
    frames
}

/// How many of `frames` lead to the innermost function that `opener` has too, under the same lines.
fn shared_depth(frames: &[Frame], opener: &Stack) -> usize {
    let opener = Vec::from_iter(python_frames(opener));
    let own = (1..).zip(frames).filter(|(_, frame)| frame.kind == FrameKind::Python);
    let mut shared = 0;
    for ((depth, frame), other) in own.zip(opener.into_iter().rev()) {
        if (&frame.name, &frame.file) != (&other.name, &other.file) {
            break;
        }
        shared = depth;
        if frame.line != other.line {
            break;
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(frames: &[(&str, u32)]) -> Stack {
        frames.iter().fold(Stack::default(), |stack, &(name, line)| {
            stack.push(Frame { line, ..Frame::named(FrameKind::Python, name) })
        })
    }

    fn names(ranges: &OpenRanges, frames: &[(&str, u32)]) -> String {
        let mut stack = stack(frames);
        RangeFrames::default().add(ranges, &mut stack);
        let mut names = Vec::from_iter(stack.frames().map(|frame| &*frame.name));
        names.reverse();
        names.join(" ")
    }

    #[test]
    fn a_range_follows_the_function_that_opened_it_and_ends_by_its_kind() {
        let mut ranges = OpenRanges::default();
        let pushed = stack(&[("main", 1), ("helper", 5), ("range_push", 9)]);
        ranges.open(RangeKind::Nvtx, Some("EPOCH".into()), pushed, None);
        let entered = stack(&[("main", 2), ("step", 11), ("__enter__", 20)]);
        ranges.open(RangeKind::RecordFunction, Some("LOSS".into()), entered, None);
        let now = [("main", 2), ("step", 12), ("loss", 30)];
        assert_eq!(names(&ranges, &now), "main EPOCH step LOSS loss");

        ranges.close(RangeKind::Nvtx);
        // This one was opened before the attach.
        ranges.close(RangeKind::Nvtx);
        assert_eq!(names(&ranges, &now), "main step LOSS loss");
    }
}
