//! PyPI's CUDA build of PyTorch runs unchanged on the simulated GPU, and gpuprof counts its launches.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Counts, Scene, Truth};

fn kernels(truth: &Truth) -> Vec<&str> {
    truth.of_kind("operation").map(|entry| entry.get("kernel")).collect()
}

#[track_caller]
fn assert_ran(truth: &Truth, parts: &[&str]) {
    let kernels = kernels(truth);
    for part in parts {
        assert!(kernels.iter().any(|kernel| kernel.contains(part)), "no kernel is named {part}");
    }
}

/// By process and thread, since the driver's log has no Python stack for the backward pass.
#[track_caller]
fn assert_launches_are_exact(scene: &Scene, truth: &Truth) {
    let by_thread = |counts: Counts| {
        let mut totals = BTreeMap::<_, u64>::new();
        for ([pid, tid, _, call], count) in counts {
            *totals.entry([pid, tid, call]).or_default() += count;
        }
        totals
    };
    assert_eq!(by_thread(scene.view("launches").counts()), by_thread(truth.counts("launch")));
}

#[test]
fn training_graphs_events_and_memory_work() {
    let (mut scene, python) = need!(Scene::with_torch());
    scene.is_exact = true;
    let job = scene.launch(&python, &["pytorch/tour.py"]).job;
    assert!(!job.stderr.contains("is not simulated"), "{}", job.stderr);

    let truth = scene.truth();
    assert_ran(&truth, &["xmma_gemm_f16", "xmma_wgrad", "bn_bw", "flash_bwd", "FusedAdam"]);
    assert_launches_are_exact(&scene, &truth);

    let results: Value = serde_json::from_str(&job.stdout).unwrap();
    let longest = truth.of_kind("operation").map(|entry| entry.nanoseconds).fold(0.0, f64::max);
    assert!(results["milliseconds"].as_f64().unwrap() * 1.001e6 >= longest, "{results}");
    assert_eq!(results["memory"], json!({"tensor": 1000, "allocated": 1000, "taken": 1000}));
    assert_eq!(results["filled"], json!([[3.0, 3.0], [3, 3]]));
    let error = results["error"].as_str().unwrap();
    assert!(error.starts_with("CUDA out of memory. Tried to allocate 32.00 GiB"), "{error}");
    assert!(error.contains("this process has"), "{error}");
}
