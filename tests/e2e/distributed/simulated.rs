//! Stragglers and hangs among ranks that meet in a collective on the simulated GPU.

use std::{
    fs,
    ops::RangeInclusive,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// Has `team.py` recorded on one node, and returns once it is ready.
fn start_node(
    scene: &Scene,
    node: usize,
    flags: &[&str],
    launcher: &str,
    rest: [&str; 3],
) -> Running {
    let (variables, flags): (Vec<&str>, Vec<&str>) =
        flags.iter().partition(|word| word.contains('='));
    let mut command = scene.command("unshare");
    command
        .args(["--uts", "sh", "-c", "hostname $0 && exec env \"$@\"", NODES[node]])
        .args(variables);
    command.args([GPUPROF, "record", "--budget", "off", "-o", "prof/%h"]).args(flags).arg("--");
    let number = node.to_string();
    let workload = workload_arguments(&[&["team.py", launcher, &number], &rest[..]].concat());
    let mut recorder = Running::start(command.arg(Python::system().program).args(workload));
    recorder.wait_for_stdout("ready");
    recorder
}

fn remove_last_run(scene: &Scene) {
    let _ = fs::remove_dir_all(scene.path("prof"));
    let _ = fs::remove_file(scene.path("timeline"));
}

/// Starts both nodes and lets them train. `flags` differ by node.
pub fn start_team(
    scene: &Scene,
    flags: [&[&str]; 2],
    launcher: &str,
    rest: [&str; 3],
) -> [Running; 2] {
    remove_last_run(scene);
    let mut nodes = [0, 1].map(|node| start_node(scene, node, flags[node], launcher, rest));
    nodes.iter_mut().for_each(Running::go);
    nodes
}

fn run_team(scene: &Scene, flags: [&[&str]; 2], launcher: &str, rest: [&str; 3]) -> Value {
    drop(start_team(scene, flags, launcher, rest).map(Running::succeed));
    report(scene, &["prof"])
}

/// Kills the job some seconds after the rank on the second node got stuck, once it is recorded.
/// Also returns how long before the end the last launches can have been.
fn record_hang(
    scene: &Scene,
    flags: &[&str],
    fault: &str,
    seconds: u64,
) -> (Value, RangeInclusive<f64>) {
    let mut nodes = start_team(scene, [flags; 2], "slurm", ["2", "2", fault]);
    (0..2).for_each(|_| nodes[1].wait_for_stdout("rank"));
    let training = Instant::now();
    nodes[1].wait_for_stdout("stuck");
    sleep(Duration::from_secs(seconds));
    nodes.iter().for_each(|node| node.signal(Signal::SIGTERM));
    for mut node in nodes {
        node.wait_for_stderr("Wrote ");
        node.signal_all(Signal::SIGKILL);
    }
    let bounds = seconds as f64 - 0.5..=training.elapsed().as_secs_f64();
    (report(scene, &["prof"]), bounds)
}

#[track_caller]
fn assert_last_launches(report: &Value, bounds: &RangeInclusive<f64>) {
    for since in column(report, "seconds_since_launch").as_array().unwrap() {
        assert!(bounds.contains(&since.as_f64().unwrap()), "{since}, not {bounds:?}");
    }
}

fn set_second_clock_ahead(scene: &Scene, seconds: f64) {
    let path = scene.path("prof/node2.gpuprof");
    fs::write(&path, with_clock_ahead(&fs::read(&path).unwrap(), seconds)).unwrap();
}

#[test]
fn three_ranks_that_spin_are_grouped_and_the_one_that_is_blocked_elsewhere_is_named() {
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_QUIRKS", "spinning");
    let (report, bounds) = record_hang(&scene, &[], "stuck", 4);
    let hang = finding(&report, "hang");
    assert_eq!([&hang["rank"], &hang["host"]], [&json!(2), &json!("node2")]);
    assert_eq!(
        [&hang["figures"]["ranks"], &hang["figures"]["odd_ranks"]],
        [&json!([0, 1, 3]), &json!([2])],
        "{hang:#}"
    );
    assert_at(&hang["line"], &frame_at("fetch_batch", "team.py", "stuck"));
    assert_eq!(hang["evidence"][1]["stack"][1], frame_at("train", "team.py", "meets"));
    assert_last_launches(&report, &bounds);
    let text = scene.run(&["report", "prof"]).stdout;
    for words in
        ["Verdict: Hung", "ranks 0-1, 3: last launch ", "96% busy at 60 W", "<- odd one out"]
    {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{}", overview(&report));

    set_second_clock_ahead(&scene, -3600.0);
    assert_eq!(finding(&crate::support::report(&scene, &["prof"]), "hang"), hang);
    let alone = crate::support::report(&scene, &["prof/node1.gpuprof"]);
    let hang = finding(&alone, "hang");
    assert!(
        hang["rank"].is_null() && hang["evidence"].to_string().contains("in no file"),
        "{hang:#}"
    );
}

#[test]
fn ranks_whose_file_ends_before_a_hang_are_not_blamed_for_it() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    run_team(&scene, [&[]; 2], "slurm", ["2", "0", "none"]);
    let earlier = fs::read(scene.path("prof/node2.gpuprof")).unwrap();
    record_hang(&scene, &[], "stuck", 4);
    fs::write(scene.path("prof/node2.gpuprof"), earlier).unwrap();

    let report = report(&scene, &["prof"]);
    let hang = finding(&report, "hang");
    assert_eq!(
        [&hang["figures"]["ranks"], &hang["figures"]["odd_ranks"]],
        [&json!([0, 1]), &json!([])]
    );
    assert!(
        hang["evidence"].to_string().contains("before the hang for these ranks: 2-3"),
        "{hang:#}"
    );
}

#[test]
fn a_flight_recorder_names_a_rank_that_died_or_stuck_and_remembers_the_last_launches() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let (report, bounds) = record_hang(&scene, &["--keep", "2s"], "stuck", 8);
    assert_eq!(finding(&report, "hang")["rank"], 2);
    assert_eq!(column(&report, "launches"), json!([0, 0, 0, 0]));
    assert_last_launches(&report, &bounds);

    let (report, _) = record_hang(&scene, &["--keep", "1m"], "dies", 3);
    let hang = finding(&report, "hang");
    assert_eq!(hang["rank"], 2);
    assert!(hang["evidence"][2]["text"].as_str().unwrap().contains(" ended "), "{hang:#}");
}

