//! The table of lines, processes or threads.

use ratatui::{
    style::{Color, Stylize},
    text::{Line, Span},
};

use super::{
    columns::{self, Column},
    status,
    style::{self, ACCENT, colour, percent, text},
};
use crate::{
    analysis::{
        Node, Unit, View,
        live::{LiveSnapshot, Owner, Query, Row, RowSubject, State},
    },
    output::labels,
    recording::{Activity, Frame, FrameKind, SECOND},
    text::{printable, truncated},
    units::{bytes, grouped, time},
};

const SHARE_WIDTH: usize = 6;

pub struct Table<'a> {
    snapshot: &'a LiveSnapshot,
    query: &'a Query,
    columns: Vec<Column>,
    total: u64,
    heaviest: u64,
    width: usize,
}

impl<'a> Table<'a> {
    /// Plain text has no bars.
    pub fn new(
        snapshot: &'a LiveSnapshot,
        query: &'a Query,
        rows: &[Row],
        width: usize,
        has_bars: bool,
    ) -> Self {
        let columns = columns::choose(snapshot, query, width.saturating_sub(SHARE_WIDTH), has_bars);
        let total = rows.iter().map(|row| row.amount).fold(0, u64::saturating_add);
        let heaviest = rows.first().map_or(0, |row| row.amount);
        Self { snapshot, query, columns, total, heaviest, width }
    }

    pub fn heading(&self) -> Line<'static> {
        let mut line = Line::from(format!("{:>SHARE_WIDTH$}", "share"));
        for &column in &self.columns {
            let title = column.title(self.query.view);
            let gap = column.width() - title.len();
            line.push_span(match column {
                Column::State(state) if self.has_bars() => {
                    format!("{:>gap$}", "■ ").fg(colour(state))
                }
                _ => " ".repeat(gap).into(),
            });
            line.push_span(title);
        }
        (line + Span::from(format!("  {}", status::rows(self.query)))).bold()
    }

    pub fn row(&self, row: &Row, is_selected: bool) -> Line<'static> {
        let share = match row.amount as f64 / self.total as f64 {
            ..0.005 => "<1%".into(),
            share => percent(share),
        };
        let mut line = Line::from(format!("{share:>SHARE_WIDTH$}"));
        for &column in &self.columns {
            let width = column.width();
            match (column, self.cell(row, column)) {
                (Column::Bar, _) => line.extend([" ".into()].into_iter().chain(self.bar(row))),
                (_, Some(cell)) => line.push_span(format!("{cell:>width$}")),
                (_, None) => line.push_span(format!("{:>width$}", "-").dim()),
            }
        }
        line.push_span(" ");
        let (name, place) = key_parts(self.snapshot, &row.subject);
        // A long name must not push out the file and the line.
        let room = self.width.saturating_sub(line.width() + text(&place).width() + 2);
        let name = format!(" {} ", truncated(&printable(&name), room.max(8)));
        let place = text(if place.is_empty() { place } else { place + " " }).fg(ACCENT);
        if is_selected {
            line.extend([name.into(), place].map(|span| span.fg(ACCENT).reversed().bold()));
        } else {
            line.extend([name.into(), place]);
        }
        let room = self.width.saturating_sub(line.width());
        let remark = self.remark(row).filter(|_| room > 12);
        line.extend(remark.map(|remark| truncated(&printable(&format!(" {remark}")), room).dim()));
        line
    }

    fn has_bars(&self) -> bool {
        matches!(self.columns.first(), Some(Column::Bar))
    }

    fn bar(&self, row: &Row) -> Vec<Span<'static>> {
        let share = |amount: u64| amount as f64 / self.heaviest as f64;
        let parts: Vec<(f64, Color)> = match self.query.view.unit() {
            Unit::Nanoseconds => {
                State::ALL.map(|state| (share(row.time(state)), colour(state))).into()
            }
            Unit::Calls | Unit::Bytes => vec![(share(row.amount), ACCENT)],
        };
        style::bar(&parts, Column::Bar.width() - 1)
    }

    fn cell(&self, row: &Row, column: Column) -> Option<String> {
        let snapshot = self.snapshot;
        let view = self.query.view;
        let shown = |value: u64, view| (value > 0).then(|| amount(view, value));
        let process = match row.subject {
            RowSubject::Owner(Owner::Process(key)) => Some(key),
            _ => None,
        };
        match column {
            Column::Bar => None,
            Column::Amount => shown(row.amount, view),
            Column::Rate => {
                let seconds = snapshot.duration(self.query) as f64 / SECOND as f64;
                match row.amount as f64 / seconds {
                    rate @ ..10.0 if view.unit() == Unit::Calls => Some(format!("{rate:.1}")),
                    rate => shown(rate.round() as u64, view),
                }
            }
            Column::State(state) => shown(row.time(state), View::Time),
            Column::Mostly => {
                let most = State::ALL.into_iter().max_by_key(|&state| row.time(state))?;
                Some(Column::State(most).title(view).into())
            }
            Column::Launches => shown(row.launches, View::Launches),
            Column::GpuShare => match snapshot.gpu_share(process?, self.query) {
                Some(share) => (share > 0.0).then(|| format!("~{}", percent(share))),
                None => Some("unknown".into()),
            },
            Column::GpuMemory => snapshot.gpu_bytes(process?).map(bytes),
        }
    }

    /// A thread's process, or what a line's heaviest stack ends in.
    fn remark(&self, row: &Row) -> Option<String> {
        match &row.subject {
            RowSubject::Owner(Owner::Process(_)) => None,
            RowSubject::Owner(Owner::Thread(key)) => {
                let process = Owner::Process(self.snapshot.thread(*key)?.process);
                Some(format!("in {}", status::owner(self.snapshot, process)))
            }
            RowSubject::Line(line) => {
                let (stack, activity, _) = *row.stacks().first()?;
                let shown = self.snapshot.profile.shown(stack);
                let leaf = shown.frames().next().filter(|&leaf| Some(leaf) != line.as_ref());
                let leaf = leaf.map(labels::frame);
                let wait = wait_label(activity);
                let end = if activity.is_blocked() { wait.or(leaf) } else { leaf.or(wait) };
                Some(format!("→ {}", end?))
            }
        }
    }
}

