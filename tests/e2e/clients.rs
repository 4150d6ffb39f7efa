//! Real users of libcuda, unmodified, on the simulated one.

use std::collections::BTreeSet;

use crate::support::*;

/// Records a client, and returns its summary and the names of the kernels under its `# launches`.
fn record(scene: &Scene, workload: &[&str], function: &str) -> Option<(String, BTreeSet<String>)> {
    let python = Python::at(tool("clients/bin/python3")?);
    let summary = scene.record(&python, workload, &[]).summary;
    let calls = scene.calls();
    let truth = scene.truth();
    calls.assert_equal(&truth, "launch", &["grid", "block", "gpu"]);

    let line = frame_at(function, workload[0], "launches").replace("clients/", "");
    let launches = scene.view("launches");
    assert!(
        launches.weight(&[]) >= 100.0 && launches.weight(&[&line]) == launches.weight(&[]),
        "{launches}"
    );
    Some((summary, launches.0.iter().map(|row| row.leaf().to_owned()).collect()))
}

#[test]
fn each_clients_kernel_appears_by_name_under_the_users_line() {
    share_cpus(Load::Busy);
    for (client, kernel) in [
        ("clients/with_cuda_bindings.py", "[kernel] scale<float>"),
        ("clients/with_numba.py", "[kernel] add_vectors"),
        ("clients/with_triton.py", "[kernel] add_blocks"),
    ] {
        let scene = need!(Scene::with_gpu());
        let (_, kernels) = need!(record(&scene, &[client], "main"));
        assert_eq!(Vec::from_iter(kernels), [kernel]);
    }
}

matrix!(
    training_one_linear_layer_gives_gpu_time_and_memory_with_default_flags,
    Load::Busy,
    sample: ["worker"],
    rest: ["main"],
);

fn training_one_linear_layer_gives_gpu_time_and_memory_with_default_flags(thread: &str) {
    let scene = need!(Scene::with_gpu());
    let (summary, _) = need!(record(&scene, &["clients/with_tinygrad.py", thread], "step"));
    let calls = scene.calls();
    let truth = scene.truth();
    calls.assert_equal(&truth, "launch", &["kernel"]);
    calls.assert_equal(&truth, "allocate", &["bytes"]);
    calls.assert_equal(&truth, "copy", &["bytes", "direction", "host"]);

    let line = frame_at("step", "clients/with_tinygrad.py", "launches").replace("clients/", "");
    let busy =
        scene.folded().weight_where(|row| row.has("GPU 0") && row.has(&line) && !row.has("[idle]"));
    assert_near("GPU time", busy, truth.time("launch"), 0.3 * SECOND);
    assert!(summary.contains("% busy; estimated: this job "), "{summary}");
    let waits = summary.lines().find(|line| line.ends_with(": cuCtxSynchronize")).unwrap();
    assert!(waits.contains("step (with_tinygrad.py:"), "{summary}");
    let memory = summary.lines().find(|line| line.starts_with("Memory of pid")).unwrap();
    assert!(memory.ends_with("MiB traced + 300 MiB unexplained."), "{summary}");

    assert!(scene.run(&["flamegraph", "out.folded"]).status.success());
    let svg = scene.read("out.svg");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let picture = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    let has = |start: &str| {
        picture.descendants().any(|node| node.text().is_some_and(|text| text.starts_with(start)))
    };
    assert!(has("GPU 0: Simulated GPU (estimated)") && has(memory), "{svg}");
}
