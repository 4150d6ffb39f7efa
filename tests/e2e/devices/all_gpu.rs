//! `record --all-gpu`.

use std::{thread::sleep, time::Duration};

use nix::sys::signal::Signal;

use super::*;

#[test]
fn every_process_on_a_gpu_is_recorded_also_one_that_comes_later() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let first = tenant(&scene, &[BUSY_ON_0]);
    let idle = tenant(&scene, &["1:0"]);
    let bystander = tenant(&scene, &[]);
    scene.set("SIMULATED_NVML_DISPLAY_SERVER", bystander.pid().to_string());
    let mut recorder = Running::start(&mut scene.gpuprof(&["record", "--all-gpu"]));
    recorder.wait_for_stderr(UNDER_WAY);
    let late = tenant(&scene, &[BUSY_ON_1]);
    sleep(Duration::from_secs(3));
    recorder.signal(Signal::SIGINT);
    let summary = recorder.succeed().stderr;
    let is_late = format!("pid {}: found on a GPU after the start", late.pid());
    assert_says(&summary, &["Attached to 2 processes", "s of 3 processes", &is_late]);
    assert_lacks(&summary, &["may miss processes", "too briefly"]);

    let weight = |view, job: &Running| {
        scene.view(view).weight_where(|row| row.id("pid") == Some(&job.pid().to_string()))
    };
    assert!(weight("launches", &first) > 100.0 && weight("launches", &late) > 30.0);
    assert!(weight("wall", &idle) > 3.0 * SECOND && weight("gpu", &late) > 0.5 * SECOND);
    assert_eq!(weight("wall", &bystander), 0.0);
}

#[test]
fn a_list_that_fails_is_named_whether_or_not_the_others_have_processes() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_FAULTY_CARD", "1");
    for (function, list) in [
        ("nvmlDeviceGetComputeRunningProcesses_v3", "list of processes"),
        ("nvmlDeviceGetMPSComputeRunningProcesses_v3", "list of MPS clients"),
        ("nvmlDeviceGetMigMode", "MIG instances"),
    ] {
        scene.set("SIMULATED_NVML_FAILING", function);
        scene.run(&["dump", "--all-gpu"]).assert_error(&[list]);
        let job = tenant(&scene, &["0:0"]);
        let note = format!("--all-gpu may miss processes on GPU 1: NVML gives no {list}");
        assert_says(&scene.run(&["dump", "--all-gpu", "--json"]).stdout, &[&note]);
        let summary = scene.run(&["record", "--all-gpu", "-d", "0.5"]).stderr;
        assert_eq!(summary.matches(&note).count(), 1, "{summary}");
        job.succeed();
    }
}

#[test]
fn a_process_that_used_a_gpu_and_was_on_no_list_is_named() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let _first = tenant(&scene, &["0:0"]);
    let brief = tenant(&scene, &[BUSY_ON_1]);
    // As if each listing fell outside its life.
    scene.set("SIMULATED_NVML_OUTSIDER", brief.pid().to_string());
    let mut recorder = Running::start(&mut scene.gpuprof(&["record", "--all-gpu"]));
    recorder.wait_for_stderr(UNDER_WAY);
    sleep(Duration::from_millis(1500));
    let note = format!("pid {}: seen on a GPU, but too briefly", brief.pid());
    brief.succeed();
    recorder.signal(Signal::SIGINT);
    assert_says(&recorder.succeed().stderr, &[&note, "lasts under a second may go unseen"]);
}

#[test]
fn it_is_refused_when_there_is_nothing_to_record_or_no_way_to_know() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.run(&["record", "--all-gpu"]).assert_error(&["NVML lists no process"]);
    let _job = tenant(&scene, &["0:0"]);
    as_nobody(&scene, &["record", "--no-sudo", "--all-gpu"])
        .assert_error(&["permission denied", "sudo"]);
    scene.set("SIMULATED_NVML_FAILING", "nvmlDeviceGetComputeRunningProcesses_v3");
    scene
        .run(&["record", "--all-gpu"])
        .assert_error(&["NVML gives no list of processes (error 999)"]);
    scene.set("SIMULATED_GPU_DIR", "/no/such/folder");
    scene.run(&["record", "--all-gpu"]).assert_error(&["NVML cannot start", "-p"]);
    assert!(!scene.path("out.gpuprof").exists());
}
