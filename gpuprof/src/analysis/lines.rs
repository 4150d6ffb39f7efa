//! Questions about the source lines in a profile.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{attribution::Place, profile::Profile};
use crate::frameworks::{Ownership, python_frames};

/// The choices of `--own` that match a file in some stack.
pub fn own_choices_in_use(profile: &Profile) -> impl Iterator<Item = String> {
    let is_in_use = |choice: &&String| {
        let mut frames = profile.by_site.keys().flat_map(|(site, _)| python_frames(&site.stack));
        frames.any(|frame| Ownership::covers(choice, &frame.file))
    };
    profile.ownership.chosen().iter().filter(is_in_use).cloned()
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
