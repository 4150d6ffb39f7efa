//! The tracks of each process's steps.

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
