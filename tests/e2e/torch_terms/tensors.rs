//! The tensors at the peak, against PyTorch's own figures and memory history.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use super::*;

const JOB: &str = "pytorch/tensors.py";
const EARLIER: &str = "[made before the recording]";
const CASES: [&str; 4] = ["training", "lifetimes", "expandable_segments", "threads_and_devices"];

#[track_caller]
fn assert_totals(run: &Run) {
    let devices = run.truth["tensors"].as_array().unwrap();
    assert_eq!(run.list("tensors").len(), devices.len(), "{}", run.text);
    for truth in devices {
        let is_same = |found: &&Value| found["cuda_index"] == truth["cuda_index"];
        let found = run.list("tensors").iter().find(is_same).unwrap();
        for (name, figure) in truth.as_object().unwrap() {
            assert_eq!(found[name], *figure, "{name} of {}", run.text);
        }
        assert_eq!(found["pid"], run.truth["pid"]);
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

fn bytes_at(run: &Run, view: &Folded, mark: &str) -> f64 {
    run.rows_at(view, mark).iter().map(|row| row.weight).sum()
}

fn check_peak(stage: &Stage, run: &Run) {
    assert_totals(run);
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
    if run.case == "threads_and_devices" {
        assert_lacks(&run.said, &["--no-tensors"]);
    }
    if run.case == "lifetimes" {
        let marks = ["small", "large", "freed", "short-lived", "after the peak"];
        let bytes = marks.map(|mark| bytes_at(run, &view, mark));
        assert_eq!(bytes, [512.0, 512.0 * MIB, 0.0, 0.0, 0.0], "{about}");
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
fn a_hot_loop_hides_no_large_or_long_lived_tensor_and_its_cost_is_told() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("hot_loop");
    assert_says(&run.text, &["Lost: nothing"]);
    assert_totals(&run);
    let view = stage.scene.view("tensors");
    let marks = ["kept, small", "kept, large", "in the cached pool", "freed in the loop", "hot"];
    let expected = [512.0, 32.0 * MIB, 512.0 * MIB, 0.0, 0.0];
    assert_eq!(marks.map(|mark| bytes_at(&run, &view, mark)), expected, "{view}");
    assert_eq!(view.weight(&[EARLIER]), 16.0 * MIB, "{view}");
    run.assert_note(&["following every tensor took", "--no-tensors"]);
    assert_eq!(run.said.matches("warning: following every tensor").count(), 1, "{}", run.said);
}

#[test]
fn huge_tensors_outlast_a_full_ring_buffer_and_no_freed_one_is_shown() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let stop_for_the_flood = |job: &mut Running, recorder: &Running| {
        for (words, signal) in [("flood?", Signal::SIGSTOP), ("flooded", Signal::SIGCONT)] {
            job.wait_for_stdout(words);
            recorder.signal(signal);
            job.go();
        }
    };
    let run = stage.attach_late_and("overflow", &[], stop_for_the_flood);
    assert_says(&run.text, &["came faster than", "or more while events were lost"]);
    assert_totals(&run);
    let view = stage.scene.view("tensors");
    let marks = ["kept through the flood", "freed in the flood"];
    assert_eq!(marks.map(|mark| bytes_at(&run, &view, mark)), [64.0 * MIB, 0.0], "{view}");

    let run = stage.attach_late_and("overflow_then_rest", &[], stop_for_the_flood);
    let near_the_end = format!("{:.3}s", number(&run.json["seconds"]) - 0.5);
    let view = stage.scene.export(&["--view", "tensors", "--from", &near_the_end]);
    let marks = ["kept while at rest", "freed before the rest"];
    assert_eq!(marks.map(|mark| bytes_at(&run, &view, mark)), [64.0 * MIB, 0.0], "{view}");
}

#[test]
fn of_equal_peaks_the_one_with_its_lines_is_shown() {
    share_cpus(Load::Busy);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("equal_steps");
    let view = stage.scene.view("tensors");
    assert_eq!(bytes_at(&run, &view, "in every step"), 512.0 * MIB, "{view}");
}

#[test]
#[ignore = "long"]
fn a_leak_in_a_hot_loop_is_found_on_its_line() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("leak_into_the_cache");
    run.assert_at(&run.finding("memory-growth")["line"], "leak_into_the_cache");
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

#[test]
fn no_tensors_leaves_them_out_and_keeps_steps_and_refusals() {
    share_cpus(Load::Busy);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late_with("with_steps", &["--no-tensors"]);
    assert_empty_because(&stage, &run, "--no-tensors");
    assert_eq!(run.list("steps")[0]["count"], 20, "{}", run.text);
    run.assert_at(&run.finding("out-of-memory")["line"], "refused");
}
