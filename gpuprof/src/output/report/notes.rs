//! What is missing from the report, and how to get it.

use super::{files::Files, ranks};
use crate::analysis::{GpuTimeSource, Report};

pub fn notes(report: &Report, files: &Files) -> Vec<String> {
    let has_all_processes = files.read.iter().all(|file| file.has_all_processes);
    [ranks::notes(report, has_all_processes), files.notes()].concat()
}

/// The command that would measure the GPU time which the report estimates.
pub fn measure_command<'a>(report: &Report, files: &'a Files) -> Option<&'a String> {
    let mut commands = files.read.iter().filter_map(|file| file.measure_command.as_ref());
    commands.next().filter(|_| report.basis == Some(GpuTimeSource::Estimated))
}

pub fn has_lost_nothing(report: &Report, files: &Files) -> bool {
    files.left_out.is_empty()
        && report.runs.iter().all(|run| run.missing().is_empty())
        && files.read.iter().all(|file| file.has_lost_nothing && file.damage.is_none())
}
