//! Findings about memory, in the allocator's terms.

use super::*;

const JOB: &str = "pytorch/shortages.py";

fn check_leak(run: &Run) {
    let growth = run.finding("memory-growth");
    run.assert_at(&growth["line"], &run.case);
    let has_graph = run.case == "kept_graphs";
    assert_eq!(growth["figures"]["autograd_graph"] == true, has_graph, "{}", run.text);
    assert!(!has_graph || growth["evidence"].to_string().contains("graph"), "{}", run.text);
    let rate = number(&run.truth["bytes_per_second"]);
    assert_near(&run.text, number(&growth["figures"]["bytes_per_second"]), rate, 0.25 * rate);

    // Whichever line was refused, the one that leaks holds the most.
    run.assert_at(holders(check_refusal(run))[0], &run.case);
    run.assert_no(&["fragmentation"]);
}

fn check_refusal(run: &Run) -> &Value {
    let finding = run.finding("out-of-memory");
    for name in ["allocated_bytes", "reserved_bytes"] {
        assert_eq!(finding["figures"][name], run.truth[name], "{name} of {}", run.text);
    }
    let has_died = run.truth["has_died"] == true;
    assert_eq!(finding["figures"]["recovered"], !has_died, "{}", run.text);
    assert_eq!(run.json["verdict"]["kind"] == "out-of-memory", has_died, "{}", run.text);
    finding
}

/// The lines that an out-of-memory finding says held the most.
fn holders(finding: &Value) -> Vec<&Value> {
    let evidence = finding["evidence"].as_array().unwrap().iter();
    let holds = |entry: &&Value| entry["text"].as_str().unwrap().contains("made at");
    evidence.filter(holds).map(|entry| &entry["line"]).filter(|line| !line.is_null()).collect()
}

fn check_limit(run: &Run) {
    assert_eq!(run.truth["has_died"], matches!(&*run.case, "capped" | "cleans_up"));
    let finding = check_refusal(run);
    run.assert_at(&finding["line"], &run.case);
    assert_eq!(number(&finding["figures"]["bytes"]), 4096.0 * MIB);
    let found = Vec::from_iter(holders(finding).into_iter().map(|line| run.number_of(line)));
    let largest = [1, 2, 3, 4, 5].map(|place| Some(run.marked(&format!("holder {place}"))));
    assert_eq!(found, largest, "{}", run.text);
    run.assert_no(&["fragmentation"]);
}

fn check_fragmentation(run: &Run) {
    let finding = run.finding("fragmentation");
    assert_says(finding["advice"].as_str().unwrap(), &["expandable_segments"]);
    let figures = &finding["figures"];
    assert_eq!(figures["reserved_bytes"], run.truth["reserved_bytes"], "{}", run.text);
    let reserved = number(&run.truth["reserved_bytes"]);
    if run.case == "pinned_segments" {
        run.assert_at(&check_refusal(run)["line"], &run.case);
        let unused = reserved - number(&run.truth["allocated_bytes"]);
        assert_eq!(number(&figures["unused_bytes"]), unused, "{}", run.text);
    } else {
        // The job never holds more than its largest batch.
        assert_near(&run.text, number(&figures["unused_bytes"]), reserved, 256.0 * MIB);
        run.assert_no(&["out-of-memory"]);
    }
}

fn check(run: &Run) {
    match run.case.as_str() {
        "kept_clones" | "kept_graphs" | "kept_without_grad" => check_leak(run),
        "capped" | "caught" | "cleans_up" | "caught_at_the_end" => check_limit(run),
        "leaks_late" | "kept_features" => {
            let growth = run.finding("memory-growth");
            run.assert_at(&growth["line"], &run.case);
            assert_ne!(growth["figures"]["autograd_graph"], true, "{}", run.text);
        }
        "growing_batches" | "pinned_segments" => check_fragmentation(run),
        "warms_up" | "fills_a_buffer" => assert!(run.list("findings").is_empty(), "{}", run.text),
        "only_cached" => run.assert_no(&["fragmentation", "out-of-memory", "memory-growth"]),
        _ => run.assert_no(&["fragmentation", "out-of-memory"]),
    }
    assert_eq!(run.list("tensors").len(), 1, "{}", run.text);
}

fn check_late(cases: &[&str]) {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    cases.iter().for_each(|case| check(&stage.attach_late(case)));
}

#[test]
fn a_leak_is_found_on_the_line_that_made_what_is_kept_and_a_warm_up_is_none() {
    check_late(&["kept_clones", "kept_graphs", "warms_up"]);
}

#[test]
fn the_allocators_refusals_name_the_largest_holders_and_fragmentation() {
    check_late(&["capped", "caught", "pinned_segments", "pinned_segments_repaired"]);
}

#[test]
fn without_tensors_a_refusal_still_gets_the_advice_for_its_cause() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    check_fragmentation(&stage.attach_late_with("pinned_segments", &["--no-tensors"]));
    let run = stage.attach_late_with("kept_clones", &["--no-tensors"]);
    assert_says(check_refusal(&run)["advice"].as_str().unwrap(), &["grew steadily"]);
}

#[test]
fn the_exit_status_tells_whether_a_refusal_ended_the_job() {
    check_late(&["cleans_up", "caught_at_the_end"]);
}

#[test]
fn a_late_leak_is_found_a_full_buffer_is_none_and_returned_features_are_no_graph() {
    check_late(&["leaks_late", "fills_a_buffer", "kept_features"]);
}

#[test]
fn a_pool_that_grows_while_it_is_unused_is_fragmented_and_one_that_is_reused_is_not() {
    check_late(&["growing_batches", "only_cached"]);
}

#[test]
#[ignore = "long: more lookalikes"]
fn outputs_without_gradients_are_no_graph_and_expandable_segments_take_growing_batches() {
    check_late(&["kept_without_grad", "growing_batches_repaired"]);
}

#[test]
#[ignore = "long: it imports PyTorch twice"]
fn the_allocators_refusal_names_another_process_on_the_gpu() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    // It holds a context for as long as it waits to be attached to.
    let mut other = stage.scene.start(&stage.python, &[JOB]);
    other.send(b"capped\n");
    other.wait_for_stdout("attach now");
    let pid: u64 = stage.scene.read("case.pid").parse().unwrap();
    let run = stage.attach_late("capped");
    assert_eq!(check_refusal(&run)["figures"]["other_pids"], Value::from([pid]), "{}", run.text);
}

matrix!(
    a_launched_job_gets_the_same_findings,
    Load::Timed,
    sample: ["capped"],
    rest: [
        "kept_clones",
        "kept_graphs",
        "kept_without_grad",
        "warms_up",
        "caught",
        "growing_batches",
        "growing_batches_repaired",
        "pinned_segments",
        "pinned_segments_repaired",
        "only_cached",
    ],
);

fn a_launched_job_gets_the_same_findings(case: &str) {
    check(&need!(Stage::new(JOB)).launch(case));
}
