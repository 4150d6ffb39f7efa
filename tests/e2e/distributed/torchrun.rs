//! Real torchrun, with four gloo ranks of DDP training on two nodes.

use std::{path::Path, thread::sleep, time::Duration};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{cluster::Cluster, *};
use crate::support::*;

pub const STEPS: u32 = 80;
/// How the SHA-256 of its `--rdzv-id` begins.
const JOB: &str = "2a97516c";
/// What the slow rank loses in all its steps.
const LATENESS: f64 = STEPS as f64 * 0.06;

/// torchrun's arguments, for nodes that agree on their numbers among themselves.
pub fn arguments(python: &Path, steps: u32, odd_rank: u32, fault: &str) -> Vec<String> {
    let flags = "-m torch.distributed.run --nnodes 2 --nproc-per-node 2 \
                 --rdzv-backend c10d --rdzv-endpoint node1:29400 --rdzv-id demo";
    let [python, script] =
        [python, &source("tests/workloads/ddp.py")].map(|path| path.display().to_string());
    let workload = [script, steps.to_string(), odd_rank.to_string(), fault.into()];
    [python].into_iter().chain(flags.split_whitespace().map(String::from)).chain(workload).collect()
}

fn start(cluster: &Cluster<'_>, flags: &[&str], torchrun: &[String]) -> [Running; 2] {
    [0, 1].map(|node| {
        let mut record = cluster.command(node, GPUPROF);
        Running::start(
            record.args(["record", "-o", "prof/%h"]).args(flags).arg("--").args(torchrun),
        )
    })
}

/// The ranks, hosts and PIDs are those that the ranks told of themselves.
#[track_caller]
pub fn assert_ranks(report: &Value, outputs: &[Finished], job: &str) {
    let mut truth = Vec::from_iter(outputs.iter().flat_map(|output| output.reports("training")));
    truth.sort();
    let row = |rank: &Value| {
        [rank["rank"].to_string(), rank["host"].as_str().unwrap().into(), rank["pid"].to_string()]
    };
    assert_eq!(truth.len(), 4);
    assert_eq!(truth, Vec::from_iter(report["ranks"].as_array().unwrap().iter().map(row)));
    assert_eq!(column(report, "job"), json!([job, job, job, job]));
}

#[track_caller]
pub fn assert_straggler(report: &Value, rank: usize) {
    let straggler = finding(report, "straggler");
    assert_eq!(
        [&straggler["rank"], &straggler["host"]],
        [&json!(rank), &report["ranks"][rank]["host"]]
    );
    assert_eq!(straggler["figures"]["ranks"], json!([rank]), "{}", overview(report));
    assert_at(&straggler["line"], &frame_at("__getitem__", "ddp.py", "slow disk"));
}

#[test]
fn the_rank_that_loads_slowly_is_named_with_its_line() {
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let cluster = Cluster::start(&scene);
    let outputs = start(&cluster, &[], &arguments(&python, STEPS, 2, "slow")).map(Running::succeed);
    let report = report(&scene, &["prof"]);
    assert_ranks(&report, &outputs, JOB);
    assert_straggler(&report, 2);
    let stake = finding(&report, "straggler")["seconds_at_stake"].as_f64().unwrap();
    // The first step also waits out the differences in their start-ups.
    let about = LATENESS / 2.0..LATENESS * 2.0;
    assert!(about.contains(&stake), "{}", overview(&report));
    assert!(outputs[0].stderr.contains("gpuprof report prof\n"), "{}", outputs[0].stderr);

    // Only native frames tell DDP's wait from the rest of the backward pass.
    let wall =
        Folded::parse(&scene.run(&["export", "prof", "--view", "wall", "--rank", "0"]).stdout);
    let waited = wall.weight(&[&frame_at("train", "ddp.py", "backward"), "[wait] other ranks"]);
    assert!(about.contains(&(waited / SECOND)), "{waited}");
}

/// The imports before the first step then fill the ring buffer, so that native frames are lost.
#[test]
fn a_recorder_that_falls_behind_makes_none_of_its_ranks_late() {
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let cluster = Cluster::start(&scene);
    let [first, mut second] = start(&cluster, &[], &arguments(&python, STEPS, 2, "slow"));
    second.wait_for_stdout("met");
    second.signal_child(Signal::SIGSTOP);
    second.wait_for_stdout("training");
    sleep(Duration::from_secs(2));
    second.signal_all(Signal::SIGCONT);
    first.succeed();
    second.succeed();

    let report = report(&scene, &["prof"]);
    assert_straggler(&report, 2);
    // Three quarters of those two seconds are waits, and none may pass for its own time.
    let own = |rank: usize| report["ranks"][rank]["own_seconds"].as_f64().unwrap();
    assert!(own(3) < own(1) + 0.75, "{}", overview(&report));
}

#[test]
#[ignore = "long: more cases of the first test's job"]
fn with_none_slowed_no_rank_is_named() {
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let cluster = Cluster::start(&scene);
    let outputs =
        start(&cluster, &[], &arguments(&python, 3 * STEPS, 2, "none")).map(Running::succeed);
    let report = report(&scene, &["prof"]);
    assert_ranks(&report, &outputs, JOB);
    assert_names_no_rank(&report);
}

#[test]
#[ignore = "long: more cases of the first test's job"]
fn a_slow_loading_worker_is_found_even_without_ebpf() {
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let cluster = Cluster::start(&scene);
    let torchrun = arguments(&python, STEPS, 1, "slow-worker");
    let outputs = start(&cluster, &["--no-ebpf"], &torchrun).map(Running::succeed);
    let report = report(&scene, &["prof"]);
    assert_ranks(&report, &outputs, JOB);
    let straggler = finding(&report, "straggler");
    assert_eq!(straggler["rank"], 1);
    assert_at(&straggler["line"], &frame_at("train", "ddp.py", "loads"));
    assert_at(&straggler["evidence"][2]["line"], &frame_at("__getitem__", "ddp.py", "slow disk"));
}
