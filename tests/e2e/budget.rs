//! Do the totals stay right when events are thinned to keep to the budget?

use serde_json::Value;

use crate::support::*;

/// The log would take longer than the calls themselves.
fn record(scene: &Scene, kind: &str, flags: &[&str]) -> (Outcome, Value) {
    let mut command = Python::system().run(scene);
    command.args(workload_arguments(&["thick.py", kind])).env_remove("SIMULATED_GPU_LOG");
    let mut job = Running::start(command.env("SIMULATED_KERNEL_MICROSECONDS", "1"));
    job.wait_for_stdout("ready");
    let recorder = scene.attach(&job, flags);
    let outcome = Outcome { job: job.succeed(), summary: recorder.succeed().stderr };
    (outcome, cost(scene))
}

fn cost(scene: &Scene) -> Value {
    let report = scene.run(&["report", "out.gpuprof", "--json"]).stdout;
    serde_json::from_str::<Value>(&report).unwrap()["recordings"][0]["cost"].take()
}

fn scene() -> Option<Scene> {
    let mut scene = Scene::with_gpu()?;
    scene.is_exact = false;
    Some(scene)
}

/// A budget that is this part of what the workload costs on this machine when nothing is thinned.
fn part_of_whole_cost(scene: &Scene, kind: &str, part: f64) -> String {
    let (outcome, cost) = record(scene, kind, &["--budget", "off"]);
    assert!(!outcome.summary.contains("Thinned"), "{}", outcome.summary);
    assert!(outcome.summary.contains("(estimated; no budget)"), "{}", outcome.summary);
    format!("{:.2}%", cost["estimated_thread_percent"].as_f64().unwrap() * part)
}

fn truth(outcome: &Outcome, name: &str) -> f64 {
    outcome.job.reports(name)[0][0].parse().unwrap()
}

fn count(cost: &Value, name: &str) -> f64 {
    cost[name].as_f64().unwrap()
}

/// Returns the true total. The tolerance is a part of each line's count.
#[track_caller]
fn assert_lines(view: &Folded, outcome: &Outcome, tolerance: f64) -> f64 {
    let lines = ["often", "seldom"].map(|line| {
        let truth = truth(outcome, line);
        assert_near(line, view.weight(&[&format!("{line} (")]), truth, tolerance * truth);
        truth
    });
    lines.iter().sum()
}

#[test]
fn thinned_launches_are_counted_exactly_and_a_capture_among_them_is_kept_apart() {
    let scene = need!(scene());
    // The cost varies by a third from run to run. This stays below it, and above that of the traps.
    let budget = part_of_whole_cost(&scene, "launches", 0.55);
    let (outcome, cost) = record(&scene, "launches", &["--budget", &budget]);
    let launches = scene.view("launches");
    let total = assert_lines(&launches, &outcome, 0.12) + truth(&outcome, "other");
    assert!(count(&cost, "skipped_calls") > total / 10.0, "{}", outcome.summary);
    assert_eq!(launches.weight(&[]), total, "{}", outcome.summary);
    assert_eq!(scene.calls().of_kind("captured").map(|call| call.count()).sum::<u64>(), 333);

    assert!(outcome.summary.contains("calls were counted without their stacks"));
    let drawn = scene.run(&["flamegraph", "out.gpuprof", "--view", "launches"]).stderr;
    assert!(drawn.contains("Thinned: "), "{drawn}");
}

#[test]
fn launches_between_windows_are_extrapolated_and_allocations_stay_exact() {
    let scene = need!(scene());
    let budget = part_of_whole_cost(&scene, "flood", 0.12);
    let (outcome, cost) = record(&scene, "flood", &["--budget", &budget]);
    let total = assert_lines(&scene.view("launches"), &outcome, 0.3);
    if scene.run(&["-v", "doctor"]).stderr.contains("attaching uprobes one by one") {
        return skip("windows need Linux 6.6");
    }
    assert!(count(&cost, "unprobed_launches") > total / 4.0, "{}", outcome.summary);
    assert!(outcome.summary.contains("launches were not probed"), "{}", outcome.summary);
    let line = frame_at("flood", "thick.py", "allocates");
    assert_eq!(scene.view("gpu-memory").weight(&[&line]), f64::from(60 << 20));
    assert!(!outcome.summary.contains("[gpu-starved]"), "{}", outcome.summary);

    // It lasts longer than a window and a gap together.
    let (outcome, cost) = record(&scene, "slow_capture", &["--budget", &budget]);
    assert!(count(&cost, "unprobed_launches") > 0.0, "{}", outcome.summary);
    assert_eq!(scene.calls().of_kind("captured").map(|call| call.count()).sum::<u64>(), 333);
}

