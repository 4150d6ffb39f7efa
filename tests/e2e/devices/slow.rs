//! An NVML that is healthy but slow, or stalled.

use serde_json::json;

use super::*;

fn slow_down(scene: &mut Scene, functions: &str, milliseconds: u32) {
    scene.set("SIMULATED_NVML_SLOW", functions);
    scene.set("SIMULATED_NVML_DELAY", milliseconds.to_string());
}

#[test]
fn a_cold_card_is_waited_for() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["1:0"]);
    slow_down(&mut scene, "nvmlDeviceGetHandleByIndex_v2", 3000);
    let recorder = Running::start(&mut scene.gpuprof(&["record", "--all-gpu", "-d", "4.5s"]));
    assert_eq!(column(&listing(&scene, &[]), 1, "pid"), json!([job.pid()]));
    let summary = recorder.succeed().stderr;
    assert_says(&summary, &["(this job 300 MiB)"]);
    assert_lacks(&summary, &["does not answer"]);
}

#[test]
fn a_card_is_not_asked_for_processes_until_its_instances_are_known() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_MIG", job.pid().to_string());
    scene.set("SIMULATED_NVML_LOG", "1");
    slow_down(&mut scene, "nvmlDeviceGetMigDeviceHandleByIndex", 80);
    assert_eq!(column(&listing(&scene, &[]), 2, "pid"), json!([job.pid()]));
    // The two instances, and the other card.
    assert_eq!(scene.read("nvml.log").matches("GetComputeRunning").count(), 3);
}

#[test]
fn costly_calls_are_rate_limited_and_the_job_keeps_its_load() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[BUSY_ON_1]);
    scene.set("SIMULATED_NVML_LOG", "1");
    let costly = ["nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetProcessUtilization"];
    slow_down(&mut scene, &costly.join(" "), 40);
    let summary = scene.attach(&job, &["-d", "5s"]).succeed().stderr;
    assert_says(&summary, &["it was asked less often", "(this job 400 MiB)"]);
    assert_lacks(&summary, &["stopped answering", "NVML gives no"]);
    assert!(scene.view("gpu").weight(&["GPU 1", "keep_busy"]) > 3.0 * SECOND);

    // With no rate limit there would be over 30.
    let log = scene.read("nvml.log");
    assert!(log.lines().filter(|call| costly.contains(call)).count() <= 18, "{log}");
}

#[test]
fn calls_do_not_pile_up_on_a_driver_that_has_stalled() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["0:0"]);
    let questions = "nvmlDeviceGetMigMode nvmlSystemGetDriverVersion nvmlDeviceGetName \
        nvmlDeviceGetUUID nvmlDeviceGetPciInfo_v3 nvmlDeviceGetMinorNumber \
        nvmlDeviceGetComputeMode nvmlDeviceGetMemoryInfo_v2 nvmlDeviceGetMaxClockInfo";
    scene.set("SIMULATED_NVML_HANGING", questions);
    scene.set("SIMULATED_NVML_LOG", "1");
    succeed(scene.gpuprof(&[]).args(briefly(job.pid())));
    // At one a turn there would be 20.
    let log = scene.read("nvml.log");
    assert!(log.lines().filter(|call| questions.contains(call)).count() <= 8, "{log}");
}
