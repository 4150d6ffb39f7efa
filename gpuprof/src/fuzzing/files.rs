//! The files that commands read, and all that is made of them.

use std::{hash::BuildHasher, io};

use clap::ValueEnum;
use rustc_hash::FxBuildHasher;

use crate::{
    analysis::{Profile, Report, View},
    output::{
        calls,
        diff::{Comparison, Per, Scale, Side},
        folded::Folded,
        memory, operations,
        page::{self, Page},
        perfetto,
        pprof::Pprof,
        report::{self, About, Length},
        summary, svg,
    },
    recording::{self, Record},
};

/// The last of the outputs that [`make`] knows.
const PAGE: u8 = 5;

/// A whole file, or else the contents of its one frame: no changed byte would pass a checksum.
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
        show(&records, bytes);
    }
}

pub fn trace(bytes: &[u8]) {
    let mut records = Vec::new();
    if crate::import::trace::read(bytes, |record| records.push(record)).is_ok() {
        show(&records, bytes);
    }
}

pub fn folded(bytes: &[u8]) {
    let parse = |bytes| Folded::parse(bytes).unwrap().0;
    draw(parse(bytes));
    let (before, after) = bytes.split_at(bytes.len() / 2);
    let sides = [before, after].map(|half| Side::of_folded(parse(half), Default::default()));
    if sides.iter().any(|side| !side.folded.is_empty()) {
        let scale = Scale { per: Per::Whole, measure: sides[0].folded.measure() };
        let comparison = Comparison::new(sides, scale, bytes.len().is_multiple_of(2));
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

/// Makes one output, since all would be too slow to fuzz. The tests make all.
pub(super) fn show(records: &[Record], input: &[u8]) {
    let views = View::value_variants();
    if cfg!(test) {
        (0..=PAGE).for_each(|output| make(records, output, views, output % 2 == 0));
        return;
    }
    let mut random = fastrand::Rng::with_seed(FxBuildHasher.hash_one(input));
    // The page takes ten times as long as the others.
    let output = if random.u8(..30) == 0 { PAGE } else { random.u8(..PAGE) };
    make(records, output, &views[random.usize(..views.len())..][..1], random.bool());
}

fn make(records: &[Record], output: u8, views: &[View], shows_native: bool) {
    let mut profile = Profile::new(shows_native);
    (profile.keeps_symptoms, profile.keeps_sizes) = (true, true);
    profile.keeps_slices = output == PAGE;
    records.iter().for_each(|record| profile.add(record));
    profile.finish();

    let profiles = std::slice::from_ref(&profile);
    let files =
        || report::Files { read: vec![About::new(&profile, String::new())], left_out: Vec::new() };
    match output {
        PAGE => {
            let document = report::document(&Report::new(&profile), &files());
            Page::new(profiles, &[0], &document, page::Options { has_source: true, merges: false })
                .unwrap();
        }
        0 => drop(report::text(&Report::new(&profile), &files(), Some(&profile), Length::Whole)),
        1 => views.iter().for_each(|&view| {
            let mut folded = Folded::default();
            folded.add_view(&profile, view);
            draw(folded);
        }),
        2 => views.iter().for_each(|&view| {
            let mut pprof = Pprof::new(view, false);
            pprof.add(&profile);
            pprof.write(&mut io::sink()).unwrap();
        }),
        3 => {
            let mut sink = io::sink();
            let mut trace = perfetto::Trace::new(&mut sink, profiles.iter(), false);
            let mut timeline = trace.timeline(&profile, "");
            records.iter().for_each(|record| timeline.add(record));
            timeline.finish();
            trace.finish().unwrap();
        }
        _ => {
            let tables = [calls::rows, operations::rows, memory::caption, summary::extent];
            tables.into_iter().for_each(|table| drop(table(&profile)));
        }
    }
}
