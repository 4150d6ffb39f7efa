//! The report as one page that works offline. `script/data.js` describes the data that it holds.
//!
//! `document.rs` joins the scripts, so building needs no Node. A view keeps 100,000 frames (the
//! lightest become `[lighter stacks]`) and 400,000 pairs of a stack and a slice (beyond that, slices
//! are joined). Both limits are halved until the page fits; source is never cut. The page states
//! each limit that it reaches.

mod document;
mod frames;
mod graph;
mod memory;
mod sources;
mod steps;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod unit_tables;

use std::io::{self, Write};

use clap::ValueEnum;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use self::{frames::FrameTable, graph::Limits, tree::Tree};
use crate::analysis::{Grid, Profile, StackForm, View};

/// Base64 adds a third, which leaves the page under 10 MB.
const MAX_PACKED_BYTES: usize = 7_000_000;
/// The report's ranked tables, and how many rows of each are kept.
const MAX_ROWS: [(&str, usize); 4] =
    [("lines", 5000), ("kernels", 2000), ("devices", 32), ("notes", 100)];

#[derive(Clone, Copy)]
pub struct Options {
    pub has_source: bool,
    /// Whether processes and threads go without their ids.
    pub merges: bool,
}

pub struct Page {
    pub html: String,
    /// The files that it has source of, each with its number of lines.
    pub sources: Vec<(String, usize)>,
    /// The views whose lightest stacks are lumped together.
    pub pruned: Vec<String>,
}

impl Page {
    /// The profiles must keep time slices. `files` has each one's index in the report's recordings.
    pub fn new(
        profiles: &[Profile],
        files: &[usize],
        report: &Value,
        options: Options,
    ) -> io::Result<Self> {
        let periods = || profiles.iter().map(Profile::common_period);
        let start = periods().map(|period| period.start).min().unwrap_or(0);
        let duration = periods().map(|period| period.end - start).max().unwrap_or(0);
        let grid = Grid::covering(duration);
        let place = |profile| {
            (profile, Grid { delay: Profile::common_period(profile).start - start, ..grid })
        };
        let aligned = Vec::from_iter(profiles.iter().map(place));
        let mut frames = FrameTable::new(options.merges);
        let trees = View::value_variants().iter();
        let trees = Vec::from_iter(trees.map(|&view| Tree::build(view, &aligned, &mut frames)));
        let source = sources::gather(if options.has_source { profiles } else { &[] });

        let (report, left_out) = with_short_tables(report);
        let mut data = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "units": unit_tables::to_json(),
            "grid": {
                "width": grid.width,
                "count": grid.count,
                "duration": duration,
                "start": start,
            },
            "drawn": files,
            "showsModel": profiles.iter().any(|profile| profile.form() == StackForm::Model),
            "rowsLeftOut": left_out,
            "sources": options.has_source.then(|| sources::to_json(&source)),
        });
        data["report"] = report;
        data["timeline"] = timeline::lanes(&aligned, &frames);

        let mut limits = Limits::INITIAL;
        let packed = loop {
            let mut used = frames.used();
            data["views"] = trees.iter().map(|tree| graph::pack(tree, limits, &mut used)).collect();
            data["frames"] = used.to_json();
            let packed = compress(&data)?;
            match limits.halved() {
                Some(tighter) if packed.len() > MAX_PACKED_BYTES => limits = tighter,
                _ => break packed,
            }
        };
        let pruned = trees.iter().filter(|tree| limits.prunes(tree));
        Ok(Self {
            html: document::assemble(&packed),
            sources: source.iter().map(|(file, lines)| (file.to_string(), lines.len())).collect(),
            pruned: pruned.map(Tree::name).collect(),
        })
    }
}

/// The report, and how many rows each of its tables has lost.
fn with_short_tables(report: &Value) -> (Value, Value) {
    let mut short = json!({});
    let mut left_out = json!({});
    for (name, value) in report.as_object().into_iter().flatten() {
        short[name] = match (value.as_array(), MAX_ROWS.iter().find(|limit| limit.0 == name)) {
            (Some(rows), Some(&(_, most))) => {
                left_out[name] = rows.len().saturating_sub(most).into();
                rows.iter().take(most).cloned().collect()
            }
            _ => value.clone(),
        };
    }
    (short, left_out)
}

fn compress(data: &Value) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    encoder.write_all(&serde_json::to_vec(data)?)?;
    encoder.finish()
}
