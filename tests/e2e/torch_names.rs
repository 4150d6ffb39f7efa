//! Kernels' names after a late attach, and the line of the backward pass, on PyTorch's CUDA build.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use crate::support::*;

const JOB: &str = "pytorch/two_models.py";
const UNNAMED: &str = "(name unknown";

/// Launches by thread, Python stack, grid, block and full name. The driver logs no stack for the
/// backward pass.
type Launches = BTreeMap<[String; 5], u64>;

/// Attaches while the job is inside `backward()`. Returns what the driver logged from then on.
fn attach(scene: &Scene, python: &Python, arguments: &[&str]) -> (Outcome, Truth) {
    let job = scene.start(python, &[&[JOB], arguments].concat());
    let earlier = scene.truth().0.len();
    let recorder = scene.attach(&job, &[]);
    let outcome = Outcome { job: job.succeed(), summary: recorder.succeed().stderr };
    (outcome, Truth(scene.truth().0.split_off(earlier)))
}

fn demangled(symbol: &str) -> String {
    let mut cxxfilt = Command::new("c++filt");
    cxxfilt.args(["--no-verbose", "--no-recurse-limit", symbol]);
    let name = cxxfilt.output().unwrap();
    without_optional_spaces(String::from_utf8_lossy(&name.stdout).trim())
}

fn without_optional_spaces(name: &str) -> String {
    name.replace(" >", ">")
}

/// Those of PyTorch's own kernels. NVIDIA's libraries have no C++ names for theirs.
fn logged(truth: &Truth) -> Launches {
    let mut names = BTreeMap::new();
    let mut launches = Launches::new();
    for entry in truth.of_kind("launch").filter(|entry| entry.get("kernel").starts_with("_Z")) {
        let name = names.entry(entry.get("kernel")).or_insert_with_key(|symbol| demangled(symbol));
        let key = [&entry.tid, &entry.stack, entry.get("grid"), entry.get("block"), name];
        *launches.entry(key.map(String::from)).or_default() += 1;
    }
    launches
}

/// Those that have names.
fn recorded(calls: &Calls) -> Launches {
    let mut launches = Launches::new();
    for call in calls.of_kind("launch").filter(|call| !call.get("kernel").starts_with(UNNAMED)) {
        let is_backward = call.get("stack").contains("[inferred]");
        let frames = call.get("stack").split(';').filter(|frame| !is_backward && !frame.is_empty());
        let stack = as_logged(frames);
        let name = &without_optional_spaces(call.get("kernel_in_full"));
        let key = [call.get("tid"), &stack, call.get("grid"), call.get("block"), name];
        *launches.entry(key.map(String::from)).or_default() += call.count();
    }
    launches
}

fn launches_where(calls: &Calls, wanted: impl Fn(&str, &str, &str) -> bool) -> u64 {
    let launches = calls.of_kind("launch");
    let launches =
        launches.filter(|call| wanted(call.get("tid"), call.get("stack"), call.get("kernel")));
    launches.map(|call| call.count()).sum()
}

#[track_caller]
fn assert_backward_has_its_lines(scene: &Scene, calls: &Calls, truth: &Truth) {
    let without_stack =
        Vec::from_iter(truth.of_kind("launch").filter(|call| call.stack.is_empty()));
    let engine = &without_stack[0].tid;
    let lines = ["transformer", "resnet"].map(|mark| frame_at("step", JOB, mark));
    let lines = lines.map(|line| line.replace("pytorch/", ""));
    let on_line = |line: &str, kernel: &str| {
        launches_where(calls, |tid, stack, name| {
            tid == engine && stack.contains(line) && name.contains(kernel)
        })
    };
    let placed = on_line(&lines[0], "") + on_line(&lines[1], "");
    let all = on_line("", "");
    println!(
        "{placed} of {all} backward launches have their line; {} were made",
        without_stack.len()
    );
    assert!(placed as f64 > 0.99 * all as f64);
    for (line, other, kernel) in [(0, 1, "layer_norm"), (1, 0, "max_pool")] {
        assert!(on_line(&lines[line], kernel) > 0, "{kernel}");
        assert_eq!(on_line(&lines[other], kernel), 0, "{kernel}");
    }
    // The thread also runs a little after a pass has ended.
    for (name, least) in [("copies", 0.99), ("cpu", 0.8)] {
        let view = scene.view(name);
        let share = view.of_thread(engine, "[inferred] backward pass") / view.of_thread(engine, "");
        assert!(share > least, "{share} of the {name} view");
    }
}

