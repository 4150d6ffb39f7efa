//! Waits for the GPU in stock CUDA PyTorch, under default flags, against the simulated driver's log.

use serde_json::Value;

use crate::support::*;

const JOB: &str = "pytorch/waiting.py";
const WAIT: &str = "[wait] gpu";

/// The microseconds that the driver logged as waits in calls of this name.
fn logged(scene: &Scene, call: &str) -> f64 {
    let truth = scene.truth();
    let waits = truth.of_kind("wait").filter(|wait| wait.name == call);
    waits.map(|wait| wait.nanoseconds / 1000.0).sum()
}

fn kinds(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap();
    findings.iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn waits_on_a_full_queue_add_up_to_the_drivers_and_slow_launches_add_nothing() {
    share_cpus(Load::Timed);
    let (scene, python) = need!(Scene::with_torch());
    let job = [JOB, "replays", "trains", "launches_slowly"];
    for is_attached in [false, true] {
        let _ = std::fs::write(scene.path("truth.log"), "");
        match is_attached {
            true => scene.record(&python, &job, &[]),
            false => scene.launch(&python, &job),
        };
        let wall = scene.view("wall");
        for call in ["cuGraphLaunch", "cuLaunchKernel"] {
            let truth = logged(&scene, call);
            let found = wall.weight(&[&format!("[cuda] {call}"), WAIT]);
            println!("{call}, attached: {is_attached}: {found} µs of {truth:.0}");
            assert!(truth > 0.3 * SECOND, "{call}: {truth}");
            assert_near(call, found, truth, 0.3 * truth);
        }
        let slow = ["launches_slowly", "[cuda] cuLaunchKernel"];
        assert!(wall.weight(&slow) > 0.15 * SECOND, "{wall}");
        assert!(wall.weight(&[slow[0], slow[1], WAIT]) < 0.03 * SECOND, "{wall}");
    }
}

#[test]
fn replays_are_waits_after_an_attach_to_a_queue_that_is_already_full() {
    share_cpus(Load::Timed);
    let (mut scene, python) = need!(Scene::with_torch());
    scene.stop_logging();
    let mut job = scene.start(&python, &[JOB, "replays_for_ever"]);
    job.go();
    job.wait_for_stdout("full");
    scene.attach(&job, &["-d", "1.5s"]).succeed();
    // A replay that has room takes the host a hundredth of what it takes the GPU.
    let wall = scene.view("wall");
    let share = wall.weight(&["replays_for_ever", WAIT]) / wall.weight(&["replays_for_ever"]);
    assert!(share > 0.8, "{wall}");
}

#[test]
fn the_staging_of_an_upload_is_a_pageable_copy_and_no_wait() {
    share_cpus(Load::Timed);
    let (mut scene, python) = need!(Scene::with_torch());
    scene.stop_logging();
    scene.launch(&python, &[JOB, "uploads"]);
    let wall = scene.view("wall");
    let copy = [&frame_at("uploads", JOB, "uploads").replace("pytorch/", ""), "[cuda] cuMemcpy"];
    assert!(wall.weight(&copy) > 0.1 * SECOND, "{wall}");
    assert_eq!(wall.weight(&[copy[0], copy[1], WAIT]), 0.0);
    let report = report(&scene, &["out.gpuprof"]);
    assert!(kinds(&report).contains(&"pageable-copy"), "{:#}", report["findings"]);
    assert!(!kinds(&report).contains(&"frequent-sync"), "{:#}", report["findings"]);
}

#[test]
fn one_new_batch_for_each_replay_is_no_repeated_copy_but_twenty_are() {
    share_cpus(Load::Timed);
    let (mut scene, python) = need!(Scene::with_torch());
    scene.stop_logging();
    for (job, expected) in [("feeds_graph", &[][..]), ("overfeeds_graph", &["repeated-copy"])] {
        scene.record(&python, &[JOB, job], &[]);
        let report = report(&scene, &["out.gpuprof"]);
        assert_eq!(kinds(&report), expected, "{:#}", report["findings"]);
    }
}
