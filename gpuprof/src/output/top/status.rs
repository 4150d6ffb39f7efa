//! The text about the whole job: its name, the verdict and the notes.

use super::gpu_panel;
use crate::{
    analysis::{
        Finding, Report, VerdictKind,
        live::{Grouping, LiveSnapshot, Owner, Query, WINDOW},
    },
    output::{labels, summary},
    recording::{Gap, Metric, SECOND},
    text::printable,
    units::counted,
};

/// Its first process, and how many are running.
pub fn job(snapshot: &LiveSnapshot) -> String {
    let all = snapshot.profile.names.processes.values();
    let running = all.clone().filter(|process| process.end.is_none());
    let Some(first) = running.clone().chain(all).next() else { return String::new() };
    let others = match running.count() {
        0 | 1 => String::new(),
        count => format!(" and {}", counted(count as u64 - 1, "other process", "other processes")),
    };
    owner(snapshot, Owner::Process(first.key)) + &others
}

/// The verdict on the window in a few words, in a sentence, and the line that is most to blame.
pub fn verdict(snapshot: &LiveSnapshot) -> Option<[String; 3]> {
    let Report { verdict, findings, .. } = snapshot.report.as_ref()?;
    let (title, text) = match verdict.kind() {
        // So short a window cannot tell a hang from a long step.
        VerdictKind::Hung | VerdictKind::Unknown if findings.iter().any(Finding::is_final_wait) => {
            ("In one long wait", "The job is hung if this lasts.")
        }
        // The GPU panel already says so.
        VerdictKind::NoGpu | VerdictKind::Unknown if snapshot.gauges.is_empty() => return None,
        _ => (verdict.title(), &*verdict.text),
    };
    let mark = if verdict.is_estimated { " (estimated)" } else { "" };
    // Findings that cost no time, such as growing memory, need longer than this to be sure.
    let finding = findings.iter().find(|finding| finding.stake.is_some()).and_then(|finding| {
        let place = labels::place(Some(finding.hotspot.as_ref()?.place()));
        Some(format!(
            "{}: {place}",
            if finding.is_final_wait() { "It waits at" } else { &finding.title }
        ))
    });
    Some([&format!("{title}{mark}."), text, &finding.unwrap_or_default()].map(printable))
}

pub fn owner(snapshot: &LiveSnapshot, owner: Owner) -> String {
    let (name, place) = owner_parts(snapshot, owner);
    printable(&format!("{name} {place}"))
}

/// Its name, and its id.
pub fn owner_parts(snapshot: &LiveSnapshot, owner: Owner) -> (String, String) {
    let ended = |end: Option<u64>| if end.is_some() { ", ended" } else { "" };
    let parts = match owner {
        Owner::Process(key) => snapshot.process(key).map(|process| {
            (labels::program(process), format!("(pid {}{})", process.pid, ended(process.end)))
        }),
        Owner::Thread(key) => snapshot.thread(key).and_then(|thread| {
            let id = format!("(tid {}{})", thread.tid, ended(thread.end));
            Some((thread.shown_name(snapshot.process(thread.process)?).into(), id))
        }),
    };
    parts.unwrap_or_else(|| ("[others]".into(), "(ended)".into()))
}

pub fn clock(time: u64) -> String {
    match time / SECOND {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

pub fn period(query: &Query) -> String {
    match query.is_all_time && !query.view.is_level() {
        true => "all time".into(),
        false => format!("last {} s", WINDOW / SECOND),
    }
}

pub fn rows(query: &Query) -> &'static str {
    match query.grouping {
        Grouping::Line if query.is_innermost => "innermost lines",
        Grouping::Line => "your own lines",
        Grouping::Process => "processes",
        Grouping::Thread => "threads",
    }
}

/// What is missing and why, losses first.
pub fn notes(snapshot: &LiveSnapshot, query: &Query) -> Vec<String> {
    let profile = &snapshot.profile;
    let mut notes = summary::caveats(profile, profile.shows_native());
    notes.sort_by_key(|note| !is_loss(note));

    let processes = &profile.names.processes;
    if !processes.is_empty() && processes.values().all(|process| process.python.is_empty()) {
        notes.push("Note: no process of the job was found running CPython.".into());
    }
    if profile.is_pruned && query.is_all_time {
        notes.push("Note: to bound memory, rare stacks are lumped as [lightest stacks].".into());
    }
    // The essential ones are among the recording's notes.
    let is_shown = |_, gap: &Gap| {
        use Metric::*;
        matches!(gap.metric(), MemorySize | MemoryUse | Power | Clock | Throttling | LoadByProcess)
    };
    let gaps = Gap::explain_by_gpu(snapshot.gauges.iter().map(|gpu| &gpu.device), is_shown);
    notes.extend(gaps.iter().map(|gap| printable(&format!("Note: {gap}."))));
    notes
}

/// As [`notes`], after the reason why there is no GPU data.
pub fn all_notes(snapshot: &LiveSnapshot, query: &Query) -> Vec<String> {
    let no_gpu = gpu_panel::why_none(snapshot).map(|why| printable(&why));
    no_gpu.into_iter().chain(notes(snapshot, query)).collect()
}

pub fn is_loss(note: &str) -> bool {
    note.starts_with("Lost")
}
