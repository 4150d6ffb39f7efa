//! Real jobs' calls, threads and kernel times, played on the simulated GPU.
//!
//! `cargo xtask test replays::` also prints how much GPU time each way of recording misplaces.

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

/// Operations that run at once share that time equally, so these add up to the busy time.
fn busy_times(truth: &Truth) -> Times {
    let mut edges = Vec::new();
    for operation in truth.of_kind("operation").filter(|it| it.nanoseconds > 0.0) {
        let start: u64 = operation.get("start").parse().unwrap();
        let end = start + operation.nanoseconds as u64;
        edges.extend([(start, true, &operation.stack), (end, false, &operation.stack)]);
    }
    edges.sort();
    let (mut times, mut running, mut since) = (Times::new(), Vec::<&String>::new(), 0);
    for (time, is_start, stack) in edges {
        let share = (time - since) as f64 / 1000.0 / running.len() as f64;
        running.iter().for_each(|&stack| *times.entry(stack.clone()).or_default() += share);
        since = time;
        if is_start {
            running.push(stack);
        } else {
            running.swap_remove(running.iter().position(|other| *other == stack).unwrap());
        }
    }
    times
}

/// What `view` leaves unexplained of each stack's true time. It is negative where it shows too much.
fn shortfalls(view: &Folded, truth: &Times) -> Times {
    let mut shortfalls = truth.clone();
    for row in &view.0 {
        *shortfalls.entry(as_logged(row.python_frames())).or_default() -= row.weight;
    }
    shortfalls
}

/// The share of `truth` that would have to move to give `view`: half the distance between them.
fn misplaced(view: &Folded, truth: &Times) -> f64 {
    let distance: f64 = shortfalls(view, truth).values().map(|it| it.abs()).sum();
    distance / 2.0 / truth.values().sum::<f64>()
}

/// The same, if time counts as rightly placed on any caller of its true stack.
fn misplaced_beyond_callers(view: &Folded, truth: &Times) -> f64 {
    let (mut shortfalls, mut distance) = (shortfalls(view, truth), 0.0);
    // A stack sorts after its callers.
    while let Some((stack, shortfall)) = shortfalls.pop_last() {
        if shortfall > 0.0 && !stack.is_empty() {
            let caller = stack.rsplit_once(';').map_or("", |it| it.0);
            *shortfalls.entry(caller.into()).or_default() += shortfall;
        } else {
            distance += shortfall.abs();
        }
    }
    distance / 2.0 / truth.values().sum::<f64>()
}

struct Replay {
    truth: Truth,
    gpu: Folded,
    misplaced: f64,
}

impl Replay {
    /// Records a replay with `flags`, whose GPU time must all be marked as `label`.
    fn record(scene: &Scene, trace: &Path, flags: &[&str], label: &str) -> Self {
        fs::write(scene.path("truth.log"), "").unwrap();
        let mut record = scene.gpuprof(&["record"]);
        record.args(flags).arg("--").arg(Python::system().program);
        record.args(workload_arguments(&["replay.py"])).arg(trace).arg(SECONDS);
        let job = Running::start(&mut record).succeed();

        let (truth, gpu) = (scene.truth(), scene.view("gpu"));
        let rounds: usize = job.reports("rounds")[0][0].parse().unwrap();
        let kernels = truth.of_kind("operation").filter(|it| it.get("what") == "kernel").count();
        assert_eq!(kernels, rounds * launched_kernels(trace));
        let is_labelled = |row: &Row| row.frames[0].contains(label);
        assert!(!gpu.0.is_empty() && gpu.0.iter().all(is_labelled), "{}{gpu}", job.stderr);

        let times = busy_times(&truth);
        let misplaced = misplaced(&gpu, &times);
        // Straight to stderr, since the test harness hides what a passing test prints.
        let _ = writeln!(
            std::io::stderr(),
            "{}, {flags:?}: {:.2}% of GPU time on the wrong stack, {:.2}% not even on a caller; pace {}",
            trace.file_name().unwrap().display(),
            100.0 * misplaced,
            100.0 * misplaced_beyond_callers(&gpu, &times),
            job.reports("pace")[0][0],
        );
        Self { truth, gpu, misplaced }
    }
}

fn check_replay(name: &str, launching_threads: usize) {
    let trace = need!(trace(name));
    let scene = need!(Scene::with_cupti());

    let estimated = Replay::record(&scene, &trace, &[], "(estimated)");

    let measured = Replay::record(&scene, &trace, &["--kernel-times"], "(measured)");
    assert!(measured.misplaced < 0.01);
    assert!(estimated.misplaced > measured.misplaced);
    let in_sums = misplaced(&scene.view("kernels"), &full_times(&measured.truth));
    assert!(in_sums < 0.01, "{in_sums} of the kernel sums is misplaced");
    let threads = BTreeSet::from_iter(measured.truth.of_kind("operation").map(|it| &it.tid));
    assert_eq!(threads.len(), launching_threads);

    // Samples may find the wrong stack, but the time is still measured.
    let sampled = Replay::record(&scene, &trace, &["--kernel-times", "--no-ebpf"], "(measured");
    let busy: f64 = busy_times(&sampled.truth).values().sum();
    assert_near("busy time", sampled.gpu.weight(&[]), busy, 0.01 * busy);
    let is_marked = |row: &Row| row.has("[inferred] ") || row.has("[no stack sampled]");
    assert!(sampled.gpu.0.iter().all(is_marked), "{}", sampled.gpu);
}

#[test]
fn graph_replays_and_overlapping_streams_are_timed_under_their_launches() {
    check_replay("a100-graphs.json.gz", 2);
}

#[test]
fn forward_and_backward_threads_are_timed_under_their_launches() {
    check_replay("v100-resnet50-0-workers.json.gz", 2);
}

#[test]
fn short_kernels_from_runtime_and_driver_calls_are_timed_under_their_launches() {
    check_replay("b200-vllm.json.gz", 1);
}
