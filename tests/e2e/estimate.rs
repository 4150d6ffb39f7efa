//! Without measured kernels, GPU time goes only as deep as its evidence.

use crate::support::*;

/// A recording of one of `estimated.py`'s loops, with default flags.
struct Estimate {
    scene: Scene,
    gpu: Folded,
}

impl Estimate {
    #[track_caller]
    fn of(step: &str) -> Option<Self> {
        let mut scene = Scene::with_gpu()?;
        scene.is_exact = false;
        scene.set("SIMULATED_GPU_OVERLAP", "1");
        scene.record(&Python::system(), &["estimated.py", step], &[]);
        let gpu = scene.view("gpu");
        let placement = Placement::of(&gpu, &scene.truth());
        assert!(placement.wrong < 0.05, "{step}: {placement}\n{gpu}");
        Some(Self { scene, gpu })
    }

    fn share(&self, frames: &[&str]) -> f64 {
        self.gpu.weight(frames) / self.gpu.weight(&[])
    }

    /// The share that stays on a function of the workload, and on none of its lines.
    fn share_on(&self, function: &str) -> f64 {
        self.share(&[&format!("{function} (estimated.py)"), NOT_TOLD_APART])
    }

    /// Asserts that a function has at least this part of its true share.
    #[track_caller]
    fn assert_finds(&self, function: &str, part: f64) {
        let truth = true_share(&self.scene.truth(), function);
        let found = self.share(&[&format!("{function} (")]);
        assert!(found > part * truth, "{function} has {found}, not {truth}:\n{}", self.gpu);
    }
}

fn true_share(truth: &Truth, function: &str) -> f64 {
    let times = truth.busy_times();
    let inside = times.iter().filter(|(stack, _)| stack.contains(&format!(";{function}:")));
    inside.map(|(_, time)| time).sum::<f64>() / times.values().sum::<f64>()
}

#[test]
fn lines_that_nothing_tells_apart_leave_their_time_on_their_function() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("mixed"));
    assert_eq!(estimate.share_on("mixed"), 1.0, "{}", estimate.gpu);

    let report = report(&estimate.scene, &["out.gpuprof"]);
    let lines = report["lines"].as_array().unwrap().iter();
    let with_time = Vec::from_iter(lines.filter(|line| line["gpu_seconds"].as_f64() > Some(0.0)));
    let [only] = with_time[..] else { panic!("{with_time:?}") };
    assert!(only["function"] == "mixed" && only["line"].is_null(), "{only}");
    let text = estimate.scene.run(&["report", "out.gpuprof"]).stdout;
    let row = text.lines().find(|line| line.contains("mixed (estimated.py)"));
    assert!(row.is_some_and(|row| row.contains('~')), "{text}");
}

#[test]
fn a_launch_that_thinning_seldom_sees_still_counts() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("rare"));
    let summary = estimate.scene.run(&["report", "out.gpuprof"]).stdout;
    assert!(summary.contains("Thinned: "), "{summary}");
    assert!(estimate.share_on("rare") > 0.95, "{}", estimate.gpu);
}

#[test]
fn waits_tell_phases_apart_in_a_loop_far_shorter_than_a_reading() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("short_phases"));
    estimate.assert_finds("heavy", 0.7);
    estimate.assert_finds("light", 0.5);
}

#[test]
fn a_wait_that_follows_several_lines_in_turn_is_not_given_to_one() {
    share_cpus(Load::Timed);
    for step in ["one_wait_for_all", "occasional_wait"] {
        let estimate = need!(Estimate::of(step));
        assert_eq!(estimate.share(&[&format!("{step} (")]), 1.0, "{}", estimate.gpu);
    }
}

#[test]
fn a_short_phase_leaves_the_rest_to_the_long_one() {
    share_cpus(Load::Timed);
    need!(Estimate::of("no_long_wait")).assert_finds("paced", 0.5);
}

#[test]
fn readings_tell_long_phases_apart_with_no_wait() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("long_phases"));
    for half in ["first half", "second half"] {
        let line = frame_at("long_phases", "estimated.py", half);
        assert!(estimate.share(&[&line]) > 0.2, "{}", estimate.gpu);
    }
}

#[test]
fn a_wait_for_a_stream_or_an_event_says_nothing_of_other_work() {
    share_cpus(Load::Timed);
    for step in ["other_stream", "early_event"] {
        let estimate = need!(Estimate::of(step));
        assert!(estimate.share_on(step) > 0.95, "{}", estimate.gpu);
    }
}

#[test]
fn the_time_of_several_threads_stays_on_their_process() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("other_thread"));
    let is_on_process = |row: &Row| row.frames.len() == 3 && row.leaf() == NOT_TOLD_APART;
    let gpu = &estimate.gpu;
    assert!(gpu.weight_where(is_on_process) > 0.95 * gpu.weight(&[]), "{gpu}");
    let report = report(&estimate.scene, &["out.gpuprof"]);
    let lines = report["lines"].as_array().unwrap().iter();
    let row = lines.max_by_key(|line| (line["gpu_seconds"].as_f64().unwrap() * SECOND) as u64);
    assert_eq!(row.unwrap()["label"], NOT_TOLD_APART);
}

#[test]
fn a_copy_counts_only_if_its_size_lets_it_take_long() {
    share_cpus(Load::Timed);
    assert!(need!(Estimate::of("large_copy")).share_on("large_copy") > 0.95);
    assert_eq!(need!(Estimate::of("small_copy")).share(&["heavy (", "launch ("]), 1.0);
}

#[test]
fn work_from_before_the_attach_is_not_put_on_later_launches() {
    share_cpus(Load::Timed);
    let estimate = need!(Estimate::of("backlog"));
    assert!(estimate.gpu.weight(&[]) > SECOND, "{}", estimate.gpu);
    assert_eq!(estimate.share(&["backlog ("]), 0.0, "{}", estimate.gpu);
}

#[test]
fn pytorchs_phases_get_what_was_waited_for_and_their_lines_nothing() {
    share_cpus(Load::Timed);
    let (scene, python) = need!(Scene::with_torch());
    let job = scene.start(&python, &["pytorch/estimated.py"]);
    scene.attach(&job, &["-d", "4s"]).succeed();
    job.succeed();

    let gpu = scene.view("gpu");
    let share = |frame: &str| gpu.weight(&[frame]) / gpu.weight(&[]);
    // The log has no stack for the backward pass, which is the training's.
    let evaluation = true_share(&scene.truth(), "evaluate");
    for (function, truth) in [("evaluate", evaluation), ("train", 1.0 - evaluation)] {
        let found = share(&format!("{function} (estimated.py)"));
        assert!(found > 0.4 * truth && found < truth + 0.05, "{function} has {truth}:\n{gpu}");
        assert!(share(&format!("{function} (estimated.py:")) < 0.05, "{gpu}");
    }
    assert!(share("<module> (") > 0.9, "{gpu}");
}
