//! Copies, memsets and loops of queries, on the simulated GPU.

use crate::support::*;

#[test]
fn copies_have_the_drivers_own_bytes_directions_and_kinds_of_host_memory() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["copies.py"], &[]).summary;
    let mut calls = scene.calls();
    let truth = scene.truth();
    let line = |mark| frame_at("<module>", "copies.py", mark);
    assert_eq!(calls.only("copy", &line("fails")).get("error"), "CUDA_ERROR_INVALID_VALUE");
    calls.0.retain(|call| call.get("error").is_empty());
    calls.assert_equal(&truth, "copy", &["bytes", "direction", "host", "gpu"]);
    calls.assert_equal(&truth, "memset", &["bytes"]);

    let copies = scene.view("copies");
    let logged = truth.of_kind("copy").map(|copy| copy.get("bytes").parse::<f64>().unwrap());
    assert_eq!(copies.weight(&[]), logged.sum::<f64>());
    let uploads = ["pinned", "pageable"]
        .map(|host| copies.weight(&[&line("uploads"), &format!("[copy] host to device, {host}")]));
    assert_eq!(uploads, [20_090.0, 10_045.0]);
    let row = format!("19.6 KiB  {}: host to device, pinned", line("uploads"));
    assert!(
        summary
            .lines()
            .any(|printed| printed.trim_start().starts_with("20 ") && printed.ends_with(&row)),
        "{summary}"
    );
    assert!(summary.contains("Failed: cuMemcpyHtoD on GPU 0"), "{summary}");

    assert!(
        scene
            .run(&["export", "out.gpuprof", "--view", "copies", "-o", "c.folded"])
            .status
            .success()
    );
    assert!(scene.run(&["flamegraph", "c.folded", "-o", "-"]).stdout.contains("(widths in bytes)"));
}

#[test]
fn what_was_allocated_before_the_attach_is_not_guessed_at() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["copies.py", "late"], &[]);
    let mut calls = scene.calls();
    calls.0.retain(|call| call.get("error").is_empty());
    calls.assert_equal(&scene.truth(), "copy", &["bytes"]);

    let copies = scene.view("copies");
    let line = |mark| frame_at("<module>", "copies.py", mark);
    assert_eq!(
        copies.weight(&[&line("uploads"), "[copy] host to device, pinning unknown"]),
        30_135.0
    );
    assert_eq!(copies.weight(&[&line("unified"), "[copy] direction unknown"]), 15_000.0);
    assert!(!copies.to_string().contains("pageable"), "{copies}");
}

#[test]
fn a_loop_of_queries_is_a_wait_and_a_passing_query_is_not() {
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["queries.py"], &[]).summary;
    let time = scene.folded();
    let line = |mark| frame_at("<module>", "queries.py", mark);
    // An interruption costs a loop some of its time, and it may then resume at either of its lines.
    for marks in [&["spins"][..], &["naps"], &["twice", "again"]] {
        let waited =
            marks.iter().map(|mark| time.weight(&["MainThread", &line(mark), "[wait] gpu"]));
        assert_near(marks[0], waited.sum(), 0.44 * SECOND, 0.07 * SECOND);
    }
    assert!(time.weight(&[&line("works"), "[wait] gpu"]) < 0.01 * SECOND, "{time}");
    let working = time.weight_where(|row| row.has("MainThread") && row.has("burn ("));
    assert_near("the work between queries", working, 0.45 * SECOND, 0.1 * SECOND);
    assert_near(
        "the rest",
        time.weight(&["MainThread", &line("rests")]),
        0.2 * SECOND,
        0.03 * SECOND,
    );
    assert_near(
        "all",
        time.weight(&["MainThread"])
            - scene.view("wall").weight_where(|row| {
                row.has("MainThread")
                    && (row.has("wait_for_test") || row.python_frames().is_empty())
            }),
        2.2 * SECOND,
        0.06 * SECOND,
    );

    assert_eq!(time.weight(&["watchdog", "[wait]"]), 0.0, "{time}");
    assert!(scene.calls().only("query", "watch (").count() > 10);
    assert!(summary.contains(&format!("{}: waits in cuEventQuery", line("spins"))), "{summary}");
}
