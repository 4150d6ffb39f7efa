//! Steps, their phases and the slow ones, against the job's own clock.

use super::*;

const JOB: &str = "pytorch/steps.py";
const LIGHTNING: &str = "pytorch/steps_lightning.py";
const TRANSFORMERS: &str = "pytorch/steps_transformers.py";

/// Each case, and what its steps are found by if it has any.
const LOOPS: [(&str, Option<&str>); 9] = [
    ("graph", Some("graph")),
    ("plain", Some("optimizer")),
    ("accumulation", Some("optimizer")),
    ("adversaries", Some("optimizer")),
    ("optimizers_in_a_loop", Some("optimizer")),
    ("training_and_evaluation", Some("optimizer")),
    ("no_optimizer", Some("backward")),
    ("two_epochs_of_evaluation", Some("loader")),
    ("operators", None),
];

/// Each case, and the cause of its slow steps.
const SLOW: [(&str, &str); 6] = [
    ("checkpoint", "checkpoint"),
    ("evaluation", "evaluation"),
    ("busy_checkpoint", "checkpoint"),
    ("busy_evaluation", "evaluation"),
    ("garbage_collection", "garbage-collection"),
    ("recompilation", "recompilation"),
];

#[track_caller]
fn check_steps(run: &Run, found_by: Option<&str>) {
    let Some(found_by) = found_by else {
        assert!(number(&run.json["recordings"][0]["launches"]) > 0.0, "{}", run.text);
        return assert!(run.list("steps").is_empty(), "{}", run.text);
    };
    let [steps] = run.list("steps") else { panic!("not one entry of steps in {}", run.text) };
    assert_eq!(steps["pid"], run.truth["pid"]);
    assert_eq!(steps["found_by"], found_by, "{}", run.text);
    assert_eq!(steps["count"], run.truth["step_count"], "{}", run.text);
    let median = number(&run.truth["median_seconds"]);
    assert_near(&run.text, number(&steps["median_seconds"]), median, 0.02 * median);
}

#[test]
fn loops_of_each_shape_have_the_count_and_the_median_of_their_own_clock() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    for (case, found_by) in LOOPS {
        check_steps(&stage.attach_late(case), found_by);
    }
}

matrix!(
    a_launched_loop_has_them_too,
    Load::Timed,
    sample: LOOPS[..1].iter().copied(),
    rest: LOOPS[1..].iter().copied(),
);

fn a_launched_loop_has_them_too((case, found_by): (&str, Option<&str>)) {
    check_steps(&need!(Stage::new(JOB)).launch(case), found_by);
}

#[test]
fn lightning_and_the_trainer_have_steps_and_generate_has_none() {
    share_cpus(Load::Timed);
    check_steps(&need!(Stage::new(LIGHTNING)).attach_late("fit"), Some("optimizer"));
    let mut stage = need!(Stage::new(TRANSFORMERS));
    check_steps(&stage.attach_late("trainer"), Some("optimizer"));
    check_steps(&stage.attach_late("generate"), None);
}

#[test]
#[ignore = "long: each imports a framework"]
fn so_it_is_when_they_are_launched() {
    share_cpus(Load::Timed);
    check_steps(&need!(Stage::new(LIGHTNING)).launch("fit"), Some("optimizer"));
    let stage = need!(Stage::new(TRANSFORMERS));
    check_steps(&stage.launch("trainer"), Some("optimizer"));
    check_steps(&stage.launch("generate"), None);
}

fn step_seconds(run: &Run) -> Vec<f64> {
    run.truth["step_seconds"].as_array().unwrap().iter().map(number).collect()
}

fn check_phases(run: &Run) {
    // CPU time is sampled, which over 40 steps leaves a mean uncertain by about a millisecond.
    const TOLERANCE: f64 = 0.004;
    check_steps(run, Some("optimizer"));
    let steps = &run.json["steps"][0];
    let truth = |name: &str| number(&run.truth["phases"][name]);
    let assert_phase = |name: &str, seconds: f64| {
        let what = format!("{name} of {}", run.text);
        assert_near(&what, number(&steps["phases"][name]), seconds, TOLERANCE);
    };
    let lengths = step_seconds(run);
    let mut other = lengths.iter().sum::<f64>() / lengths.len() as f64;
    for name in ["data", "forward", "backward", "optimizer"] {
        assert_phase(name, truth(name));
        other -= truth(name);
    }
    assert_phase("other", other);
    assert_eq!(number(&steps["phases"]["communication"]), 0.0, "{}", run.text);
    assert_near(&run.text, number(&steps["gpu_wait_seconds"]), truth("gpu_wait"), TOLERANCE);
}

