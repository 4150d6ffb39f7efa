//! The rows of the tab-separated tables.

use std::collections::BTreeMap;

use crate::{analysis::Profile, recording::Process};

const IDS: [&str; 4] = ["pid", "tid", "host", "rank"];
const TOTALS: [&str; 4] = ["calls", "count", "microseconds", "bytes"];

/// Empties the ids, and adds up the rows that are then alike.
pub fn merged(columns: &str, rows: &[String]) -> Vec<String> {
    let mut groups = BTreeMap::<Vec<&str>, Vec<String>>::new();
    for row in rows {
        let cells = || columns.split('\t').zip(row.split('\t'));
        let key = cells().filter(|(column, _)| !IDS.contains(column) && !TOTALS.contains(column));
        let group = groups.entry(key.map(|(_, cell)| cell).collect()).or_default();
        group.resize(cells().count(), String::new());
        for (kept, (column, cell)) in group.iter_mut().zip(cells()) {
            match (kept.parse::<f64>(), cell.parse::<f64>()) {
                _ if IDS.contains(&column) => {}
                (Ok(sum), Ok(more)) if TOTALS.contains(&column) => {
                    let decimals = cell.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                    *kept = format!("{:.decimals$}", sum + more);
                }
                _ => *kept = cell.into(),
            }
        }
    }
    groups.into_values().map(|cells| cells.join("\t")).collect()
}

/// The cells `host` and `rank`.
pub fn host_and_rank(profile: &Profile, process: Option<&Process>) -> [String; 2] {
    let rank = process.and_then(|process| Some(process.rank.as_ref()?.number.to_string()));
    [profile.host().into(), rank.unwrap_or_default()]
}
