//! CUDA calls, waits and GPU time, on the simulated GPU.

use std::{thread::sleep, time::Duration};

use crate::support::*;

const GPU_0: &str = "GPU 0: Simulated GPU (estimated)";
const GPU_1: &str = "GPU 1: Simulated GPU (estimated)";
/// NVML lags by up to two periods of 1/6 s, so that much of a recording's end is never reported.
const NVML_ERROR: f64 = 0.4 * SECOND;

python_matrix!(launches_and_ioctls_equal_the_drivers_log, Load::Busy, sample: ["3.14t"]);

fn launches_and_ioctls_equal_the_drivers_log(python: Python) {
    // The workload's driver bindings need 3.7.
    if python.program.ends_with("python3.6/bin/python3") {
        return;
    }
    for is_attached in [true, false] {
        let scene = need!(Scene::with_gpu());
        let summary = match is_attached {
            true => scene.record(&python, &["counts.py"], &[]).summary,
            false => scene.launch(&python, &["counts.py"]).summary,
        };
        let truth = scene.truth();
        assert_eq!(truth.counts("launch").values().sum::<u64>(), 8016);
        assert_eq!(scene.view("launches").counts(), truth.counts("launch"), "{python:?}");
        assert_eq!(scene.view("ioctls").counts(), truth.counts("ioctl"), "{python:?}");
        assert!(summary.contains("8,016 launches"), "{summary}");

        // The driver times each ioctl from outside the kernel, so it can only find more.
        let took = summary.split_once("ioctls took ").unwrap().1.split_once(".\n").unwrap().0;
        let (amount, unit) = took.split_once(' ').unwrap();
        let took = amount.parse::<f64>().unwrap() * if unit == "ms" { 1000.0 } else { 1.0 };
        assert!(took > 0.0 && took <= truth.time("ioctl") * 1.005 + 1.0, "{summary}");
    }
}

matrix!(
    a_copy_or_a_synchronisation_waits_for_the_gpu,
    Load::Timed,
    sample: [
        ("cuMemcpyDtoH_v2", "spin"),
        ("cuMemcpyDtoHAsync_v2", "sleep"),
        ("cuStreamSynchronize", "spin"),
        ("cuEventSynchronize", "sleep"),
        ("cuMemFree_v2", "spin"),
    ],
    rest: [("cuMemcpyDtoH_v2", "sleep"), ("cuMemcpyDtoHAsync_v2", "spin")],
);

fn a_copy_or_a_synchronisation_waits_for_the_gpu((symbol, manner): (&str, &str)) {
    let scene = need!(Scene::with_gpu());
    let job = scene.start(&Python::system(), &["waits.py", symbol, manner]);
    let recorder = scene.attach(&job, &[]);
    // Until NVML has shown the GPU idle, its time may be that of work from before the attach.
    sleep(Duration::from_millis(200));
    job.succeed();
    let summary = recorder.succeed().stderr;
    let time = scene.folded();
    let waited = scene.truth().time("wait");
    let line = |mark| frame_at("<module>", "waits.py", mark);
    let call = format!("[cuda] {}", symbol.trim_end_matches("_v2"));

    assert_near("the driver's wait", waited, 1.5 * SECOND, 0.1 * SECOND);
    let found = time.weight(&["MainThread", &line("waits"), &call, "[wait] gpu"]);
    assert_near("the wait", found, waited, 0.02 * waited);
    assert_near(
        "all of that line",
        time.weight(&["MainThread", &line("waits")]),
        found,
        0.03 * waited,
    );
    assert!(scene.view("cpu").weight(&[&line("waits")]) < 0.02 * waited);

    let gpu = scene.view("gpu");
    assert_eq!(gpu.weight(&[&line("waits")]), 0.0, "{gpu}");
    assert_near("busy", gpu.weight(&[GPU_0]), 1.5 * SECOND, 0.2 * SECOND);
    // Nothing tells the two launching lines apart.
    assert_eq!(gpu.weight(&["<module> (waits.py)", NOT_TOLD_APART]), gpu.weight(&[]), "{gpu}");

    let idle = time.weight(&[GPU_0, "[idle]", &line("starves")]);
    assert!(idle > 0.6 * time.weight(&[GPU_0, "[idle]"]) && idle > 0.6 * SECOND, "{time}");
    assert_eq!(time.weight(&[GPU_1]), 0.0);
    assert!(
        summary.contains("Peak memory 300 MiB of 16.0 GiB (this job 300 MiB), peak power 300 W")
    );
    let seconds = number_before(&summary, " s of 1 process");
    assert_near("busy share", number_before(&summary, "% busy"), 150.0 / seconds, 8.0);
}

