//! The tracks of each process's steps, and of the times when its tensors were not followed.

use super::{
    groups::{Groups, Owner},
    lanes::Lanes,
    writer::Value,
};

pub fn write_steps(groups: &mut Groups<'_, '_>) {
    let profile = groups.profile;
    for steps in profile.steps.by_process(&profile.names) {
        let clock = steps.clock;
        let is_whole = clock.listed.len() as u64 == clock.timed;
        let name = if is_whole { "steps" } else { "steps (only the longest of their time)" };
        let mut row = Lanes::new(groups.track(Owner::Process(steps.process)), name.into());
        for step in &clock.listed {
            let details = [
                ("number", Value::Number(step.number)),
                ("found by", Value::Text(steps.source.marks())),
            ];
            row.add(step.period, ["step", "step"], &details, groups.writer());
        }
    }
}

/// A counter cannot say that its value is unknown.
pub fn write_tensor_gaps(groups: &mut Groups<'_, '_>) {
    for (&(process, ordinal), tensors) in &groups.profile.tensors.devices {
        if tensors.gaps.is_empty() {
            continue;
        }
        let name = format!("tensors not followed on cuda:{ordinal}");
        let mut row = Lanes::new(groups.track(Owner::Process(process)), name);
        for gap in &tensors.gaps {
            row.add(gap.clip(groups.window), ["gap", "not followed"], &[], groups.writer());
        }
    }
}
