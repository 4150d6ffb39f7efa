//! The steps, with which a report opens.

use serde_json::{Value, json};

use crate::{
    analysis::StepRow,
    frameworks::steps::Phase,
    text::wrapped,
    units::{counted, seconds, time},
};

const WIDTH: usize = 100;
/// With more processes, only the one with the longest steps is described.
const MAX_PROCESSES: usize = 2;

pub fn text(rows: &[StepRow]) -> Vec<String> {
    let mut shown = Vec::from_iter(rows);
    let mut text = Vec::new();
    if rows.len() > MAX_PROCESSES {
        shown.sort_by_key(|row| row.median);
        let fastest = time(shown[0].median);
        shown.drain(..rows.len() - 1);
        text.push(format!(
            "  That is the slowest of {} processes. The fastest has a median of {fastest}.",
            rows.len()
        ));
    }
    text.splice(..0, shown.into_iter().flat_map(|row| describe(row, rows.len() > 1)));
    text.extend((!rows.is_empty()).then(String::new));
    text
}

fn describe(row: &StepRow, names_process: bool) -> Vec<String> {
    let whose = match &row.process.rank {
        _ if !names_process => String::new(),
        Some(rank) => format!(" of rank {}", rank.number),
        None => format!(" of pid {}", row.process.pid),
    };
    let marks = row.source.marks();
    let lengths = format!(
        "Step{whose}: median {}, p99 {} ({}, found by {marks}).",
        time(row.median),
        time(row.p99),
        counted(row.count, "step", "steps")
    );
    let phases = Phase::ALL.iter().zip(row.phases).filter(|&(_, mean)| mean > 0);
    let phases =
        Vec::from_iter(phases.map(|(phase, mean)| format!("{} {}", phase.name(), time(mean))));
    let wait = (row.gpu_wait > 0)
        .then(|| format!(" Of that, {} is waiting for the GPU.", time(row.gpu_wait)));
    let pace = (row.gpu_wait > row.median)
        .then_some(" Only some steps wait, so the mean is the job's pace, not the median.");
    let means = format!(
        "The mean is {}, on the host: {}.{}{}",
        time(row.mean),
        phases.join(", "),
        wait.unwrap_or_default(),
        pace.unwrap_or_default()
    );
    [vec![lengths], wrapped(&means, WIDTH, "  ", "  ")].concat()
}

pub fn json(row: &StepRow) -> Value {
    let phases =
        Phase::ALL.iter().zip(row.phases).map(|(phase, mean)| (phase.name(), seconds(mean)));
    json!({
        "pid": row.process.pid,
        "rank": row.process.rank.as_ref().map(|rank| rank.number),
        "count": row.count,
        "median_seconds": seconds(row.median),
        "p99_seconds": seconds(row.p99),
        "mean_seconds": seconds(row.mean),
        "found_by": row.source.name(),
        "phases": Value::from_iter(phases),
        "gpu_wait_seconds": seconds(row.gpu_wait),
    })
}