#[test]
fn a_launch_into_a_full_queue_waits_for_the_gpu() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["load.py", "1", "2", "1000"], &[]);
    let time = scene.folded();

    let in_launches = time.weight(&["MainThread", "[cuda] cuLaunchKernel", "[wait] gpu"]);
    assert_near("the wait for room", in_launches, SECOND, 0.25 * SECOND);
    let line = frame_at("<module>", "load.py", "launches");
    assert_near(
        "busy",
        time.weight_where(|row| row.has(GPU_1) && row.has(&line) && !row.has("[idle]")),
        2.0 * SECOND,
        NVML_ERROR,
    );
    assert_eq!(time.weight(&[GPU_0]), 0.0);
}

#[test]
fn a_wait_that_began_before_the_attach_is_a_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["load.py", "0", "30", "1000000"]);
    job.go();
    sleep(Duration::from_millis(300));
    scene.attach(&job, &["-d", "1.5s"]).succeed();

    let time = scene.folded();
    let line = frame_at("<module>", "load.py", "waits");
    assert_near(
        "the wait",
        time.weight(&["MainThread", &line, "[wait] gpu"]),
        1.5 * SECOND,
        0.2 * SECOND,
    );
    assert_near(
        "busy",
        time.weight(&[GPU_0, "python", "[no launch seen]"]),
        1.5 * SECOND,
        NVML_ERROR,
    );
}

/// Starts another process that keeps `device` busy, for longer than any test.
fn neighbour(scene: &Scene, device: &str) -> Running {
    let mut neighbour = scene.start(&Python::system(), &["load.py", device, "60", "1000"]);
    neighbour.go();
    neighbour
}

#[test]
fn a_neighbours_load_is_not_charged_to_a_job_without_cuda() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let _neighbour = neighbour(&scene, "0");
    let summary = scene.record(&Python::system(), &["busy.py", "1.5"], &[]).summary;

    assert_eq!(scene.folded().weight(&["GPU"]), 0.0);
    assert_eq!(scene.view("launches").weight(&[]), 0.0);
    assert!(summary.contains("No GPU data: the job has not loaded libcuda.so"), "{summary}");
}

#[test]
fn a_neighbours_load_stays_apart_on_a_gpu_that_the_job_holds() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let _neighbour = neighbour(&scene, "0");
    let job = scene.start(&Python::system(), &["load.py", "0", "0", "1"]);
    let summary = scene.attach(&job, &["-d", "2s"]).succeed().stderr;

    let gpu = scene.view("gpu");
    assert_near("theirs", gpu.weight(&[GPU_0, "[other processes]"]), 2.0 * SECOND, NVML_ERROR);
    assert_eq!(gpu.0.len(), 1, "{gpu}");
    assert!(summary.contains("this job 0%, other processes"), "{summary}");
    assert!(summary.contains("800 MiB of 16.0 GiB (this job 400 MiB)"), "{summary}");
}

#[test]
fn two_jobs_that_take_turns_each_get_their_own_time() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let mut other = scene.start(&Python::system(), &["load.py", "0", "2", "100000"]);
    let job = scene.start(&Python::system(), &["load.py", "0", "2", "100000"]);
    let recorder = scene.attach(&job, &[]);
    other.go();
    sleep(Duration::from_millis(300));
    job.succeed();
    recorder.succeed();

    let gpu = scene.view("gpu");
    let line = frame_at("<module>", "load.py", "launches");
    assert_near("theirs", gpu.weight(&["[other processes]"]), 2.0 * SECOND, NVML_ERROR);
    assert_near("ours", gpu.weight(&[&line]), 2.0 * SECOND, NVML_ERROR);
}