#[test]
fn the_rank_that_is_late_now_and_then_is_named_with_what_it_did() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for (flags, launcher) in [(&[][..], "mpi"), (&["--kernel-times"], "script")] {
        let report = run_team(&scene, [flags; 2], launcher, ["2", "1", "late"]);
        let straggler = finding(&report, "straggler");
        assert_eq!([&straggler["rank"], &straggler["host"]], [&json!(1), &json!("node1")]);
        assert_at(&straggler["line"], &frame_at("fetch_batch", "team.py", "late"));
        assert_near("four times 250 ms", straggler["seconds_at_stake"].as_f64().unwrap(), 1.0, 0.3);
        assert_eq!(straggler["estimated"], flags.is_empty());
        assert_eq!(straggler["figures"]["gpu_throttled"], false);
        assert_eq!(column(&report, "finding"), json!([null, "straggler", null, null]));

        // It is at its own work in the slices where the others only wait.
        let heat = |rank: usize| {
            report["ranks"][rank]["waiting_percents"].as_array().unwrap().iter().map(Value::as_u64)
        };
        let late =
            heat(1).zip(heat(3)).filter(|&(own, other)| own == Some(0) && other > Some(90)).count();
        assert_near(
            "in the heat map",
            late as f64 * report["ranks"][0]["slice_seconds"].as_f64().unwrap(),
            0.85,
            0.3,
        );

        for seconds in [0.7, 86_400.0] {
            set_second_clock_ahead(&scene, seconds);
            let skewed = crate::support::report(&scene, &["prof"]);
            assert_eq!(finding(&skewed, "straggler"), straggler);
            assert_eq!(skewed["notes"].to_string().contains("hosts' clocks"), seconds > 1.0);
        }
    }
}

#[test]
fn ranks_that_keep_up_are_not_named_even_if_one_does_more_on_the_host() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for flags in [&[][..], &["--kernel-times"]] {
        assert_names_no_rank(&run_team(&scene, [flags; 2], "mpi", ["2", "0", "none"]));
        assert_names_no_rank(&run_team(&scene, [flags; 2], "mpi", ["1", "0", "logs"]));
    }
}

#[test]
fn a_node_that_was_started_long_before_the_other_changes_no_blame() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let run = |odd_rank, fault| {
        remove_last_run(&scene);
        let start = |node| start_node(&scene, node, &[], "mpi", ["1", odd_rank, fault]);
        let early = start(0);
        sleep(Duration::from_secs(2));
        let mut nodes = [early, start(1)];
        nodes.iter_mut().for_each(Running::go);
        drop(nodes.map(Running::succeed));
        report(&scene, &["prof"])
    };
    assert_names_no_rank(&run("0", "logs"));
    assert_eq!(finding(&run("1", "late"), "straggler")["rank"], 1);
}

#[test]
fn a_rank_with_a_throttled_gpu_is_named_by_its_kernels_or_else_by_its_clock() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for (flags, evidence) in
        [(&[][..], "under its top clock"), (&["--kernel-times"], "Its other kernels took 4.0")]
    {
        let throttled = [flags, &["SIMULATED_NVML_THROTTLE=64"]].concat();
        let report = run_team(&scene, [flags, &throttled], "mpi", ["1", "1", "slow-gpu"]);
        let straggler = finding(&report, "straggler");
        assert_eq!(
            [&straggler["rank"], &straggler["figures"]["throttle_reason"]],
            [&json!(1), &json!("heat")]
        );
        assert_eq!(straggler["estimated"], flags.is_empty());
        assert!(straggler["evidence"].to_string().contains(evidence), "{straggler:#}");
    }
}

#[test]
fn processes_that_share_one_tasks_number_are_not_taken_for_ranks() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let task = |number| [number, "SLURM_STEP_NUM_TASKS=2"];
    let flags = [task("SLURM_PROCID=0"), task("SLURM_PROCID=1")];
    let report = run_team(&scene, [&flags[0], &flags[1]], "none", ["2", "1", "late"]);
    assert_eq!(report["ranks"], json!([]));
    assert!(report["notes"].to_string().contains("under one rank's number"), "{}", report["notes"]);
}
