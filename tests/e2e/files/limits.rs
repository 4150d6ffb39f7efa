//! Files that are cut short, or very large.

use std::{fmt::Write as _, fs, io::Write as _};

use super::frames_of;
use crate::support::*;

#[test]
fn a_recording_cut_at_any_byte_gives_all_that_is_whole() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let whole = fs::read(fixture("format-1.gpuprof")).unwrap();
    // Every byte of the header and the first length, those around each frame's end, and a spread.
    let mut cuts = Vec::from_iter((1..18).chain((18..whole.len()).step_by(1999)));
    let mut end = 12;
    while let Some(length) = whole[end..].first_chunk() {
        end += 4 + u32::from_le_bytes(*length) as usize;
        cuts.extend([end - 1, end, end + 2].into_iter().filter(|&cut| cut < whole.len()));
    }
    cuts.sort_unstable();
    let mut launches = Vec::new();
    for cut in cuts {
        fs::write(scene.path("cut"), &whole[..cut]).unwrap();
        let folded = scene.run(&["export", "cut", "--view", "launches"]);
        launches.push(Folded::parse(&folded.stdout).weight(&[]));
        for run in [
            folded,
            scene.run(&["export", "cut", "--format", "pprof", "-o", "out"]),
            scene.run(&["export", "cut", "--format", "perfetto", "-o", "out"]),
            scene.run(&["flamegraph", "cut"]),
            scene.run(&["diff", "cut", "cut"]),
        ] {
            let has_failed = run.stderr.contains("error: ");
            assert!(run.stderr.contains("cut short"), "at {cut}: {}", run.stderr);
            assert_eq!(run.status.code(), Some(has_failed.into()), "at {cut}: {}", run.stderr);
            assert!(!has_failed || launches.last() == Some(&0.0), "at {cut}: {}", run.stderr);
        }
    }
    assert!(launches.is_sorted() && launches[launches.len() - 1] > 4000.0, "{launches:?}");

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(&whole).unwrap();
    fs::write(scene.path("out.gpuprof"), &gzip.finish().unwrap()[..whole.len()]).unwrap();
    assert_eq!(scene.view("launches").weight(&[]), launches[launches.len() - 1]);
}

#[test]
fn a_million_stacks_give_a_small_picture_that_says_what_it_lacks() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut text = String::new();
    // There are 40,000 frames that are wide enough to draw, and a million that are not.
    for index in 0..1_000_000 {
        writeln!(text, "main;a{};b;c;d;e;f;g;h;i;j{index} 1", index / 250).unwrap();
    }
    fs::write(scene.path("many"), text).unwrap();
    let said = Running::start(&mut scene.gpuprof(&["flamegraph", "many"])).succeed().stderr;
    let picture = scene.read("many.svg");
    assert!(picture.len() < 6 << 20, "{} bytes", picture.len());
    assert!(frames_of(&picture).contains_key("main (1,000,000 samples, 100.00%)"));
    for text in [said, picture] {
        assert!(text.contains("are left out, and count in their callers. That shortens 1,000,000"));
    }
}
