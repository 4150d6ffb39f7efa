//! `record --keep`.

use std::{fs, thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

fn window(report: &Value) -> [f64; 2] {
    ["from_seconds", "to_seconds"].map(|end| report["recordings"][0][end].as_f64().unwrap())
}

#[test]
fn it_keeps_the_latest_window_with_all_live_memory_and_a_curve_of_the_whole_run() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["long_run.py"]);
    let recorder = scene.attach(&job, &["--keep", "2s"]);
    job.go();
    sleep(Duration::from_secs(1));
    // It can be read at any moment, and is never much longer than it has to be.
    loop {
        let [from, to] = window(&report(&scene, &["out.gpuprof"]));
        assert!(to - from >= to.min(2.0) && to - from < 9.0, "from {from} to {to}");
        if to > 9.0 && from > 4.0 {
            break;
        }
        sleep(Duration::from_millis(130));
    }
    let other = scene.run(&["record", "--no-ebpf", "--", "true"]).stderr;
    assert!(other.contains("Another gpuprof is writing out.gpuprof"), "{other}");
    let leaks: f64 = job.succeed().reports("leaks")[0][0].parse().unwrap();
    let summary = recorder.succeed().stderr;
    assert!(
        summary.contains("Traced memory over all ") && summary.contains("at most 1.1 GiB"),
        "{summary}"
    );
    assert!(!scene.path("out.gpuprof.next").exists());

    for kept in [scene.view("time"), scene.folded()] {
        assert!(
            kept.weight(&["train (long_run.py"]) > SECOND && kept.weight(&["warm_up"]) == 0.0,
            "{kept}"
        );
    }
    let memory = scene.view("gpu-memory");
    assert_eq!(memory.weight(&[&frame_at("<module>", "long_run.py", "weights")]), 100.0 * MIB);
    assert_eq!(memory.weight(&[&frame_at("train", "long_run.py", "leaks")]), leaks * 2.0 * MIB);

    let report = report(&scene, &["out.gpuprof"]);
    let curves = &report["recordings"][0]["memory_curves"];
    assert_eq!([&curves[0]["gpu"], &curves[1]["gpu"]], [&"0".into(), &Value::Null]);
    for curve in curves.as_array().unwrap() {
        let peaks =
            Vec::from_iter(curve["peak_bytes"].as_array().unwrap().iter().map(Value::as_f64));
        let early = peaks[..4].iter().flatten().copied().fold(0.0, f64::max);
        assert!(early >= 1124.0 * MIB && peaks[5] < Some(600.0 * MIB), "{curve}");
        assert_near(
            "three seconds' leak",
            (peaks[8].unwrap() - peaks[5].unwrap()) / MIB,
            60.0,
            22.0,
        );
    }
    let mut browser = need!(Browser::start());
    Running::start(&mut scene.gpuprof(&["report", "out.gpuprof", "--html", "page.html"])).succeed();
    browser.open(&scene.path("page.html"));
    browser.assert_shows("#whole-run", "at most 1.1 GiB");
}

#[test]
fn a_killed_flight_recorder_leaves_its_window_and_one_that_cannot_drop_says_so() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    fs::create_dir(scene.path("out.gpuprof.next")).unwrap();
    let mut job = scene.start(&Python::system(), &["long_run.py"]);
    let mut recorder = scene.attach(&job, &["--keep", "2s"]);
    job.go();
    recorder.wait_for_stderr("cannot drop the start of out.gpuprof");
    fs::remove_dir(scene.path("out.gpuprof.next")).unwrap();
    let mut starts = (0..300).map(|_| {
        sleep(Duration::from_millis(200));
        window(&report(&scene, &["out.gpuprof"]))[0]
    });
    assert!(starts.any(|from| from > 1.5));
    recorder.signal(Signal::SIGKILL);
    job.succeed();

    let report = report(&scene, &["out.gpuprof"]);
    let [from, to] = window(&report);
    assert!(from > 1.5 && to - from >= 2.0, "from {from} to {to}");
    let peaks = report["recordings"][0]["memory_curves"][1]["peak_bytes"].as_array().unwrap();
    assert_eq!(peaks.iter().filter_map(Value::as_u64).max(), Some(1124 << 20));
    assert_eq!(
        scene.view("gpu-memory").weight(&[&frame_at("<module>", "long_run.py", "weights")]),
        100.0 * MIB
    );
}

#[test]
fn overlapping_copies_of_a_flight_recording_count_once() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["long_run.py"]);
    let recorder = scene.attach(&job, &["--keep", "4s"]);
    job.go();
    sleep(Duration::from_secs(1));
    // The last copy from before the start was dropped, and the first from after.
    loop {
        sleep(Duration::from_millis(300));
        fs::copy(scene.path("out.gpuprof"), scene.path("later.gpuprof")).unwrap();
        if window(&report(&scene, &["later.gpuprof"]))[0] > 0.0 {
            break;
        }
        fs::rename(scene.path("later.gpuprof"), scene.path("earlier.gpuprof")).unwrap();
    }
    job.succeed();
    recorder.succeed();

    let both = report(&scene, &["earlier.gpuprof", "later.gpuprof"]);
    assert_eq!(window(&both), window(&report(&scene, &["later.gpuprof"])));
    assert_eq!(both["recordings"].as_array().unwrap().len(), 1);
    let words = "earlier.gpuprof duplicates all or part of later.gpuprof";
    assert!(both["notes"].to_string().contains(words), "{}", both["notes"]);
}
