//! Fuzz targets for the files that commands read, and for the outputs rendered from them.

use std::{hash::BuildHasher, io};

use clap::ValueEnum;
use rustc_hash::FxBuildHasher;

use crate::{
    analysis::{Profile, ProfileOptions, Purpose, Report, StackForm, View},
    import::{self, OpenFile},
    output::{
        calls,
        diff::{Comparison, Normalization, Scale, Side},
        folded::Folded,
        memory, operations,
        page::{self, Page},
        perfetto,
        pprof::Pprof,
        report::{self, Length, RecordingSummary},
        summary, svg,
    },
    recording::{self, Record},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Report,
    FlameGraph,
    Pprof,
    Perfetto,
    Tables,
    Page,
}

/// All but the page, which takes ten times as long.
const QUICK_OUTPUTS: [Output; 5] =
    [Output::Report, Output::FlameGraph, Output::Pprof, Output::Perfetto, Output::Tables];

/// A whole file, or else the contents of a single frame, since a mutated file fails its checksum.
pub fn recording(bytes: &[u8]) {
    let framed = || {
        let mut file = Vec::new();
        let frame = zstd::bulk::compress(bytes, 1).unwrap();
        recording::Writer::new(&mut file).unwrap();
        [&file[..], &(frame.len() as u32).to_le_bytes(), &frame].concat()
    };
    let file = if recording::is_recording(bytes) { bytes.to_vec() } else { framed() };
    let mut records = Vec::new();
    if recording::read(&*file, |record| records.push(record)).is_ok() {
        render_outputs(&records, bytes);
    }
}

pub fn trace(bytes: &[u8]) {
    let mut records = Vec::new();
    if import::trace::read(bytes, |record| records.push(record)).is_ok() {
        render_outputs(&records, bytes);
    }
}

pub fn folded(bytes: &[u8]) {
    let parse = |bytes: &[u8]| {
        let reader = Box::new(io::Cursor::new(bytes.to_vec()));
        let file = OpenFile { head: bytes.to_vec(), reader };
        Folded::read(file).map(|(folded, _)| folded).unwrap_or_default()
    };
    draw(parse(bytes));
    let (before, after) = bytes.split_at(bytes.len() / 2);
    let sides = [before, after].map(|half| Side::of_folded(parse(half), Default::default()));
    if sides.iter().any(|side| !side.folded.is_empty()) {
        let scale = Scale { per: Normalization::Whole, measure: sides[0].folded.measure() };
        let comparison = Comparison::new(sides, scale, Vec::new(), bytes.len().is_multiple_of(2));
        comparison.table();
        comparison.draw("").unwrap();
    }
}

fn draw(mut folded: Folded) {
    folded.merge_workers();
    if !folded.is_empty() {
        svg::draw(&folded, "", &[]).unwrap();
    }
}

/// Renders one output, since all would be too slow to fuzz. The tests render all.
pub(super) fn render_outputs(records: &[Record], input: &[u8]) {
    let views = View::value_variants();
    if cfg!(test) {
        for (index, output) in QUICK_OUTPUTS.into_iter().chain([Output::Page]).enumerate() {
            render(records, output, views, FORMS[index % FORMS.len()]);
        }
        return;
    }
    let mut random = fastrand::Rng::with_seed(FxBuildHasher.hash_one(input));
    let output = match random.u8(..30) {
        0 => Output::Page,
        _ => QUICK_OUTPUTS[random.usize(..QUICK_OUTPUTS.len())],
    };
    render(
        records,
        output,
        &views[random.usize(..views.len())..][..1],
        FORMS[random.usize(..FORMS.len())],
    );
}

const FORMS: [StackForm; 3] = [StackForm::Native, StackForm::Python, StackForm::Model];

fn render(records: &[Record], output: Output, views: &[View], form: StackForm) {
    let purpose = match output {
        Output::Page => Purpose::ReportPage,
        Output::Tables => Purpose::CallTables,
        _ => Purpose::Report,
    };
    let mut profile = Profile::new(ProfileOptions { purpose, form, ..ProfileOptions::default() });
    records.iter().for_each(|record| profile.add(record));
    profile.finish();

    let profiles = std::slice::from_ref(&profile);
    let files = || report::Files {
        read: vec![RecordingSummary::new(&profile, String::new())],
        left_out: Vec::new(),
    };
    match output {
        Output::Page => {
            let document = report::document(&Report::new(&profile), &files());
            Page::new(profiles, &[0], &document, page::Options { has_source: true, merges: false })
                .unwrap();
        }
        Output::Report => {
            drop(report::text(&Report::new(&profile), &files(), Some(&profile), Length::Whole))
        }
        Output::FlameGraph => views.iter().for_each(|&view| {
            let mut folded = Folded::default();
            folded.add_view(&profile, view);
            draw(folded);
        }),
        Output::Pprof => views.iter().for_each(|&view| {
            let mut pprof = Pprof::new(view, false);
            pprof.add(&profile);
            pprof.write(&mut io::sink()).unwrap();
        }),
        Output::Perfetto => {
            let mut sink = io::sink();
            let mut trace = perfetto::Trace::new(&mut sink, profiles.iter(), false);
            let mut timeline = trace.timeline(&profile, "");
            records.iter().for_each(|record| timeline.add(record));
            timeline.finish();
            trace.finish().unwrap();
        }
        Output::Tables => {
            let tables = [calls::rows, operations::rows, memory::caption, summary::extent];
            tables.into_iter().for_each(|table| drop(table(&profile)));
        }
    }
}
