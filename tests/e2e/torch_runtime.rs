//! PyPI's CUDA build of PyTorch runs unchanged on the simulated GPU, and gpuprof counts its launches.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::support::*;

fn kernels(truth: &Truth) -> Vec<&str> {
    let kernels = truth.of_kind("operation").filter(|entry| entry.get("what") == "kernel");
    kernels.map(|entry| entry.get("kernel")).collect()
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

/// Records Python with these arguments, and checks what every such job should show.
#[track_caller]
fn record(scene: &mut Scene, python: &Python, flags: &[&str], arguments: &[&str]) -> Finished {
    scene.is_exact = true;
    let mut command = scene.gpuprof(&["record"]);
    let job = Running::start(command.args(flags).arg("--").arg(&python.program).args(arguments));
    let job = job.succeed();
    assert!(!job.stderr.contains("is not simulated"), "{}", job.stderr);
    assert_launches_are_exact(scene, &scene.truth());
    job
}

fn job(name: &str) -> String {
    source("tests/workloads/pytorch").join(name).display().to_string()
}

#[test]
fn training_graphs_events_and_memory_work_and_each_operation_is_measured() {
    share_cpus(Load::Busy);
    let (mut scene, python) = need!(Scene::with_torch());
    let finished = record(&mut scene, &python, &["--kernel-times"], &[&job("tour.py")]);

    let truth = scene.truth();
    assert_ran(&truth, &["xmma_gemm_f16", "xmma_wgrad", "bn_bw", "flash_bwd", "FusedAdam"]);
    assert!(truth.of_kind("launch").any(|entry| entry.name == "cuGraphLaunch"));
    assert_near("GPU time", scene.view("gpu").weight(&[]), truth.time("operation"), 500.0);

    let results: Value = serde_json::from_str(&finished.stdout).unwrap();
    let longest = truth.of_kind("operation").map(|entry| entry.nanoseconds).fold(0.0, f64::max);
    assert!(results["milliseconds"].as_f64().unwrap() * 1.001e6 >= longest, "{results}");
    assert_eq!(results["memory"], json!({"tensor": 1000, "allocated": 1000, "taken": 1000}));
    assert_eq!(results["filled"], json!([[3.0, 3.0], [3, 3]]));
    let error = results["error"].as_str().unwrap();
    assert!(error.starts_with("CUDA out of memory. Tried to allocate 32.00 GiB"), "{error}");
    assert!(error.contains("this process has"), "{error}");
}

#[test]
fn generate_runs_with_expandable_segments_and_torch_profiler_sees_each_kernel() {
    share_cpus(Load::Busy);
    let (mut scene, python) = need!(Scene::with_torch());
    scene.set("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
    let finished = record(&mut scene, &python, &[], &[&job("tour_generate.py")]);
    assert_eq!(finished.stdout, "6 tokens\n");

    let truth = scene.truth();
    assert!(truth.of_kind("allocate").any(|entry| entry.get("memory") == "virtual"));
    let trace: Value = serde_json::from_str(&scene.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let correlations = |categories: &[&str]| {
        let chosen =
            events.iter().filter(|event| categories.iter().any(|one| event["cat"] == *one));
        Vec::from_iter(chosen.map(|event| event["args"]["correlation"].as_u64().unwrap()))
    };
    let traced = correlations(&["kernel"]);
    let calls = correlations(&["cuda_runtime", "cuda_driver"]);
    assert_eq!(traced.len(), kernels(&truth).len());
    assert!(traced.iter().all(|kernel| calls.contains(kernel)));
}

#[test]
fn ddp_and_fsdp_run_under_torchrun() {
    share_cpus(Load::Busy);
    let (mut scene, python) = need!(Scene::with_torch());
    let torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"];
    let job = job("tour_ranks.py");
    record(&mut scene, &python, &[], &[&torchrun[..], &["--nproc-per-node=2", &job]].concat());

    let truth = scene.truth();
    for collective in ["Broadcast", "AllReduce", "AllGather", "ReduceScatter"] {
        let name = format!("ncclDevKernel_{collective}");
        let [first, second] = ["0", "1"].map(|gpu| {
            let on_gpu = truth.of_kind("launch").filter(|entry| entry.get("gpu") == gpu);
            on_gpu.filter(|entry| entry.get("kernel").starts_with(&name)).count()
        });
        assert!(first > 0 && first == second, "{name}: {first} and {second}");
    }
}

#[test]
#[ignore = "long"]
fn a_compiled_model_runs_tritons_kernels_and_replays_graphs() {
    share_cpus(Load::Busy);
    let (mut scene, python) = need!(Scene::with_torch());
    need!(scene.add_triton());
    record(&mut scene, &python, &[], &[&job("tour_compile.py")]);

    let truth = scene.truth();
    assert_ran(&truth, &["triton_poi_fused"]);
    assert!(truth.of_kind("launch").any(|entry| entry.name == "cuGraphLaunch"));
}

#[test]
fn the_runtime_refuses_another_driver_before_it_calls_it() {
    share_cpus(Load::Busy);
    let (scene, python) = need!(Scene::with_torch());
    fs::write(scene.path("other.c"), "void abort(void); int cuInit(void) { abort(); }").unwrap();
    let flags = ["-shared", "-fPIC", "other.c", "-o", "driver/libcuda.so.1"];
    Running::start(scene.command("cc").args(flags)).succeed();

    let code = "import ctypes; ctypes.CDLL('libcudart.so.13').cudaSetDevice(0); print('started')";
    let finished = Running::start(python.run(&scene).args(["-c", code])).finish();
    assert_eq!(finished.stdout, "");
    assert!(finished.stderr.contains("only on the simulated libcuda"), "{}", finished.stderr);
}
