//! What a recording takes from NVML, and what it does when NVML misbehaves.

use std::time::{Duration, Instant};

use serde_json::json;

use super::*;

/// Each metric, the functions behind it from newest to oldest, and what the summary shows of it.
const METRICS: [(&str, &[&str], &str); 14] = [
    ("utilisation", &["nvmlDeviceGetUtilizationRates"], "% busy"),
    ("utilisation by process", &["nvmlDeviceGetProcessUtilization"], ""),
    (
        "list of processes",
        &["nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"],
        "this job 400 MiB",
    ),
    (
        "list of MPS clients",
        &[
            "nvmlDeviceGetMPSComputeRunningProcesses_v3",
            "nvmlDeviceGetMPSComputeRunningProcesses_v2",
        ],
        "",
    ),
    (
        "memory size or memory use",
        &["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetMemoryInfo"],
        "400 MiB of 16.0 GiB",
    ),
    ("power", &["nvmlDeviceGetPowerUsage"], "peak power 300 W"),
    ("power limit", &["nvmlDeviceGetEnforcedPowerLimit"], ""),
    ("clock", &["nvmlDeviceGetClockInfo"], "clock 1,980"),
    ("top clock", &["nvmlDeviceGetMaxClockInfo"], ""),
    (
        "throttle reasons",
        &["nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"],
        "not throttled",
    ),
    ("PCIe traffic", &["nvmlDeviceGetPcieThroughput"], "PCIe up to"),
    ("SM and tensor activity", &["nvmlGpmSampleGet"], "tensor cores 2"),
    ("UUID", &["nvmlDeviceGetUUID"], ""),
    ("driver version", &["nvmlSystemGetDriverVersion"], ""),
];

/// The folder of a copy of the simulated NVML that lacks these functions.
fn nvml_without(scene: &Scene, functions: &[&str]) -> std::path::PathBuf {
    let mut library = fs::read(scene.path("driver/libnvidia-ml.so.1")).unwrap();
    for name in functions.iter().map(|name| format!("\0{name}\0")) {
        let at = library.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
        library[at + 1] = b'_';
    }
    let folder = scene.path(functions[0]);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("libnvidia-ml.so.1"), library).unwrap();
    folder
}

/// Spoils each metric in turn, and checks that it alone is lost, with one note that has `cause`.
fn assert_each_metric_is_lost_alone(cause: &str, spoil: impl Fn(&Scene, &mut Command, &[&str])) {
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    for batch in METRICS.chunks(4) {
        let start = |&(metric, functions, _): &(&'static str, &[&str], &str)| {
            let mut command = scene.gpuprof(&[]);
            command.args(briefly(job.pid())).args(["--no-ebpf", "-r", "5", "-o", metric]);
            spoil(&scene, &mut command, functions);
            (metric, Running::start(&mut command))
        };
        for (lost, recorder) in Vec::from_iter(batch.iter().map(start)) {
            let summary = recorder.succeed().stderr;
            assert_says(&summary, &[&format!("NVML gives no {lost} ({cause})")]);
            assert_eq!(summary.matches("NVML gives no").count(), 1, "{summary}");
            for (metric, _, shown) in METRICS.into_iter().filter(|metric| !metric.2.is_empty()) {
                assert_eq!(summary.contains(shown), metric != lost, "{shown:?} in {summary}");
            }
        }
    }
}

#[test]
fn a_call_that_fails_costs_only_its_metric() {
    share_cpus(Load::Light);
    assert_each_metric_is_lost_alone("error 999", |_, command, functions| {
        command.env("SIMULATED_NVML_FAILING", functions[0]);
    });
}

#[test]
fn a_call_that_is_missing_costs_only_its_metric() {
    share_cpus(Load::Light);
    assert_each_metric_is_lost_alone(
        "not offered by this GPU or driver",
        |scene, command, functions| {
            command.env("LD_LIBRARY_PATH", nvml_without(scene, functions));
        },
    );
}

#[test]
fn a_call_that_hangs_costs_only_its_metric() {
    share_cpus(Load::Light);
    assert_each_metric_is_lost_alone("it does not answer", |_, command, functions| {
        command.env("SIMULATED_NVML_HANGING", functions[0]);
    });
}

