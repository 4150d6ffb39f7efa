//! Each process's steps, for the timeline.

use serde_json::{Value, json};

use super::{frames::FrameTable, tree::AlignedProfile};
use crate::analysis::{Node, StepSource, least_slow_step};

pub fn lanes(profiles: &[AlignedProfile<'_>], frames: &FrameTable<'_>) -> Value {
    let lanes = profiles.iter().flat_map(|&(profile, grid)| {
        let origin = profile.period().start;
        profile.steps.by_process(&profile.names).into_iter().filter_map(move |steps| {
            let process = profile.names.processes.get(&steps.process)?;
            let listed = steps.clock.listed.iter().map(|step| {
                let start = step.period.since(origin).start.saturating_add(grid.delay);
                json!({ "number": step.number, "start": start, "length": step.period.length() })
            });
            Some(json!({
                "process": frames.label(Node::Process(process)),
                "median": steps.clock.median(),
                "leastSlow": least_slow_step(steps.clock),
                "isThinned": (steps.clock.listed.len() as u64) < steps.clock.timed,
                "listed": Value::from_iter(listed),
            }))
        })
    });
    lanes.collect()
}

/// The words for each `found_by` of the report.
pub fn marks() -> Value {
    StepSource::ALL.into_iter().map(|source| (source.name(), source.marks())).collect()
}
