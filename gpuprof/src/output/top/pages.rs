//! The texts that can take the table's place: a row's stacks, the notes, and the keys.

use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{
    status,
    style::{ACCENT, percent, text},
    table::{amount, frame_parts, key_parts, wait_label},
};
use crate::{
    analysis::live::{LiveSnapshot, Query, Row, RowSubject},
    recording::{Activity, Stack},
    text::wrapped,
};

const KEYS: [(&str, &str); 12] = [
    ("↑ ↓  j k", "Choose a row. PgUp, PgDn, Home and End jump"),
    ("← →  1-9", "Choose a view"),
    ("Tab  g", "Group by line, process or thread"),
    ("Enter", "On a line, show its stacks. On a process or thread, show only its lines"),
    ("Esc", "Go back"),
    ("a", "Count all time, or only the last few seconds"),
    ("i", "Switch between your own lines and the innermost lines, including libraries'"),
    ("Space  p", "Pause the screen. Counting goes on"),
    ("n", "Show all losses and notes"),
    ("?  h", "Show these keys"),
    ("Ctrl-L", "Redraw the screen"),
    ("q  Ctrl-C", "Quit. The job runs on"),
];

pub fn keys() -> (Line<'static>, Vec<Line<'static>>) {
    let line = |(key, does): (&str, &'static str)| {
        Line::from(vec![format!("{key:>10}  ").fg(ACCENT).bold(), does.into()])
    };
    ("Keys".bold().into(), KEYS.map(line).into())
}

pub fn notes(
    snapshot: &LiveSnapshot,
    query: &Query,
    width: usize,
) -> (Line<'static>, Vec<Line<'static>>) {
    let mut notes = status::all_notes(snapshot, query);
    if !notes.iter().any(|note| status::is_loss(note)) {
        notes.push("Lost: nothing.".into());
    }
    let lines = notes
        .iter()
        .flat_map(|note| wrapped(note, width, "", "").into_iter().chain([String::new()]));
    ("Losses and notes".bold().into(), lines.map(Line::from).collect())
}

/// One of the stacks of `key`, whose `row` is gone if nothing has lately happened there.
pub fn stack(
    snapshot: &LiveSnapshot,
    query: &Query,
    (key, row): (&RowSubject, Option<&Row>),
    (stack, activity): &(Stack, Activity),
) -> (Line<'static>, Vec<Line<'static>>) {
    let (name, place) = key_parts(snapshot, key);
    let mut title = Line::from(vec![text(name).bold(), " ".into(), text(place).fg(ACCENT).bold()]);
    let stacks = row.map(Row::stacks).unwrap_or_default();
    let index = stacks.iter().position(|other| (other.0, other.1) == (stack, *activity));
    title.push_span(match index.zip(row) {
        Some((index, row)) => format!(
            "  stack {} of {}: {}, {} of this line",
            index + 1,
            stacks.len(),
            amount(query.view, stacks[index].2),
            percent(stacks[index].2 as f64 / row.amount as f64)
        ),
        None => format!("  this stack is not seen in the {}", status::period(query)),
    });

    let shown = snapshot.profile.shown(stack);
    let frames = shown.frames().map(|frame| {
        let (name, place) = frame_parts(frame);
        let is_row_frame = matches!(key, RowSubject::Line(Some(line)) if line == frame);
        let mark = Span::from(if is_row_frame { "  ▶ " } else { "    " });
        let line = Line::from(vec![mark, text(name), " ".into(), text(place).fg(ACCENT)]);
        let is_own = snapshot.profile.ownership.is_own(frame);
        match (is_row_frame, is_own) {
            (true, _) => line.bold(),
            (false, true) => line,
            (false, false) => line.dim(),
        }
    });
    let wait = wait_label(*activity).map(|wait| Line::from(format!("    {wait}")).dim());
    (title, wait.into_iter().chain(frames).collect())
}
