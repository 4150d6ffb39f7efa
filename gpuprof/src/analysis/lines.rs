//! Questions about the source lines in a profile.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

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
    /// Whether all of it is for PyTorch's pool.
    pub is_cached: bool,
}

/// Largest first. Processes are not added up, since they may have run one after another.
pub fn memory_by_line(profile: &Profile) -> Vec<MemoryLine<'_>> {
    let mut most = FxHashMap::<_, (u64, u64)>::default();
    let mut uncached = FxHashSet::default();
    for memory in profile.memory.processes.values() {
        let mut own = FxHashMap::<_, (u64, u64)>::default();
        for (origin, at_peak, live) in memory.origins() {
            let place = Place::of(&origin.stack, &profile.ownership);
            uncached.extend((!origin.is_cached).then_some(place));
            let line = own.entry(place).or_default();
            *line = (line.0.saturating_add(at_peak), line.1.saturating_add(live));
        }
        for (place, bytes) in own.into_iter().filter(|(_, bytes)| *bytes != (0, 0)) {
            most.entry(place).and_modify(|other| *other = bytes.max(*other)).or_insert(bytes);
        }
    }
    let line = |(place, (at_peak, live))| MemoryLine {
        place,
        at_peak,
        live,
        is_cached: !uncached.contains(&place),
    };
    let mut lines = Vec::from_iter(most.into_iter().map(line));
    lines.sort_by_key(|line| Reverse((line.at_peak, line.live)));
    lines
}

/// The bytes of each line's tensors at the peak, in the process where that is most. Largest first.
pub fn tensors_by_line(profile: &Profile) -> Vec<(Option<Place<'_>>, u64)> {
    let mut by_process = FxHashMap::<_, u64>::default();
    for (&(process, _), tensors) in &profile.tensors.devices {
        for (group, bytes) in tensors.groups().filter(|&(_, bytes)| bytes > 0) {
            let place = Place::of(&group.stack, &profile.ownership);
            let total = by_process.entry((process, place)).or_default();
            *total = total.saturating_add(bytes);
        }
    }
    let mut most = FxHashMap::<_, u64>::default();
    for ((_, place), bytes) in by_process {
        most.entry(place).and_modify(|other| *other = bytes.max(*other)).or_insert(bytes);
    }
    let mut lines = Vec::from_iter(most);
    lines.sort_by_key(|&(place, bytes)| (Reverse(bytes), place.map(|place| place.own().line)));
    lines
}
