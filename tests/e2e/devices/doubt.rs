//! What NVML leaves open is shown as neither zero nor certain.

use serde_json::json;

use super::*;

#[test]
fn a_load_that_is_not_known_is_not_idleness() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let _job = tenant(&scene, &["1:2000", BUSY_ON_0]);
    scene.set("SIMULATED_NVML_FAILING", "nvmlDeviceGetProcessUtilization");
    // The second is NOT_FOUND, which is also the answer of an idle GPU.
    for (status, note) in [("3", "no utilisation by process"), ("6", "its load to no process")] {
        scene.set("SIMULATED_NVML_ERROR", status);
        let listing = listing(&scene, &[]);
        assert_eq!(column(&listing, 0, "estimated_busy_percent"), json!([null]));
        assert_eq!(column(&listing, 0, "likely_stray"), json!([false]));
        assert_says(&listing["notes"].to_string(), &[note]);
    }
    assert_eq!(column(&listing(&scene, &[]), 1, "estimated_busy_percent"), json!([0]));
}

#[test]
fn the_job_is_not_alone_on_a_gpu_whose_lists_are_incomplete() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[BUSY_ON_0]);
    for list in ["Compute", "MPSCompute"] {
        scene.set(
            "SIMULATED_NVML_FAILING",
            format!("nvmlDeviceGetProcessUtilization nvmlDeviceGet{list}RunningProcesses_v3"),
        );
        let summary = succeed(scene.gpuprof(&[]).args(briefly(job.pid()))).stderr;
        assert_says(&summary, &["this job up to "]);
    }
}

#[test]
fn the_load_of_an_mps_server_of_any_name_may_be_the_jobs() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let server = tenant(&scene, &[]);
    let client = tenant(&scene, &[BUSY_ON_0]);
    scene.set("SIMULATED_NVML_MPS_SERVER", server.pid().to_string());
    let summary = succeed(scene.gpuprof(&[]).args(briefly(client.pid()))).stderr;
    assert_says(&summary, &["this job up to "]);
    assert_lacks(&summary, &["other processes"]);
}

#[test]
fn the_clock_is_not_that_of_a_busy_gpu_if_the_load_is_unknown() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetUtilizationRates");
    let summary = succeed(scene.gpuprof(&[]).args(briefly(job.pid()))).stderr;
    assert_says(&summary, &["At unknown load: clock 210 of 1,980 MHz"]);
    assert_lacks(&summary, &["While busy"]);
}

#[test]
fn the_jobs_peak_is_of_what_its_processes_held_at_one_time() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    // Each ends when its input does.
    let script = r#"hold() { sleep 3 | "$@"; }; hold "$@" & hold "$@"; wait; hold "$@""#;
    let mut command = scene.gpuprof(&["record", "--", "sh", "-c", script, "sh"]);
    command.arg(Python::system().program).args(workload_arguments(&["tenant.py", "0:100"]));
    assert_says(&succeed(&mut command).stderr, &["(this job 800 MiB)"]);
}