#[test]
fn an_older_driver_is_read_through_its_older_functions() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    let newest = METRICS.iter().filter(|metric| metric.1.len() > 1).map(|metric| metric.1[0]);
    let library = nvml_without(&scene, &Vec::from_iter(newest));
    let summary =
        succeed(scene.gpuprof(&[]).args(briefly(job.pid())).env("LD_LIBRARY_PATH", library)).stderr;
    assert_says(&summary, &METRICS.map(|metric| metric.2));
    assert_lacks(&summary, &["NVML gives no"]);
}

#[test]
fn clocks_throttling_activity_and_pcie_are_summarised_and_costly_calls_are_rare() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_THROTTLE", "0x44");
    scene.set("SIMULATED_NVML_LOG", "1");
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_1]);
    let summary = scene.attach(&job, &["-d", "3s"]).succeed().stderr;

    assert_says(
        &summary,
        &[
            "clock 1,410 of 1,980 MHz, throttled by the power cap in 100% and heat in 100% of readings",
        ],
    );
    assert_near("SMs", number_before(&summary, "% active"), 60.0, 4.0);
    assert_near("tensor cores", number_before(&summary, "%; PCIe"), 25.0, 2.0);
    assert_near("PCIe in", number_before(&summary, " MiB/s in"), 200.0, 20.0);
    assert_near("PCIe out", number_before(&summary, " MiB/s out"), 50.0, 5.0);
    assert_lacks(&summary, &["NVML gives no", "GPU 0"]);

    // The job is running, so nothing else has called NVML. There are two GPUs.
    let log = scene.read("nvml.log");
    for (function, most) in
        [("GetComputeRunning", 5), ("MPSComputeRunning", 4), ("ProcessUtil", 9), ("Pcie", 4)]
    {
        assert!((2..=2 * most).contains(&log.matches(function).count()), "{function}: {log}");
    }
}

#[test]
fn on_blackwell_a_process_has_its_load_though_the_older_function_reads_zero() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_QUIRKS", "blackwell");
    let _job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    std::thread::sleep(Duration::from_millis(1500));
    let load = column(&listing(&scene, &[]), 0, "estimated_busy_percent");
    assert!(load[0].as_f64() > Some(50.0), "{load}");
}

#[test]
fn what_a_card_does_not_offer_shares_one_line() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_GPU_MIXED", "1");
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetPowerUsage nvmlDeviceGetPcieThroughput");
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_1]);
    let summary = succeed(scene.gpuprof(&[]).args(briefly(job.pid()))).stderr;
    assert_says(
        &summary,
        &[
            "GPU 0: NVML gives no power, PCIe traffic or SM and tensor activity (not offered by this GPU or driver).\n",
        ],
    );
    assert_eq!(summary.matches("NVML gives no").count(), 1, "{summary}");
}

#[test]
fn a_card_without_tensor_cores_keeps_its_sm_activity() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_QUIRKS", "no-tensor-cores");
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    let summary = succeed(scene.gpuprof(&[]).args(briefly(job.pid()))).stderr;
    assert_says(&summary, &["% active", "NVML gives no tensor activity (not offered"]);
}

#[test]
fn a_gpu_that_hangs_costs_no_other_and_delays_no_command() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_1]);
    let _other = tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_FAULTY_CARD", "0");
    let all_but_access = METRICS
        .iter()
        .map(|metric| metric.1[0])
        .chain(["nvmlDeviceGetName", "nvmlDeviceGetMigMode"]);
    for (hanging, lost) in
        [("all".into(), "access"), (Vec::from_iter(all_but_access).join(" "), "list of processes")]
    {
        scene.set("SIMULATED_NVML_HANGING", hanging);
        let mut recorder = scene.attach(&job, &["-d", "3s"]);
        let started = Instant::now();
        recorder.wait_for_stderr("Wrote ");
        let summary = recorder.succeed().stderr;
        assert!(started.elapsed() < Duration::from_millis(3800), "{:?}", started.elapsed());
        assert_says(&summary, &METRICS.map(|metric| metric.2));
        assert_says(
            &summary,
            &["Note: GPU 0: NVML gives no", &format!("{lost} (it does not answer); try: ")],
        );
        assert!(scene.view("gpu").weight(&["GPU 1", "keep_busy"]) > 1.7 * SECOND);

        let doctor = Running::start(&mut scene.gpuprof(&["doctor"]));
        let started = Instant::now();
        let listing = listing(&scene, &[]);
        // A card that will not open may only be waking.
        let most = Duration::from_secs(if lost == "access" { 15 } else { 7 });
        assert!(started.elapsed() < most, "{:?}", started.elapsed());
        assert_eq!(listing["gpus"][0]["processes"], Value::Null);
        assert_eq!(column(&listing, 1, "pid"), json!([job.pid()]));
        assert_says(&doctor.succeed().stdout, &["(it does not answer)", "Recording will work"]);
    }
}

