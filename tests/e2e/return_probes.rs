//! A trial decides whether returns are probed, and without them nothing is made up.

#![cfg(target_arch = "x86_64")]

use crate::support::*;

const LOSS: &str = "allocations, errors and looked-up kernel names are missing";

#[test]
fn a_kernel_keeps_its_return_probes_whatever_its_number() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.compile("linux_6_12.c", &["-shared", "-fPIC", "-o", "linux_6_12.so"]);
    scene.set("LD_PRELOAD", scene.path("linux_6_12.so"));
    let doctor = scene.run(&["doctor"]).stdout;
    assert!(
        doctor.contains("Linux 6.12.0-") && doctor.contains("calls and returns arrive"),
        "{doctor}"
    );

    let summary = scene.record(&Python::system(), &["load.py", "0", "0.2", "1000"], &[]).summary;
    assert!(!summary.contains(LOSS), "{summary}");
    let line = frame_at("<module>", "load.py", "waits");
    assert!(scene.view("wall").weight(&[&line, "[wait] gpu"]) > 0.0, "{summary}");
}

#[test]
fn where_the_trial_cannot_be_run_returns_are_not_probed_and_nothing_is_made_up() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    scene.compile("no_filters.c", &["-o", "no_filters"]);
    let job = scene.start(&Python::system(), &["copies.py"]);
    let mut command = scene.command(scene.path("no_filters"));
    command.args([GPUPROF, "record", "--budget", "off", "-p", &job.pid().to_string()]);
    let mut recorder = Running::start(&mut command);
    recorder.wait_for_stderr(UNDER_WAY);
    job.succeed();
    let summary = recorder.succeed().stderr;
    assert!(
        summary.contains(LOSS) && summary.contains("no seccomp filter can be set"),
        "{summary}"
    );

    let copies = scene.view("copies");
    let line = |mark| frame_at("<module>", "copies.py", mark);
    assert_eq!(copies.weight(&[&line("uploads"), "[copy] host to device"]), 30_135.0);
    assert_eq!(copies.weight(&[&line("unified"), "[copy] direction unknown"]), 10_000.0 + 5_000.0);
    assert!(
        !copies.to_string().contains("pageable") && !summary.contains(" 0 µs"),
        "{copies}{summary}"
    );
}
