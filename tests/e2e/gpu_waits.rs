//! Is a slow call a wait for the GPU when the GPU held it up, and only then?

use crate::support::*;

const WAIT: &str = "[wait] gpu";
const LAUNCH: &str = "[cuda] cuLaunchKernel";

/// That launches took `seconds`, of which at most this share is shown as a wait.
#[track_caller]
fn assert_launches_did_not_wait(scene: &Scene, seconds: f64, share: f64) {
    assert_eq!(
        scene.truth().of_kind("wait").filter(|wait| wait.name.contains("Launch")).count(),
        0
    );
    let wall = scene.view("wall");
    assert!(wall.weight(&[LAUNCH]) >= 0.95 * seconds * SECOND, "{wall}");
    assert!(wall.weight(&[LAUNCH, WAIT]) <= share * seconds * SECOND, "{wall}");
}

#[test]
fn a_slow_launch_soon_after_a_synchronisation_is_no_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["slow_calls.py", "drained"], &[]);
    assert_launches_did_not_wait(&scene, 0.5, 0.0);
}

#[test]
fn a_slow_launch_to_a_gpu_that_nvml_shows_idle_is_no_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["slow_calls.py", "idle"], &[]);
    assert_launches_did_not_wait(&scene, 0.2, 0.0);
}

#[test]
fn a_slow_launch_to_a_gpu_that_is_only_partly_busy_is_no_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.launch(&Python::system(), &["slow_calls.py", "steady"]);
    // NVML's first reading may come late on a busy machine. Without any it would be 80%.
    assert_launches_did_not_wait(&scene, 1.2, 0.25);
}

#[test]
fn a_slow_launch_is_no_wait_if_the_kernels_before_it_were_measured_to_end() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    let mut command = scene.gpuprof(&["record", "--kernel-times", "--"]);
    command.arg(Python::system().program).args(workload_arguments(&["slow_calls.py", "steady"]));
    Running::start(&mut command).succeed();
    // CUPTI's records may come late on a busy machine. Without them it would be 80%.
    assert_launches_did_not_wait(&scene, 1.2, 0.25);
}

#[test]
fn a_blocking_launch_is_a_wait_though_the_queue_is_empty() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.set("CUDA_LAUNCH_BLOCKING", "1");
    scene.launch(&Python::system(), &["slow_calls.py", "blocking"]);
    let truth = scene.truth().time("wait");
    assert_near("the waits", scene.view("wall").weight(&[LAUNCH, WAIT]), truth, 0.2 * truth);
}

#[test]
fn a_pageable_upload_is_a_wait_only_behind_other_work() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["slow_calls.py", "uploads"], &[]);
    let wall = scene.view("wall");
    let line = |mark| frame_at("uploads", "slow_calls.py", mark);
    assert!(wall.weight(&[&line("staged"), "[cuda] cuMemcpy"]) > 5000.0, "{wall}");
    assert_eq!(wall.weight(&[&line("staged"), WAIT]), 0.0, "{wall}");
    let waited = wall.weight(&[&line("behind a kernel"), WAIT]);
    assert_near("behind a kernel", waited, 0.5 * SECOND, 0.1 * SECOND);
}

#[test]
fn launches_into_a_full_queue_are_waits_also_when_few_of_them_are_probed() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.is_exact = false;
    scene.stop_logging();
    let flags = ["--budget", "0.2%"];
    let outcome = scene.record(&Python::system(), &["slow_calls.py", "full"], &flags);
    assert!(outcome.summary.contains("Thinned: "), "{}", outcome.summary);
    let spun = outcome.job.reports("spun")[0][0].parse::<f64>().unwrap() * SECOND;
    // A wait also holds the launch's own work, and any time in it without a CPU.
    let waited = scene.view("wall").weight(&[LAUNCH, WAIT]);
    assert!(spun > 0.5 * SECOND && waited > 0.75 * spun, "{waited} of {spun}");
}

/// Builds the stand-in for jaxlib under the name of its CUDA plugin, or another.
fn futures(scene: &Scene, name: &str) -> String {
    scene.compile("futures.c", &["-shared", "-fPIC", "-O0", "-o", name]);
    scene.path(name).display().to_string()
}

#[test]
fn jax_asleep_until_a_host_callback_waits_for_the_gpu_and_its_other_sleeps_do_not() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["futures.py", &futures(&scene, "libjax_common.so")], &[]);
    let wall = scene.view("wall");
    let line = |mark| frame_at("<module>", "futures.py", mark);
    let waited = wall.weight(&[&line("on the GPU"), WAIT]);
    assert_near("the waits", waited, scene.truth().time("launch"), 0.1 * SECOND);
    for mark in ["on the CPU backend", "compiles"] {
        assert!(wall.weight(&[&line(mark), "[wait] lock"]) > 0.1 * SECOND, "{mark}: {wall}");
        assert_eq!(wall.weight(&[&line(mark), WAIT]), 0.0, "{mark}");
    }
}

#[test]
fn jax_asleep_since_before_the_attach_waits_for_the_gpu() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let library = futures(&scene, "xla_cuda_plugin.so");
    let job = scene.start(&Python::system(), &["futures.py", &library, "stuck"]);
    scene.attach(&job, &["-d", "0.3s"]).succeed();
    let wall = scene.view("wall");
    let line = frame_at("<module>", "futures.py", "stuck");
    assert_eq!(wall.heaviest(|row| row.has(&line)).leaf(), WAIT);
}
