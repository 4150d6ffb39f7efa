//! `gpuprof doctor`.

use super::*;

/// The checks, as `status subject: finding`. Whatever is not fine must come with a fix.
#[track_caller]
fn checks(finished: &Finished) -> String {
    let report = json(finished);
    assert_eq!(report["can_record"], finished.status.success(), "{report:#}");
    let line = |check: &Value| {
        assert_eq!(
            check["status"] == "ok",
            check["fix"].as_str().is_none_or(str::is_empty),
            "{check}"
        );
        let [status, subject, finding] =
            ["status", "subject", "finding"].map(|field| check[field].as_str().unwrap());
        format!("{status} {subject}: {finding}\n")
    };
    report["checks"].as_array().unwrap().iter().map(line).collect()
}

fn examine(scene: &Scene, job: &Running) -> String {
    checks(&scene.run(&["doctor", "--json", "-p", &job.pid().to_string()]))
}

#[test]
fn a_healthy_machine_and_job_pass_on_one_screen() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["CUDA_VISIBLE_DEVICES=1,0", "0:100"]);
    let found = examine(&scene, &job);
    assert_lacks(&found, &["warn ", "fail "]);
    assert_says(
        &found,
        &[
            "ok eBPF: loaded; CPU samples and context switches arrive",
            "ok uprobes: attached; calls and returns arrive",
            "ok driver: 575.57.08",
            "ok GPU 1: Simulated GPU, 16.0 GiB, default compute mode, 0% busy, 1 process\n",
            "ok its Python: CPython 3.",
            &format!("ok its libcuda: {}", scene.path("driver/libcuda.so.1").display()),
            "ok its contexts: GPU 1 (400 MiB)\n",
            "ok its numbering: cuda:0 is GPU 1, cuda:1 is GPU 0 (CUDA_VISIBLE_DEVICES=1,0)",
        ],
    );

    let log = scene.read("truth.log");
    let text = succeed(&mut scene.gpuprof(&["doctor", "-p", &job.pid().to_string()])).stdout;
    assert!(text.lines().count() < 24 && text.ends_with("Recording will work.\n"), "{text}");
    assert_eq!(scene.read("truth.log"), log, "CUDA was called");
}

#[test]
fn what_keeps_ebpf_from_working_fails_with_its_fix() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["0:0"]);
    let unprivileged = as_nobody(&scene, &["doctor", "--json", "-p", &job.pid().to_string()]);
    assert_says(
        &checks(&unprivileged),
        &["fail rights: uid 65534", "fail eBPF: ", "fail pid ", "ok GPU 0", "ok its contexts"],
    );
    assert_says(&unprivileged.stdout, &[&format!("sudo {}", scene.path("gpuprof").display())]);

    let mut confined = scene.command("setpriv");
    let confined = Running::start(confined.args([
        "--bounding-set=-bpf,-perfmon,-sys_admin",
        GPUPROF,
        "doctor",
    ]))
    .finish();
    assert_says(
        &confined.stdout,
        &["FAIL  rights", "root lacks CAP_BPF, CAP_PERFMON", "--privileged", "cannot work"],
    );

    let mut without_btf = scene.after_mounts("mount -t tmpfs none /sys/kernel/btf", GPUPROF);
    let without_btf = Running::start(without_btf.args(["doctor", "--json"])).finish();
    assert_says(&checks(&without_btf), &["ok rights", "fail BTF: ", "fail eBPF: "]);

    let gone = scene.run(&["doctor", "--json", "-p", "4194304"]);
    assert_says(&checks(&gone), &["fail pid 4194304: there is no such process"]);
    for finished in [unprivileged, confined, without_btf, gone] {
        assert_eq!(finished.status.code(), Some(1));
    }
}

#[test]
fn each_reason_for_missing_gpu_data_is_a_warning() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let shell = Running::start(
        scene.command("sh").args(["-c", "read line"]).env("CUDA_VISIBLE_DEVICES", ""),
    );
    assert_says(
        &examine(&scene, &shell),
        &[
            "warn its Python",
            "warn its libcuda",
            "warn its contexts: NVML shows it on no GPU",
            "warn its numbering: it sees no GPU",
        ],
    );

    let mut launcher = scene.command("sh");
    launcher
        .args(["-c", "\"$@\"; true", "sh"])
        .arg(Python::system().program)
        .args(workload_arguments(&["tenant.py", "0:0"]));
    let mut launcher = Running::start(&mut launcher);
    launcher.wait_for_stdout("ready");
    assert_says(
        &examine(&scene, &launcher),
        &["ok its contexts: none, but its descendants have some"],
    );

    for (variable, value, finding) in [
        ("SIMULATED_GPU_MIXED", "1", "warn its numbering: unknown: the cards differ"),
        (
            "SIMULATED_GPU_COMPUTE_MODE",
            "3",
            "warn GPU 0: Simulated Display GPU, 2.0 GiB, exclusive process",
        ),
        ("SIMULATED_GPU_COMPUTE_MODE", "2", "warn GPU 1: Simulated GPU, 16.0 GiB, prohibited"),
        (
            "SIMULATED_NVML_FAILING",
            "nvmlDeviceGetPowerUsage",
            "warn metrics: GPU 0, 1: NVML gives no power (error 999)",
        ),
        (
            "SIMULATED_GPU_DIR",
            "/no/such/folder",
            "warn NVML: no GPU load or memory: NVML cannot start (NVIDIA's kernel module",
        ),
    ] {
        scene.set(variable, value);
        let found = examine(&scene, &launcher);
        assert_says(&found, &[finding]);
        assert_lacks(&found, &["fail "]);
    }
}

#[test]
fn nothing_is_concluded_beyond_what_was_found() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let mistyped = scene.run(&["doctor", "-p", "4194304"]).stdout;
    assert!(mistyped.ends_with("but not of that process.\n"), "{mistyped}");

    let display = tenant(&scene, &[]);
    scene.set("SIMULATED_NVML_DISPLAY_SERVER", display.pid().to_string());
    scene.set("SIMULATED_GPU_COMPUTE_MODE", "3");
    scene.set("SIMULATED_NVML_FAULTY_CARD", "1");
    scene.set("SIMULATED_NVML_ERROR", "15");
    scene.set(
        "SIMULATED_NVML_FAILING",
        "nvmlDeviceGetName nvmlDeviceGetMPSComputeRunningProcesses_v3",
    );
    assert_says(
        &examine(&scene, &display),
        &["ok GPU 0: ", "warn GPU 1: unnamed", "warn its contexts: unknown"],
    );
    assert_eq!(listing(&scene, &["1"])["gpus"][0]["name"], Value::Null);
}
