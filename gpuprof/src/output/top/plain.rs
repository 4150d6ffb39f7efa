//! The same figures as plain text, for a pipe or a file, and to leave behind at the end.

use super::{
    gpu_panel, status, steps,
    table::{self, Table},
};
use crate::{
    analysis::live::{LiveSnapshot, Query},
    output::labels,
};

const ROWS: usize = 10;

pub fn text(snapshot: &LiveSnapshot, query: &Query, width: usize) -> String {
    let mut lines = vec![format!(
        "[{}] {}: {}, {}",
        status::clock(snapshot.now()),
        query.only.map_or_else(|| status::job(snapshot), |only| status::owner(snapshot, only)),
        labels::view(query.view),
        status::period(query)
    )];
    // These are current readings, which do not belong with totals of the whole run.
    let gpus = snapshot.gauges.iter().filter(|_| !query.is_all_time);
    lines.extend(gpus.map(|gpu| gpu_panel::line(gpu, false, usize::MAX).to_string()));
    lines.extend(steps::parts(snapshot, query).map(|parts| parts.join(" ")));
    let verdict = status::verdict(snapshot).filter(|_| !query.is_all_time);
    lines.extend(verdict.map(|parts| parts.join(" ").trim_end().into()));
    let rows = snapshot.rank(query);
    let table = Table::new(snapshot, query, &rows, width, false);
    lines.push(match rows.is_empty() {
        true => table::why_empty(snapshot, query),
        false => table.heading().to_string(),
    });
    lines.extend(
        rows.iter().take(ROWS).map(|row| table.row(row, false).to_string().trim_end().into()),
    );
    lines.extend(status::all_notes(snapshot, query));
    lines.join("\n") + "\n"
}
