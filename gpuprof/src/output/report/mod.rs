//! The report, as text and as JSON.

mod files;
mod findings;
mod json;
mod memory_curves;
mod notes;
mod ranks;
mod steps;
mod tables;

pub use files::{Files, RecordingSummary};
pub use json::document;
use notes::{has_lost_nothing, measure_command, notes};

use super::{cuda, devices::gpu_lines, memory, summary};
use crate::{
    analysis::{Profile, Report},
    recording::DataKind,
    text::printable,
};

/// The lines for several files' notes, and for their memory curves.
const MAX_LINES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// After `record`: shorter tables, with the verdict and findings last so that they stay on screen.
    Summary,
    Whole,
}

impl Length {
    fn max_lines(self) -> usize {
        if self == Self::Whole { 15 } else { 6 }
    }

    fn max_kernels(self) -> usize {
        if self == Self::Whole { 8 } else { 4 }
    }
}

/// `only` is the profile of a report on one file. A report on several leaves out its details.
pub fn text(report: &Report, files: &Files, only: Option<&Profile>, length: Length) -> String {
    let mut text = files.extent();
    text.push(String::new());
    let mut conclusions =
        Some([steps::text(&report.steps), findings::verdict_and_findings(report)].concat());
    text.extend(conclusions.take_if(|_| length == Length::Whole).into_iter().flatten());
    text.extend(ranks::text(&report.runs));

    text.extend(tables::lines(report, length.max_lines()));
    text.extend(
        measure_command(report, files)
            .map(|command| format!("To measure GPU time by line: {command}")),
    );
    text.extend(text.last().is_some_and(|last| !last.is_empty()).then(String::new));
    text.extend(tables::kernels(report, length.max_kernels()));
    if length == Length::Whole {
        text.extend(tables::processes(report));
    }
    text.extend(cuda::paragraph(shortened(files.lines(|file| &file.curves))));
    if let Some(profile) = only {
        text.extend(cuda::graphs(profile));
        text.extend(cuda::transfer_table(profile));
        text.extend(
            profile
                .can_hold(DataKind::Allocations)
                .then(|| memory::summary(profile))
                .into_iter()
                .flatten(),
        );
        text.extend(memory::tensor_summary(profile, &report.tensors));
        text.extend(cuda::failures(profile));
        text.extend(profile.gpus().flat_map(|gpu| gpu_lines(profile, gpu)));
        text.extend(summary::cost(profile));
    }
    text.extend(if only.is_some() {
        notes(report, files)
    } else {
        shortened(notes(report, files))
    });
    if has_lost_nothing(report, files) {
        text.push("Lost: nothing.".into());
    }
    if let Some(conclusions) = conclusions {
        text.push(String::new());
        text.extend(conclusions);
    }
    Vec::from_iter(text.iter().map(|line| printable(line))).join("\n").trim_end().into()
}

fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if let Some(more @ 2..) = lines.len().checked_sub(MAX_LINES) {
        lines.splice(MAX_LINES.., [format!("And {more} more, in report --json.")]);
    }
    lines
}
