//! The same figures as plain text, for a pipe or a file, and to leave behind at the end.

use super::{
    gauges, status,
    table::{self, Table},
};
use crate::{
    analysis::live::{Board, Query},
    output::labels,
};

const ROWS: usize = 10;

pub fn text(board: &Board, query: &Query, width: usize) -> String {
    let mut lines = vec![format!(
        "[{}] {}: {}, {}",
        status::clock(board.now()),
        query.only.map_or_else(|| status::job(board), |only| status::owner(board, only)),
        labels::view(query.view),
        status::period(query)
    )];
    // They tell of the present, which has no place among the totals of all time.
    let gauges = board.gauges.iter().filter(|_| !query.is_all_time);
    lines.extend(gauges.map(|gauge| gauges::line(gauge, false, usize::MAX).to_string()));
    let verdict = status::verdict(board).filter(|_| !query.is_all_time);
    lines.extend(verdict.map(|parts| parts.join(" ").trim_end().into()));
    let rows = board.rank(query);
    let table = Table::new(board, query, &rows, width, false);
    lines.push(match rows.is_empty() {
        true => table::why_empty(board, query),
        false => table.heading().to_string(),
    });
    lines.extend(
        rows.iter().take(ROWS).map(|row| table.row(row, false).to_string().trim_end().into()),
    );
    lines.extend(status::all_notes(board, query));
    lines.join("\n") + "\n"
}
