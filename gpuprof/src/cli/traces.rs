//! Reads a `torch.profiler` trace, and says what it holds and lacks.

use std::{io::Read, path::Path};

use super::{
    inputs::{Reading, cannot_read, unreadable},
    quoted,
};
use crate::{
    analysis::Profile,
    import::trace::{self, Contents, Depth, ReadError},
    problem::Problem,
    units::{counted, time},
};

const RECORDS_BETWEEN_PRUNINGS: u64 = 200_000;
const IF_CUT: &str = "copy it again, or let the job finish writing it";

pub fn read(path: &Path, file: impl Read, mut profile: Profile) -> Result<Reading, Problem> {
    let mut records = 0;
    let contents = trace::read(file, |record| {
        profile.add(&record);
        records += 1;
        if records % RECORDS_BETWEEN_PRUNINGS == 0 {
            profile.prune();
        }
    });
    let contents = contents.map_err(|error| match error {
        ReadError::Io(error) => unreadable(path, &error),
        ReadError::CutShort => cannot_read(path, "it is cut short before its first event", IF_CUT),
        ReadError::Several => {
            cannot_read(path, "it holds several traces", "name each trace's own file")
        }
        ReadError::NotATrace => cannot_read(
            path,
            "it is JSON, but has none of the events of a torch.profiler trace",
            "the file that export_chrome_trace() or tensorboard_trace_handler() wrote",
        ),
    })?;
    profile.finish();
    let description = Some(format!("{}: {}.", quoted(path), describe(&contents)));
    let pruned = profile.is_pruned.then(|| {
        "it has too many different stacks; the lightest stand as [lightest stacks]".to_owned()
    });
    let warnings = warnings(&contents).into_iter().chain(pruned);
    let warnings = warnings.map(|it| format!("warning: {}: {it}", quoted(path))).collect();
    let damage = contents.is_cut.then(|| "it is cut short or damaged; using what is whole".into());
    Ok(Reading { profile, damage, description, warnings })
}

fn describe(contents: &Contents) -> String {
    let stacks = match contents.depth {
        Depth::Functions => "Python stacks (each function at its `def` line)",
        Depth::Lines => "Python stacks",
        Depth::Operators => "no Python stacks (with_stack=True adds them)",
    };
    let kernels = counted(contents.kernels, "kernel", "kernels");
    format!("a trace of {}, with {kernels} and {stacks}", time(contents.duration))
}

fn warnings(contents: &Contents) -> Vec<String> {
    let &Contents { operations, is_cut, broken, lost, unnamed, ambiguous, .. } = contents;
    let mut warnings = Vec::new();
    if is_cut {
        let loss = match operations {
            0 => "it has no GPU events, which come last",
            _ => "GPU events may be missing, and idle time may show as [not measured]",
        };
        warnings.push(format!(
            "it is cut short or damaged, so {loss}; using what is whole; try: {IF_CUT}"
        ));
    } else if operations == 0 {
        warnings.push(
            "it has no GPU events; try: add ProfilerActivity.CUDA to the profiler's activities, \
             and look for CUPTI errors in the job's output"
                .into(),
        );
    }
    if lost > 0 {
        warnings.push(format!("left out {}", counted(lost, "malformed event", "malformed events")));
    }
    if broken > lost {
        let events = counted(broken - lost, "malformed event", "malformed events");
        warnings.push(format!("used {events} only up to the fault"));
    }
    if ambiguous > 0 {
        let operations = counted(ambiguous, "GPU operation stands", "GPU operations stand");
        warnings.push(format!(
            "its processes share correlation ids, so {operations} under [no launch seen]; \
             try: give each process's trace as a file of its own"
        ));
    }
    if unnamed > 0 {
        let events = counted(unnamed, "event has", "events have");
        warnings.push(format!("it has too many different names; {events} lost theirs"));
    }
    warnings
}
