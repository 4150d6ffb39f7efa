//! The source that the recordings hold.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::analysis::Profile;

/// Each file's lines, by number.
type Files<'a> = BTreeMap<&'a str, BTreeMap<u32, &'a str>>;

/// Runs may overlap or repeat. The first to have a line decides.
pub fn gather(profiles: &[Profile]) -> Files<'_> {
    let mut files = Files::new();
    for run in profiles.iter().flat_map(|profile| &profile.sources) {
        for (number, text) in (run.first_line..=u32::MAX).zip(&run.lines) {
            files.entry(&run.file).or_default().entry(number).or_insert(text);
        }
    }
    files
}

pub fn to_json(files: &Files<'_>) -> Value {
    Value::from_iter(files.iter().map(|(file, lines)| {
        let lines = Vec::from_iter(lines);
        let runs = lines.chunk_by(|a, b| a.0 + 1 == *b.0).map(
            |run| json!({ "first": run[0].0, "lines": Value::from_iter(run.iter().map(|line| *line.1)) }),
        );
        json!({ "file": file, "runs": Value::from_iter(runs) })
    }))
}
