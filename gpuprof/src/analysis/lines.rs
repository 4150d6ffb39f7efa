use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Profile;
use crate::{
    frameworks::{Ownership, innermost_own, python_frames},
    recording::{Frame, FrameKind, Stack},
};

/// The line that something is put down to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    /// The innermost Python frame.
    pub frame: &'a Frame,
    /// Where that is a library's, the user's own line that led there.
    pub caller: Option<&'a Frame>,
    /// Whether either is another thread's.
    pub is_inferred: bool,
}

impl<'a> Place<'a> {
    /// `None` for a stack with neither Python frames nor operators.
    pub fn of(stack: &'a Stack, ownership: &Ownership) -> Option<Self> {
        let frames = |kind| {
            let marked = stack.frames().scan(false, |is_inferred, frame| {
                *is_inferred |= frame.kind == FrameKind::Inferred;
                Some((frame, *is_inferred))
            });
            marked.filter(move |(frame, _)| frame.kind == kind)
        };
        let python = || frames(FrameKind::Python);
        let (inner, own) = match python().next() {
            Some(inner) => {
                let authors = python().map(|marked| (marked, ownership.author_of(&marked.0.file)));
                (inner, innermost_own(authors))
            }
            None => (frames(FrameKind::Operator).next()?, frames(FrameKind::Operator).last()),
        };
        let (own, is_inferred) = own.unwrap_or(inner);
        Some(Self { frame: inner.0, caller: (own != inner.0).then_some(own), is_inferred })
    }

    pub fn own_line(stack: &'a Stack, ownership: &Ownership) -> Option<&'a Frame> {
        Self::of(stack, ownership).map(Self::own)
    }

    pub fn own(self) -> &'a Frame {
        self.caller.unwrap_or(self.frame)
    }
}

impl Profile {
    /// The choices of `--own` that mean a file in some stack.
    pub fn choices_in_use(&self) -> impl Iterator<Item = String> {
        let is_in_use = |choice: &&String| {
            let mut frames = self.by_site.keys().flat_map(|(site, _)| python_frames(&site.stack));
            frames.any(|frame| Ownership::covers(choice, &frame.file))
        };
        self.ownership.chosen().iter().filter(is_in_use).cloned()
    }
}

/// The GPU memory that one line has allocated, in bytes, in the process where that is most.
pub struct MemoryLine<'a> {
    pub place: Option<Place<'a>>,
    /// When that process had the most, and when it or the recording ended.
    pub at_peak: u64,
    pub live: u64,
}

/// Largest first. Processes are not added up, since they may have run one after another.
pub fn memory_by_line(profile: &Profile) -> Vec<MemoryLine<'_>> {
    let mut most = FxHashMap::<_, (u64, u64)>::default();
    for memory in profile.memory.processes.values() {
        let mut own = FxHashMap::<_, (u64, u64)>::default();
        for (origin, at_peak, live) in memory.origins() {
            let line = own.entry(Place::of(&origin.stack, &profile.ownership)).or_default();
            *line = (line.0.saturating_add(at_peak), line.1.saturating_add(live));
        }
        for (place, bytes) in own.into_iter().filter(|(_, bytes)| *bytes != (0, 0)) {
            most.entry(place).and_modify(|other| *other = bytes.max(*other)).or_insert(bytes);
        }
    }
    let line = |(place, (at_peak, live))| MemoryLine { place, at_peak, live };
    let mut lines = Vec::from_iter(most.into_iter().map(line));
    lines.sort_by_key(|line| Reverse((line.at_peak, line.live)));
    lines
}
