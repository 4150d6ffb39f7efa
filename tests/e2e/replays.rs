//! Real jobs' calls, threads and kernel times, played on the simulated GPU.
//!
//! `cargo xtask test replays::` also prints how much GPU time each way of recording misplaces,
//! and how deep it gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    path::Path,
};

use crate::support::*;

/// Some twenty of NVML's periods.
const SECONDS: &str = "3";

/// Microseconds of GPU time, by the Python stack that launched the work.
type Times = BTreeMap<String, f64>;

/// How many of a trace's kernels have their launch in it, by the table beside it.
fn launched_kernels(trace: &Path) -> usize {
    let table = fs::read_to_string(trace.with_file_name("expected.tsv")).unwrap();
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split('\t')));
    let row = rows.find(|row| trace.ends_with(row[0])).unwrap();
    row[1].parse::<usize>().unwrap() - row[5].parse::<usize>().unwrap()
}

fn full_times(truth: &Truth) -> Times {
    let mut times = Times::new();
    for operation in truth.of_kind("operation") {
        *times.entry(operation.stack.clone()).or_default() += operation.nanoseconds / 1000.0;
    }
    times
}

/// The share of `truth` that would have to move to give `view`: half the distance between them.
fn misplaced(view: &Folded, truth: &Times) -> f64 {
    let mut shortfalls = truth.clone();
    for row in &view.0 {
        *shortfalls.entry(as_logged(row.python_frames())).or_default() -= row.weight;
    }
    let distance: f64 = shortfalls.values().map(|shortfall| shortfall.abs()).sum();
    distance / 2.0 / truth.values().sum::<f64>()
}

struct Replay {
    truth: Truth,
    gpu: Folded,
    placement: Placement,
}

impl Replay {
    /// Records a replay with `flags`, whose GPU time must all be marked as `label`.
    fn record(scene: &Scene, trace: &Path, flags: &[&str], label: &str) -> Self {
        fs::write(scene.path("truth.log"), "").unwrap();
        let mut record = scene.gpuprof(&["record"]);
        record.args(flags).arg("--").arg(Python::system().program);
        record.args(workload_arguments(&["replay.py"])).arg(trace).arg(SECONDS);
        let job = Running::start(&mut record).succeed();

        let truth = scene.truth();
        let gpu = scene.view("gpu");
        let rounds: usize = job.reports("rounds")[0][0].parse().unwrap();
        let kernels = truth
            .of_kind("operation")
            .filter(|operation| operation.get("what") == "kernel")
            .count();
        assert_eq!(kernels, rounds * launched_kernels(trace));
        let is_labelled = |row: &Row| row.frames[0].contains(label);
        assert!(!gpu.0.is_empty() && gpu.0.iter().all(is_labelled), "{}{gpu}", job.stderr);

        let placement = Placement::of(&gpu, &truth);
        // Straight to stderr, since the test harness hides what a passing test prints.
        let _ = writeln!(
            std::io::stderr(),
            "{}, {flags:?}: {placement}; pace {}",
            trace.file_name().unwrap().display(),
            job.reports("pace")[0][0],
        );
        Self { truth, gpu, placement }
    }
}

/// `least_depth` is a share of the true depth. It is zero where two threads launch in each phase,
/// since their stacks have no frame in common here.
fn check_estimate(scene: &Scene, trace: &Path, flags: &[&str], least_depth: f64) {
    let Replay { gpu, placement, .. } = Replay::record(scene, trace, flags, "(estimated)");
    assert!(placement.wrong < 0.05, "{placement}\n{gpu}");
    let least_depth = least_depth.max(placement.depth_by_waits - 0.1);
    assert!(placement.depth >= least_depth, "{placement}\n{gpu}");
}

// Graph replays and overlapping streams; forward and backward threads; and short kernels from both
// runtime and driver calls.
matrix!(
    kernels_are_timed_under_their_launches,
    Load::Timed,
    sample: [("a100-graphs.json.gz", 2, 0.0)],
    rest: [("v100-resnet50-0-workers.json.gz", 2, 0.0), ("b200-vllm.json.gz", 1, 0.15)],
);

fn kernels_are_timed_under_their_launches(
    (name, launching_threads, least_depth): (&str, usize, f64),
) {
    let trace = need!(trace(name));
    let mut scene = need!(Scene::with_cupti());
    scene.is_exact = false;
    for flags in [&[][..], &["--budget", "off"]] {
        check_estimate(&scene, &trace, flags, least_depth);
    }

    scene.is_exact = true;
    let measured = Replay::record(&scene, &trace, &["--kernel-times"], "(measured)");
    assert!(misplaced(&measured.gpu, &measured.truth.busy_times()) < 0.01);
    let in_sums = misplaced(&scene.view("kernels"), &full_times(&measured.truth));
    assert!(in_sums < 0.01, "{in_sums} of the kernel sums is misplaced");
    let threads =
        BTreeSet::from_iter(measured.truth.of_kind("operation").map(|operation| &operation.tid));
    assert_eq!(threads.len(), launching_threads);

    // Samples may find the wrong stack, but the time is still measured.
    let sampled = Replay::record(&scene, &trace, &["--kernel-times", "--no-ebpf"], "(measured");
    let busy: f64 = sampled.truth.busy_times().values().sum();
    assert_near("busy time", sampled.gpu.weight(&[]), busy, 0.01 * busy);
    let is_marked = |row: &Row| row.has("[inferred] ") || row.has("[no stack sampled]");
    assert!(sampled.gpu.0.iter().all(is_marked), "{}", sampled.gpu);
}

matrix!(
    estimates_reach_into_the_model_where_one_thread_launches,
    Load::Timed,
    sample: [("h100-qwen", 0.6)],
    rest: [("h100-timesformer", 0.45)],
);

fn estimates_reach_into_the_model_where_one_thread_launches((name, least_depth): (&str, f64)) {
    let mut scene = need!(Scene::with_gpu());
    scene.is_exact = false;
    check_estimate(&scene, &need!(trace(&format!("{name}.json.gz"))), &[], least_depth);
}