/// Thinning leaves the count exact, unless launches were probed only in windows.
#[track_caller]
fn assert_nothing_is_lost(outcome: &Outcome, calls: &Calls, truth: &Truth) {
    let summary = &outcome.summary;
    // A sample can always catch the interpreter between two frames.
    let mut losses = summary.lines().filter_map(|line| line.strip_prefix("Lost: "));
    let loss = losses.find(|loss| *loss != "nothing." && !loss.contains("while changing"));
    assert_eq!(loss, None, "{summary}");
    let made = truth.of_kind("launch").count() as u64;
    let allowed = if summary.contains("launches were not probed") { made / 5 } else { 0 };
    let counted = launches_where(calls, |_, _, _| true);
    assert!(counted.abs_diff(made) <= allowed, "{counted}, not {made}: {summary}");
}

#[test]
fn after_a_late_attach_kernels_have_their_names_and_the_backward_pass_its_line() {
    let (scene, python) = need!(Scene::with_torch());
    let (outcome, truth) = attach(&scene, &python, &["80"]);
    let calls = scene.calls();
    assert_nothing_is_lost(&outcome, &calls, &truth);
    assert_backward_has_its_lines(&scene, &calls, &truth);

    let logged = logged(&truth);
    let recorded = recorded(&calls);
    assert_eq!(recorded.keys().find(|launch| !logged.contains_key(*launch)), None);
    let named: u64 = recorded.values().sum();
    let is_libraries =
        |name: &str| name.contains("from libcublas") || name.contains("from libcudnn");
    let own = launches_where(&calls, |_, _, name| !is_libraries(name));
    println!("{named} of {own} launches of PyTorch's own kernels have their name");
    assert!(named as f64 > 0.99 * own as f64);

    let names = calls.of_kind("launch").map(|call| call.get("kernel"));
    let labels = BTreeSet::from_iter(names.filter(|name| is_libraries(name)));
    assert!(labels.iter().all(|label| label.contains(" for aten::")), "{labels:#?}");
    for (library, operator) in
        [("libcublas", "mm"), ("libcublas", "addmm"), ("libcudnn", "convolution_backward")]
    {
        let end = format!(" for aten::{operator})");
        let is_it = |label: &&str| label.contains(library) && label.ends_with(&end);
        assert!(labels.iter().any(is_it), "{labels:#?}");
    }
}

#[test]
fn with_no_budget_each_launch_has_the_name_that_the_driver_logged() {
    share_cpus(Load::Busy);
    let (mut scene, python) = need!(Scene::with_torch());
    scene.is_exact = true;
    let (_, truth) = attach(&scene, &python, &["3"]);
    let mut missing = logged(&truth);
    for (launch, count) in recorded(&scene.calls()) {
        assert_eq!(missing.remove(&launch), Some(count), "{launch:?}");
    }
    assert_eq!(missing, Launches::new());
}

#[test]
fn a_launched_loop_in_a_thread_keeps_the_line_of_its_backward_pass() {
    let (scene, python) = need!(Scene::with_torch());
    let outcome = scene.launch(&python, &[JOB, "80", "thread"]);
    let calls = scene.calls();
    let truth = scene.truth();
    assert_nothing_is_lost(&outcome, &calls, &truth);
    assert_backward_has_its_lines(&scene, &calls, &truth);
}