#[test]
fn drivers_loaded_late_from_odd_places_are_probed_and_the_gap_is_reported() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let library =
        |folder, flags| format!("{}/libcuda.so.1", scene.build_gpu(folder, flags).display());
    let first = library("an odd folder", &[]);
    let second = library("another", &["-DPADDING=48"]);
    let summary =
        scene.record(&Python::system(), &["late_driver.py", &first, &second], &[]).summary;

    assert_eq!(scene.view("launches").weight(&["[cuda] cuLaunchKernel"]), 201.0);
    assert_eq!(scene.view("launches").counts(), scene.truth().counts("launch"));
    for library in [first, second] {
        let note =
            summary.lines().find(|line| line.contains(&format!("loaded {library}"))).unwrap();
        assert!(number_before(note, " ms later") <= 200.0, "{note}");
    }
}

#[test]
fn without_nvml_the_cpu_profile_is_whole_and_one_line_says_why() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlInit_v2");
    let summary =
        scene.record(&Python::system(), &["waits.py", "cuMemcpyDtoH_v2", "spin"], &[]).summary;

    assert_eq!(summary.matches("No GPU data: NVML cannot start").count(), 1, "{summary}");
    assert_near("CPU time", scene.folded().weight(&["burn"]), SECOND, 0.2 * SECOND);
    assert_eq!(scene.view("launches").weight(&[]), 100.0);
    scene.run(&["flamegraph", "out.gpuprof", "--view", "gpu"]).assert_error(&["NVML cannot start"]);
}

#[test]
fn a_metric_that_nvml_lacks_is_named_and_costs_no_other() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_gpu());
    scene.set(
        "SIMULATED_NVML_UNSUPPORTED",
        "nvmlDeviceGetProcessUtilization nvmlDeviceGetPowerUsage",
    );
    let summary = scene.record(&Python::system(), &["load.py", "0", "1.5", "10000"], &[]).summary;

    assert!(summary.contains("GPU 0: NVML gives no utilisation by process"), "{summary}");
    assert!(summary.contains("(this job 400 MiB), peak power unknown"), "{summary}");
    let line = frame_at("<module>", "load.py", "launches");
    assert_near("busy", scene.view("gpu").weight(&[GPU_0, &line]), 1.5 * SECOND, NVML_ERROR);
}

#[test]
fn load_that_nvml_cannot_tie_to_the_job_is_marked_so() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_PID_SHIFT", "5000000");
    scene.record(&Python::system(), &["load.py", "1", "1.5", "10000", "idle-first"], &[]);

    let gpu = scene.view("gpu");
    let line = frame_at("<module>", "load.py", "launches");
    let marked = gpu.weight(&[GPU_1, "[may include other processes]", &line]);
    assert_near("busy", marked, 1.5 * SECOND, NVML_ERROR);
    assert_eq!(marked, gpu.weight(&[]), "{gpu}");
}

#[test]
fn the_simulated_collective_is_busy_while_it_waits_for_a_late_rank() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["collective.py"], &[]);

    let gpu = scene.view("gpu");
    assert_near("the early rank's GPU", gpu.weight(&[GPU_0]), 1.5 * SECOND, NVML_ERROR);
    assert!(gpu.weight(&[GPU_1]) < 0.1 * SECOND, "{gpu}");
}

#[test]
fn idle_time_goes_to_the_thread_that_feeds_the_gpu() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["feeders.py"], &[]);
    let time = scene.folded();
    let line = frame_at("<module>", "feeders.py", "starves");
    assert!(
        time.weight(&[GPU_0, "[idle]", &line]) > 0.85 * time.weight(&[GPU_0, "[idle]"]),
        "{time}"
    );
}

#[test]
fn a_sleep_in_the_driver_that_began_before_the_attach_is_a_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["waits.py", "cuStreamSynchronize", "sleep"]);
    job.go();
    sleep(Duration::from_millis(100));
    scene.attach(&job, &["-d", "0.3s"]).succeed();
    let time = scene.folded();
    let waited =
        time.weight(&["MainThread", &frame_at("<module>", "waits.py", "waits"), "[wait] gpu"]);
    assert!(waited > 0.8 * time.weight(&["MainThread"]), "{time}");
}