#[test]
fn with_nvml_absent_broken_or_stuck_the_cpu_profile_is_whole() {
    share_cpus(Load::Light);
    for (variable, value, why) in [
        (
            "LD_LIBRARY_PATH",
            "broken",
            "cannot be loaded: broken/libnvidia-ml.so.1: file too short); try: install",
        ),
        (
            "SIMULATED_NVML_FAILING",
            "nvmlInit_v2",
            "(the library and the kernel module are of different versions); try: reboot",
        ),
        ("SIMULATED_NVML_HANGING", "nvmlInit_v2", "NVML had not finished starting"),
    ] {
        let mut scene = need!(Scene::with_gpu());
        // An empty file stops the loader from going on to a real NVML.
        fs::create_dir(scene.path("broken")).unwrap();
        fs::write(scene.path("broken/libnvidia-ml.so.1"), "").unwrap();
        scene.set("SIMULATED_NVML_ERROR", "18");
        scene.set(variable, value);
        let summary = scene.record(&Python::system(), &["busy.py", "0.5"], &[]).summary;
        assert_says(&summary, &["No GPU data: ", why]);
        assert_near("CPU time", scene.view("cpu").weight(&["burn"]), 0.5 * SECOND, 0.12 * SECOND);
    }
}

#[test]
fn idle_is_no_failure_and_junk_is_dropped() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let idle = tenant(&scene, &["0:0"]);
    let busy = tenant(&scene, &[FULL_LOAD, BUSY_ON_1]);
    let summary = succeed(scene.gpuprof(&[]).args(briefly(idle.pid()))).stderr;
    assert_says(&summary, &["GPU 0: Simulated GPU: 0% busy"]);
    assert_lacks(&summary, &["NVML gives no", "While busy"]);

    for (quirk, notes) in [("bad-times", 0), ("over-100", 2)] {
        scene.set("SIMULATED_NVML_QUIRKS", quirk);
        let summary = succeed(scene.gpuprof(&[]).args(briefly(busy.pid()))).stderr;
        assert_near(quirk, number_before(&summary, "% busy"), 97.0, 3.0);
        assert_lacks(&summary, &["other processes"]);
        assert_eq!(
            summary.matches("at times (impossible values were dropped)").count(),
            notes,
            "{summary}"
        );
        assert!(column(&listing(&scene, &[]), 1, "estimated_busy_percent")[0].as_u64() > Some(0));
    }
}

#[test]
fn process_records_of_each_size_give_the_same_processes() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let jobs = ["0:100", "0:200", "0:300", "1:400"].map(|context| tenant(&scene, &[context]));
    // The second has the driver write all the room that it is told of.
    for quirk in ["", "clears-buffer"] {
        scene.set("SIMULATED_NVML_QUIRKS", quirk);
        for size in ["16", "24", "32"] {
            scene.set("SIMULATED_NVML_RECORD_BYTES", size);
            let listing = listing(&scene, &[]);
            let mut expected = Vec::from_iter(jobs[..3].iter().map(Running::pid).zip([
                400 << 20,
                500 << 20,
                600 << 20,
            ]));
            expected.sort();
            let (pids, sizes): (Vec<u32>, Vec<u64>) = expected.into_iter().unzip();
            assert_eq!(
                (column(&listing, 0, "pid"), column(&listing, 0, "used_bytes")),
                (json!(pids), json!(sizes)),
                "{size}"
            );
            assert_eq!(column(&listing, 1, "pid"), json!([jobs[3].pid()]), "{size}");
        }
    }
    scene.set("SIMULATED_NVML_RECORD_BYTES", "48");
    let text = scene.run(&["ps", "0"]).stdout;
    assert_says(
        &text,
        &["is unknown", "NVML gives no list of processes (impossible values were dropped)"],
    );
}
