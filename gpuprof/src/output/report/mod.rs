//! The report, as text and as JSON.

mod about;
mod curves;
mod head;
mod json;
mod ranks;
mod tables;

pub use about::{About, Files};
pub use json::document;

use super::{cuda, devices::gpu_lines, memory, summary};
use crate::{
    analysis::{Basis, Profile, Report},
    text::printable,
};

/// Of the notes of several files, and of their curves.
const MOST_LINES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// After `record`: shorter tables, and then the same head, so that it does not scroll away.
    Summary,
    Whole,
}

/// `only` is the profile of a report on one file. The details of many would fill many screens.
pub fn text(report: &Report, files: &Files, only: Option<&Profile>, length: Length) -> String {
    let mut text = files.extent();
    text.push(String::new());
    let mut head = Some(head::verdict_and_findings(report));
    text.extend(head.take_if(|_| length == Length::Whole).into_iter().flatten());
    text.extend(ranks::text(&report.runs));

    let (lines, kernels) = if length == Length::Whole { (15, 8) } else { (6, 4) };
    text.extend(tables::lines(report, lines));
    text.extend(
        measure_command(report, files)
            .map(|command| format!("To measure GPU time by line: {command}")),
    );
    text.extend(text.last().is_some_and(|last| !last.is_empty()).then(String::new));
    text.extend(tables::kernels(report, kernels));
    if length == Length::Whole {
        text.extend(tables::processes(report));
    }
    text.extend(cuda::paragraph(shortened(files.lines(|file| &file.curves))));
    if let Some(profile) = only {
        text.extend(cuda::graphs(profile));
        text.extend(cuda::transfer_table(profile));
        text.extend(
            profile.trace_note().is_none().then(|| memory::summary(profile)).into_iter().flatten(),
        );
        text.extend(cuda::failures(profile));
        text.extend(profile.gpus().flat_map(|gpu| gpu_lines(profile, gpu)));
        text.extend(summary::cost(profile));
    }
    text.extend(if only.is_some() {
        notes(report, files)
    } else {
        shortened(notes(report, files))
    });
    if files.left_out.is_empty()
        && report.runs.iter().all(|run| run.missing().is_empty())
        && files.read.iter().all(|it| it.has_lost_nothing && it.damage.is_none())
    {
        text.push("Lost: nothing.".into());
    }
    if let Some(head) = head {
        text.push(String::new());
        text.extend(head);
    }
    Vec::from_iter(text.iter().map(|line| printable(line))).join("\n").trim_end().into()
}

fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if let Some(more @ 2..) = lines.len().checked_sub(MOST_LINES) {
        lines.splice(MOST_LINES.., [format!("And {more} more, in report --json.")]);
    }
    lines
}

fn notes(report: &Report, files: &Files) -> Vec<String> {
    let is_whole = files.read.iter().all(|file| file.is_whole);
    [ranks::notes(report, is_whole), files.notes()].concat()
}

fn measure_command<'a>(report: &Report, files: &'a Files) -> Option<&'a String> {
    let mut commands = files.read.iter().filter_map(|file| file.measure_command.as_ref());
    commands.next().filter(|_| report.basis == Some(Basis::Estimated))
}
