//! Each process's GPU memory and tensors, for the timeline.

use serde_json::{Value, json};

use super::frames::FrameTable;
use crate::{
    analysis::{DeviceTensors, Grid, Levels, Node, Profile},
    recording::{Process, SUM_PERIOD},
};

/// The peak of a period of tensors has no time of its own. It is drawn up to the next period, but
/// for no longer than this.
const MAX_PEAK_LENGTH: u64 = 2 * SUM_PERIOD;

type Values = Vec<Option<u64>>;

pub fn lanes(profile: &Profile, grid: Grid, frames: &FrameTable<'_>) -> Vec<Value> {
    let lanes = profile.names.processes.values().filter_map(|process| {
        let memory = profile.memory.processes.get(&process.key);
        let tensors = Vec::from_iter(profile.tensors.of_process(process.key));
        let end = lifetime(profile, process).saturating_add(grid.delay);
        let used = memory.into_iter().flat_map(|memory| memory.used.values());
        let rows = |levels: fn(&DeviceTensors) -> &Levels| {
            Value::from_iter(tensors.iter().map(|&device| with_peaks(levels(device), end, grid)))
        };
        (memory.is_some() || !tensors.is_empty()).then(|| {
            json!({
                "process": frames.label(Node::Process(process)),
                "end": end.div_ceil(grid.width),
                "traced": until(memory.map_or(&Levels::default(), |memory| &memory.traced), end, grid),
                "used": Value::from_iter(used.map(|used| until(used, end, grid))),
                "allocated": rows(|device| &device.allocated),
                "reserved": rows(|device| &device.reserved),
            })
        })
    });
    lanes.collect()
}

/// A level that stops being known at `end`.
pub fn until(levels: &Levels, end: u64, grid: Grid) -> Values {
    let starts = (0..).map(|slice| slice * grid.width);
    levels
        .on(grid)
        .into_iter()
        .zip(starts)
        .map(|(level, start)| level.filter(|_| start < end))
        .collect()
}

/// From the start of the window to the end of the process.
fn lifetime(profile: &Profile, process: &Process) -> u64 {
    profile.period().cut(process.end.unwrap_or(u64::MAX)).0.length()
}

/// As [`until`], with each peak as wide as its period, and not only one slice.
fn with_peaks(levels: &Levels, end: u64, grid: Grid) -> Values {
    let mut values = until(levels, end, grid);
    for (index, level) in levels.slices.iter().enumerate() {
        let next = levels.slices.get(index + 1).map_or(level.time, |next| next.time);
        let until = next.clamp(level.time, level.time.saturating_add(MAX_PEAK_LENGTH));
        let slices = grid.slice_of(level.time)..grid.slice_of(until);
        values[slices].iter_mut().flatten().for_each(|value| *value = level.highest.max(*value));
    }
    values
}