pub fn amount(view: View, amount: u64) -> String {
    match view.unit() {
        Unit::Nanoseconds if amount >= 1000 * SECOND => status::clock(amount),
        Unit::Nanoseconds => time(amount),
        Unit::Calls if amount >= 10_000_000 => format!("{} M", grouped(amount / 1_000_000)),
        Unit::Calls => grouped(amount),
        Unit::Bytes => bytes(amount),
    }
}

pub fn wait_label(activity: Activity) -> Option<String> {
    (activity.is_state() && activity != Activity::Running)
        .then(|| labels::node(Node::Wait(activity)))
}

/// Its name, and where it is.
pub fn key_parts(snapshot: &LiveSnapshot, key: &RowSubject) -> (String, String) {
    match key {
        RowSubject::Line(Some(frame)) => frame_parts(frame),
        RowSubject::Line(None) => (labels::place(None), String::new()),
        RowSubject::Owner(owner) => status::owner_parts(snapshot, *owner),
    }
}

pub fn frame_parts(frame: &Frame) -> (String, String) {
    let label = labels::frame(frame);
    match label.strip_prefix(&*frame.name).filter(|_| frame.kind == FrameKind::Python) {
        Some(place) => (frame.name.to_string(), place.trim_start().into()),
        None => (label, String::new()),
    }
}

/// Why the table has no rows.
pub fn why_empty(snapshot: &LiveSnapshot, query: &Query) -> String {
    let why = match query.only {
        Some(_) => "it has none in this view",
        None => query.view.why_empty(&snapshot.profile),
    };
    let why = why.replace(" while the job was recorded", "");
    let why = why.replace(" while it was recorded", "").replace("it was recorded", "gpuprof runs");
    printable(&format!("Nothing to show for {}: {why}.", status::period(query)))
}
