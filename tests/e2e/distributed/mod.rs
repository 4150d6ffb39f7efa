//! Jobs on two nodes: real torchrun and Slurm on the CPU, and collectives on the simulated GPU.

mod cluster;
mod flight;
mod naming;
mod reading;
mod simulated;
mod slurm;
mod torchrun;
mod traces;

use serde_json::Value;

const NODES: [&str; 2] = ["node1", "node2"];

fn findings<'a>(report: &'a Value, kind: &str) -> Vec<&'a Value> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["kind"] == kind)
        .collect()
}

#[track_caller]
fn finding<'a>(report: &'a Value, kind: &str) -> &'a Value {
    match findings(report, kind)[..] {
        [only] => only,
        _ => panic!("not one {kind} in {}", overview(report)),
    }
}

#[track_caller]
fn assert_names_no_rank(report: &Value) {
    let named = [findings(report, "straggler"), findings(report, "hang")].concat();
    assert!(named.is_empty(), "{}", overview(report));
}

#[track_caller]
fn assert_at(place: &Value, frame: &str) {
    assert!(
        place["label"].as_str().is_some_and(|label| label.starts_with(frame)),
        "no {frame}: {place:#}"
    );
}

/// One field of every rank.
fn column(report: &Value, field: &str) -> Value {
    report["ranks"].as_array().unwrap().iter().map(|rank| rank[field].clone()).collect()
}

fn overview(report: &Value) -> String {
    let times = ["rank", "seconds", "own_seconds", "rank_wait_seconds", "gpu_wait_seconds", "gpu"];
    let times = times.map(|field| format!("{field}: {}", column(report, field)));
    format!("{}\n{:#}\n{}", report["verdict"], report["findings"], times.join("\n"))
}
