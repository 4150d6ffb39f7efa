//! The tensors at the peak, against PyTorch's own figures and memory history.

use std::collections::BTreeMap;

use super::*;

const JOB: &str = "pytorch/tensors.py";
const EARLIER: &str = "[made before the recording]";
const CASES: [&str; 4] = ["training", "lifetimes", "expandable_segments", "threads_and_devices"];

#[track_caller]
fn assert_totals(run: &Run, is_followed_throughout: bool) {
    let devices = run.truth["tensors"].as_array().unwrap();
    assert_eq!(run.list("tensors").len(), devices.len(), "{}", run.text);
    for truth in devices {
        let is_same = |found: &&Value| found["cuda_index"] == truth["cuda_index"];
        let found = run.list("tensors").iter().find(is_same).unwrap();
        for (name, figure) in truth.as_object().unwrap() {
            assert_eq!(found[name], *figure, "{name} of {}", run.text);
        }
        assert_eq!(found["pid"], run.truth["pid"]);
        assert_eq!(found["followed_throughout"], is_followed_throughout, "{}", run.text);
    }
}

fn sum_of(run: &Run, figure: &str) -> f64 {
    run.list("tensors").iter().map(|device| number(&device[figure])).sum()
}

/// The bytes at the peak by line, and under `None` those from before the attach.
fn history(run: &Run) -> BTreeMap<Option<u64>, f64> {
    let mut lines = BTreeMap::new();
    for (name, bytes) in run.truth["lines"].as_object().unwrap() {
        let line = match name.as_str() {
            "before" => None,
            // The history has no Python stack for the backward pass.
            "no python" => Some(run.marked("backward")),
            line => Some(line.parse().unwrap()),
        };
        *lines.entry(line).or_default() += number(bytes);
    }
    lines
}

fn check_peak(stage: &Stage, run: &Run) {
    assert_totals(run, true);
    let view = stage.scene.view("tensors");
    let about = format!("{}\n{view}", run.text);
    assert_eq!(view.weight(&["[gpu]", "[memory] tensors"]), sum_of(run, "peak_allocated_bytes"));

    let mut truth = history(run);
    let earlier = truth.remove(&None).unwrap_or(0.0);
    assert_eq!(earlier > 0.0, run.is_late, "{about}");
    assert_near(&about, view.weight(&[EARLIER]), earlier, 0.02 * earlier);
    assert_eq!(sum_of(run, "unattributed_bytes"), view.weight(&[EARLIER]), "{about}");
    let earlier_rows = view.0.iter().filter(|row| row.has(EARLIER)).count();
    assert_eq!(earlier_rows, if run.is_late { run.list("tensors").len() } else { 0 }, "{about}");

    // So no line is shown whose tensors had been freed, or were yet to come.
    for row in view.0.iter().filter(|row| !row.has(EARLIER)) {
        assert!(truth.contains_key(&run.line_of(row)), "{:?} in {about}", row.frames);
    }
    for (line, bytes) in truth {
        let what = format!("line {line:?} of {about}");
        assert_near(&what, view.weight_where(|row| run.line_of(row) == line), bytes, 0.02 * bytes);
        let entries = run.list("lines").iter().filter(|entry| run.number_of(entry) == line);
        let in_table = entries.filter_map(|entry| entry["tensor_bytes"].as_f64()).sum();
        assert_near(&format!("the table's {what}"), in_table, bytes, 0.02 * bytes);
    }
    if run.case == "lifetimes" {
        let bytes_at = |mark| run.rows_at(&view, mark).iter().map(|row| row.weight).sum::<f64>();
        let marks = ["small", "large", "freed", "short-lived", "after the peak"];
        assert_eq!(marks.map(bytes_at), [512.0, 512.0 * MIB, 0.0, 0.0, 0.0], "{about}");
    }
}

#[test]
fn totals_and_lines_are_pytorchs_own_after_a_late_attach() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    for case in CASES {
        let run = stage.attach_late(case);
        check_peak(&stage, &run);
    }
}

matrix!(
    totals_and_lines_are_pytorchs_own_in_a_launched_job,
    Load::Timed,
    sample: CASES[..1].iter().copied(),
    rest: CASES[1..].iter().copied(),
);

fn totals_and_lines_are_pytorchs_own_in_a_launched_job(case: &str) {
    let stage = need!(Stage::new(JOB));
    check_peak(&stage, &stage.launch(case));
}

#[test]
fn a_hot_loop_leaves_a_gap_that_is_owned_up_to_and_no_freed_tensor_is_shown() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("hot_loop");
    assert_totals(&run, false);
    run.assert_note(&["tensors", "budget"]);
    let view = stage.scene.view("tensors");
    assert_eq!(view.weight(&["[memory] tensors"]), sum_of(&run, "peak_allocated_bytes"), "{view}");
    assert!(run.rows_at(&view, "freed unseen").is_empty(), "{view}");
    assert!(run.rows_at(&view, "hot").is_empty(), "{view}");
    let [latest] = run.rows_at(&view, "after the pool grew")[..] else { panic!("{view}") };
    assert_eq!(latest.weight, 512.0 * MIB);

    let in_gap = report(&stage.scene, &["out.gpuprof", "--from", "4.3s", "--to", "4.6s"]);
    assert_eq!(in_gap["tensors"], Value::Array(Vec::new()));

    let run = stage.attach_late("spike");
    assert_totals(&run, false);
    let view = stage.scene.view("tensors");
    let [spike] = run.rows_at(&view, "spike")[..] else { panic!("{view}") };
    assert_eq!(spike.weight, 1024.0 * MIB);
}

#[test]
#[ignore = "long: a slow leak takes its time"]
fn a_leak_in_a_hot_loop_is_found_on_its_line() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    for case in ["slow_leak", "leak_into_the_cache"] {
        let run = stage.attach_late(case);
        run.assert_at(&run.finding("memory-growth")["line"], case);
    }
}

#[track_caller]
fn assert_empty_because(stage: &Stage, run: &Run, reason: &str) {
    assert!(run.list("tensors").is_empty(), "{}", run.text);
    assert!(run.list("lines").iter().all(|line| line["tensor_bytes"].is_null()), "{}", run.text);
    let export = ["export", "out.gpuprof", "--format", "folded", "--view", "tensors"];
    let export = stage.scene.run(&export);
    assert_eq!(export.stdout, "");
    assert_says(&export.stderr, &[reason]);
}

#[test]
fn without_ebpf_or_the_caching_allocator_the_view_says_why_it_is_empty() {
    share_cpus(Load::Busy);
    let mut stage = need!(Stage::new(JOB));
    stage.scene.set("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync");
    let run = stage.attach_late("plain");
    assert_empty_because(&stage, &run, "cudaMallocAsync");

    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late_with("plain", &["--no-ebpf"]);
    assert_empty_because(&stage, &run, "eBPF");
}