fn check_slow_steps(run: &Run, cause: &str) {
    check_steps(run, Some("optimizer"));
    let finding = run.finding("slow-step");
    // An evaluation is as well named by the line that starts it as by the one that does its work.
    if run.number_of(&finding["line"]) != Some(run.marked("evaluates")) || cause != "evaluation" {
        run.assert_at(&finding["line"], &run.case);
    }
    let figures = &finding["figures"];
    assert_eq!(figures["cause"], cause, "{}", run.text);
    let usual = number(&run.truth["median_seconds"]);
    assert_near(&run.text, number(&figures["usual_seconds"]), usual, 0.02 * usual);

    // The job has three slow steps by design. A busy machine may add to them.
    let mut lengths = step_seconds(run);
    lengths.sort_by(|left, right| right.total_cmp(left));
    let slow = lengths.iter().filter(|seconds| **seconds > usual + 0.049).count();
    assert!((3.0..=slow as f64).contains(&number(&figures["count"])), "{}", run.text);
    for step in figures["steps"].as_array().unwrap() {
        let is_same = |seconds: &f64| (seconds - number(&step["seconds"])).abs() < 0.02 * seconds;
        assert!(lengths[..slow].iter().any(is_same), "{step} is not in {lengths:?}");
    }
    let excess = |count| lengths[..count].iter().map(|seconds| seconds - usual).sum::<f64>();
    let stake = number(&finding["seconds_at_stake"]);
    assert!((0.5 * excess(3)..1.05 * excess(slow)).contains(&stake), "{lengths:?}: {}", run.text);
    let p99 = number(&run.json["steps"][0]["p99_seconds"]);
    assert!((0.98 * lengths[1]..1.02 * lengths[0]).contains(&p99), "{lengths:?}: {}", run.text);
}

#[test]
fn phases_are_those_that_the_job_timed_and_a_checkpoint_is_a_slow_step() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    check_phases(&stage.attach_late("phases"));
    let run = stage.attach_late("wait_in_backward");
    let [found, truth] =
        [&run.json["steps"][0]["gpu_wait_seconds"], &run.truth["gpu_wait"]].map(number);
    assert_near(&run.text, found, truth, 0.1 * truth);
    check_slow_steps(&stage.attach_late("checkpoint"), "checkpoint");
}

#[test]
fn a_slow_step_is_reported_only_if_it_delays_the_jobs_work_on_the_gpu() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    for case in ["free_checkpoint", "free_evaluation"] {
        let run = stage.attach_late(case);
        let least = 10.0 * number(&run.truth["median_seconds"]);
        let slow = step_seconds(&run).into_iter().filter(|seconds| *seconds > least);
        assert!(slow.count() >= 3, "{}", run.text);
        run.assert_no(&["slow-step"]);
    }
    check_slow_steps(&stage.attach_late("busy_checkpoint"), "checkpoint");
}

#[test]
#[ignore = "long: the neighbour slows each step"]
fn a_neighbour_that_fills_the_gaps_hides_no_slow_step_where_nvml_names_nobody() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let _neighbour =
        stage.scene.start(&Python::system(), &["tenant.py", "LAUNCHES_A_WAIT=10", "0:100:busy"]);
    stage.scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetProcessUtilization");
    stage.attach_late("collection_on_a_busy_gpu").finding("slow-step");
}

#[test]
#[ignore = "long: more causes of one finding"]
fn each_other_cause_of_a_slow_step_is_named_with_its_line() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    for (case, cause) in &SLOW[1..] {
        check_slow_steps(&stage.attach_late(case), cause);
    }
}

#[test]
#[ignore = "long: each imports PyTorch"]
fn a_launched_job_has_the_same_phases_and_slow_steps() {
    share_cpus(Load::Timed);
    let stage = need!(Stage::new(JOB));
    check_phases(&stage.launch("phases"));
    for (case, cause) in SLOW {
        check_slow_steps(&stage.launch(case), cause);
    }
}

#[test]
#[ignore = "long: it imports PyTorch three times"]
fn each_rank_has_its_steps_and_its_time_in_communication() {
    let Stage { mut scene, python, .. } = need!(Stage::new(JOB));
    scene.set("GLOO_SOCKET_IFNAME", "lo");
    let mut record = scene.gpuprof(&["record", "--"]);
    record.arg(&python.program).args(["-m", "torch.distributed.run", "--standalone"]);
    record.args(["--local-addr=127.0.0.1", "--nproc-per-node=2"]);
    let job = Running::start(record.args(workload_arguments(&["pytorch/steps_ranks.py"])));
    let job = job.succeed();
    let report = report(&scene, &["out.gpuprof"]);
    let all = report["steps"].as_array().unwrap();
    assert_eq!([all.len(), job.reports("rank").len()], [2, 2], "{all:?}");
    for fields in job.reports("rank") {
        let [rank, count, median, wait] = [0, 1, 2, 3].map(|index| fields[index].parse().unwrap());
        let steps = all.iter().find(|steps| number(&steps["rank"]) == rank).unwrap();
        assert_eq!(number(&steps["count"]), count, "{steps}");
        assert_near("the median", number(&steps["median_seconds"]), median, 0.02 * median);
        assert_near("communication", number(&steps["phases"]["communication"]), wait, 0.004);
    }
}
