//! Files that py-spy 0.4, Austin 3.7 and perf 6.1 wrote of one small job, cut to a few lines.

use std::{collections::BTreeMap, fs};

use super::{FOLDED, draw, frames_of};
use crate::support::*;

type Frames = BTreeMap<String, [i32; 3]>;

fn sample(scene: &Scene, name: &str) -> Frames {
    draw(scene, &fs::read(fixture(&format!("foreign/{name}"))).unwrap())
}

/// What all shades of the colour of the frame with this tooltip have in common.
#[track_caller]
fn hue(frames: &Frames, tooltip: &str) -> [i32; 2] {
    let found = frames.iter().find(|(own, _)| own.starts_with(tooltip));
    let Some((_, [red, green, blue])) = found else { panic!("no {tooltip} in {frames:#?}") };
    [red - green, green - blue]
}

#[test]
fn other_profilers_files_get_their_units_and_our_colours() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let own = draw(&scene, format!("{FOLDED}python a.py (pid 7);[linux] read 100\n").as_bytes());
    let [worker, python, native, linux, wait] =
        ["pool", "step", "[native]", "[linux]", "[wait]"].map(|tooltip| hue(&own, tooltip));
    for (file, tooltip, colour) in [
        ("py-spy.txt", "python3 job.py (pid 26676) (99 samples", worker),
        ("py-spy.txt", "rank 3 (tid 26678) (55 samples", worker),
        ("py-spy.txt", "spin (job.py:4) (31 samples", python),
        ("py-spy.txt", "[native] libc.so.6 (15 samples", native),
        ("austin.txt", "python (pid 26702) (100,711 µs", worker),
        ("austin.txt", "Loader.load (job.py:9) (40,303 µs", python),
        ("austin.txt", "[python] garbage collection (20,105 µs", python),
        ("austin-full.txt", "MainThread (tid 26706) (63,219 µs", worker),
        ("austin-full.txt", "[wait] blocked (40,217 µs", wait),
        ("austin-memory.txt", "Loader.load (job.py:9) (2,707,456 bytes", python),
        ("perf.txt", "python3 (tid 26718) (8 samples", worker),
        ("perf.txt", "PyObject_Calloc (2 samples", native),
        ("perf.txt", "[linux] exc_page_fault (1 samples", linux),
    ] {
        assert_eq!(hue(&sample(&scene, file), tooltip), colour, "{tooltip}");
    }
    let memory = scene.run(&["flamegraph", &fixture("foreign/austin-memory.txt"), "-o", "-"]);
    assert!(memory.stderr.contains("1 sample of memory given back"), "{}", memory.stderr);
    scene.run(&["flamegraph", &fixture("foreign/austin.mojo")]).assert_error(&["mojo2austin"]);
}

#[test]
fn merged_workers_keep_their_unit_and_colour() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let second =
        FOLDED.replace("pid 7", "pid 9").replace("pool", "pool-2").replace("GPU 0", "GPU 1");
    let worker = hue(&draw(&scene, format!("{FOLDED}{second}").as_bytes()), "pool");
    let merged = frames_of(&scene.run(&["flamegraph", "in.folded", "--merge", "-o", "-"]).stdout);
    assert_eq!(hue(&merged, "python a.py (5,000 µs"), worker);
    assert_eq!(hue(&merged, "pool (1,000 µs"), worker);
    assert_eq!(merged.keys().filter(|tooltip| tooltip.starts_with("GPU ")).count(), 2);

    // Nothing but its shape says what a merged export is.
    let recording = fixture("format-1.gpuprof");
    let launches = scene.run(&["export", &recording, "--merge", "--view", "launches"]).stdout;
    assert_eq!(hue(&draw(&scene, launches.as_bytes()), "MainThread (6,000 calls"), worker);
}