#[test]
fn a_large_copy_among_thinned_ones_is_never_skipped() {
    share_cpus(Load::Timed);
    let scene = need!(scene());
    let (outcome, cost) = record(&scene, "copies", &["--budget", "0.5%"]);
    let copies = scene.view("copies");
    let line = frame_at("copies", "thick.py", "large");
    let small = truth(&outcome, "often") + truth(&outcome, "seldom");
    assert!(count(&cost, "skipped_calls") > small / 2.0, "{}", outcome.summary);
    assert_eq!(copies.weight(&[&line]), f64::from(10 << 20));
    assert_eq!(copies.weight(&[]), f64::from(10 << 20) + 8.0 * small);
}

#[test]
fn thinned_ioctls_are_counted_exactly() {
    share_cpus(Load::Timed);
    let scene = need!(scene());
    let (outcome, cost) = record(&scene, "ioctls", &[]);
    let ioctls = scene.view("ioctls");
    let total = assert_lines(&ioctls, &outcome, 0.25);
    assert!(count(&cost, "skipped_calls") > total / 2.0, "{}", outcome.summary);
    assert_eq!(ioctls.weight(&[]), total, "{}", outcome.summary);
    assert_eq!(cost["budget_percent"], 3.0);
}

#[test]
fn time_in_skipped_waits_is_still_a_wait_and_a_long_one_there_is_found() {
    let scene = need!(scene());
    let (outcome, cost) = record(&scene, "syncs", &["--budget", "1.5%", "-d", "5s"]);
    assert!(count(&cost, "skipped_calls") > 1000.0, "{}", outcome.summary);
    let wall = scene.view("wall");
    let line = frame_at("syncs", "thick.py", "long");
    let long = wall.weight(&[&line, "[wait] gpu"]);
    assert_near("the long wait", long, 3.0 * SECOND, 0.3 * SECOND);
    let waited = truth(&outcome, "waited");
    assert_near("short waits", wall.weight(&["[wait] gpu"]) - long, waited, 0.25 * waited);
    // Its kernel does end, however short those before it were.
    let said = |words: &str| outcome.summary.contains(words);
    assert!(said("[long-wait]") && !said("Verdict: Hung"), "{}", outcome.summary);
}

#[test]
fn thinned_switches_lose_no_time_and_no_long_sleep() {
    let scene = need!(scene());
    let mut job = scene.start(&Python::system(), &["thick.py", "switches"]);
    let recorder = scene.attach(&job, &["-d", "3.5s"]);
    job.go();
    let summary = recorder.succeed().stderr;
    job.signal(nix::sys::signal::Signal::SIGKILL);
    let outcome = Outcome { job: job.finish(), summary };
    assert!(count(&cost(&scene), "skipped_switches") > 20_000.0, "{}", outcome.summary);

    let wall = scene.view("wall");
    let line = |mark| frame_at("switches", "thick.py", mark);
    assert_near("all its time", wall.weight(&["MainThread"]), 3.5 * SECOND, 0.15 * SECOND);
    let cpu = truth(&outcome, "cpu");
    let napped = truth(&outcome, "napped");
    assert_near("CPU time", scene.view("cpu").weight(&["MainThread"]), cpu, 0.05 * cpu);
    assert_near("naps", wall.weight(&[&line("naps"), "[wait]"]), napped, 0.1 * napped);
    assert_near("the last sleep", wall.weight(&[&line("for good")]), 1.3 * SECOND, 0.2 * SECOND);
    let [often, seldom] = ["often (", "seldom ("].map(|line| wall.weight(&[line, "[wait]"]));
    assert_near("the share of waits", seldom / (often + seldom), 0.25, 0.08);
}

#[test]
fn a_function_that_takes_the_address_of_a_trusted_one_soon_has_its_own_name() {
    share_cpus(Load::Timed);
    let scene = need!(scene());
    let (outcome, _) = record(&scene, "replaced", &["--budget", "off"]);
    let launches = scene.view("launches");
    for name in ["function_0", "function_1", "function_2", "function_3"] {
        assert_near(name, launches.weight(&[name]), truth(&outcome, name), 64.0);
    }
}

#[test]
fn a_budget_that_is_no_share_is_refused() {
    share_cpus(Load::Light);
    let mut scene = Scene::new();
    scene.is_exact = false;
    for budget in ["3", "0%", "101%", "NaN%", "none"] {
        let refusal = scene.run(&["record", "--budget", budget, "--", "true"]);
        assert!(!refusal.status.success() && refusal.stderr.contains("such as 3%, or off"));
    }
}
