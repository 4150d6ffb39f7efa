//! The verdict and the findings.

use crate::{
    analysis::{Evidence, Finding, Report},
    output::labels,
    recording::FrameKind,
    units::{percent, time},
};

const WIDTH: usize = 100;
const MAX_FINDINGS: usize = 8;
const INDENT: &str = "   ";
/// The innermost frames of a stack that are shown.
const MAX_FRAMES: usize = 4;

pub fn verdict_and_findings(report: &Report) -> Vec<String> {
    let verdict = &report.verdict;
    let mark = if verdict.is_estimated { " (estimated)" } else { "" };
    let mut text =
        wrapped(&format!("Verdict: {}{mark}. {}", verdict.title(), verdict.text), "", "  ");
    text.push(String::new());
    for (index, finding) in report.findings.iter().take(MAX_FINDINGS).enumerate() {
        text.extend(describe(index + 1, finding, verdict.working_time));
        text.push(String::new());
    }
    match report.findings.len() {
        0 => text.extend(["No findings.".into(), String::new()]),
        count if count > MAX_FINDINGS => {
            text.extend([
                format!("And {} more, in report --json.", count - MAX_FINDINGS),
                String::new(),
            ]);
        }
        _ => {}
    }
    text
}

fn describe(number: usize, finding: &Finding, working_time: u64) -> Vec<String> {
    let stake = finding.stake.map(|stake| {
        let (about, mark) = if finding.is_estimated { ("~", ", estimated") } else { ("", "") };
        format!(
            ": {about}{} at stake ({}{mark})",
            time(stake),
            percent(stake, working_time.max(stake))
        )
    });
    let mut text = vec![format!(
        "{number}. {} [{}]{}",
        finding.title,
        finding.kind(),
        stake.unwrap_or_default()
    )];
    let place = finding
        .hotspot
        .as_ref()
        .map(|hotspot| format!("at {}", labels::place(Some(hotspot.place()))));
    let rank = finding.rank.map(|rank| format!("in rank {rank}"));
    let host = finding.host.as_ref().map(|host| format!("on {host}"));
    let location = Vec::from_iter([place, rank, host].into_iter().flatten());
    text.extend((!location.is_empty()).then(|| format!("{INDENT}{}", location.join(", "))));
    text.extend(finding.evidence.iter().flat_map(evidence));
    text.extend(wrapped(&format!("Try: {}", finding.advice), INDENT, INDENT));
    text
}

fn evidence(Evidence { text, hotspot, stack }: &Evidence) -> Vec<String> {
    let mut lines = match hotspot {
        Some(hotspot) => vec![format!("{INDENT}{text} {}", labels::place(Some(hotspot.place())))],
        None => wrapped(text, INDENT, INDENT),
    };
    let frames = stack.frames().filter(|frame| frame.kind != FrameKind::Linux);
    let mut frames = Vec::from_iter(frames.take(MAX_FRAMES + 1).map(labels::frame));
    if frames.len() > MAX_FRAMES {
        frames[MAX_FRAMES] = "...".into();
    }
    lines.extend((frames.len() > 1).then(|| format!("{INDENT}  {}", frames.join(" < "))));
    lines
}

fn wrapped(text: &str, first_indent: &str, indent: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                *line += &format!(" {word}")
            }
            Some(_) => lines.push(format!("{indent}{word}")),
            None => lines.push(format!("{first_indent}{word}")),
        }
    }
    lines
}
