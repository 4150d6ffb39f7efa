//! The check for real hardware, run on the simulated GPU with stand-ins for PyTorch and nvidia-smi.

use std::{
    env, fs,
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::Command,
};

use serde_json::Value;

use crate::support::*;

struct Table {
    status: Option<i32>,
    text: String,
    results: Value,
}

impl Table {
    fn of(scene: &Scene, check: &mut Command) -> Self {
        let finished = Running::start(check).finish();
        assert!(scene.path("results/results.json").exists(), "{}", finished.stderr);
        let results = serde_json::from_str(&scene.read("results/results.json")).unwrap();
        Self { status: finished.status.code(), text: scene.read("results/results.txt"), results }
    }

    /// The `group: check` of each row with this status.
    fn rows(&self, status: &str) -> Vec<String> {
        let rows = self.results["rows"].as_array().unwrap().iter();
        rows.filter(|row| row["status"] == status).map(name).collect()
    }

    #[track_caller]
    fn assert_row(&self, wanted: &str, status: &str, words: &str) {
        let row = self.results["rows"].as_array().unwrap().iter().find(|row| name(row) == wanted);
        let is_right = row.is_some_and(|row| {
            row["status"] == status && row["detail"].as_str().unwrap().contains(words)
        });
        assert!(is_right, "no {status} of {wanted:?} with {words:?} in:\n{}", self.text);
    }
}

fn name(row: &Value) -> String {
    format!("{}: {}", row["group"].as_str().unwrap(), row["check"].as_str().unwrap())
}

/// With the check and gpuprof copied into it, as on a machine that has no checkout.
fn scene() -> Option<Scene> {
    let mut scene = Scene::as_root()?;
    let driver = scene.build_gpu("driver", &[]);
    scene.build_cupti();
    let mut copy = scene.command("cp");
    Running::start(copy.arg("-RL").arg(source("tests/gpu_check")).arg("check")).succeed();
    fs::copy(GPUPROF, scene.path("check/gpuprof")).unwrap();

    let stand_ins = scene.path("check/stand_ins");
    // The distribution's Python, which any user may run.
    scene.set("PATH", format!("{}:/usr/bin:/bin", stand_ins.display()));
    scene.set("PYTHONPATH", stand_ins);
    scene.set("LD_LIBRARY_PATH", env::join_paths([driver.join("cupti"), driver]).unwrap());
    scene.set("SIMULATED_GPU_DIR", scene.path(""));
    scene.set("OUT", "results");
    Some(scene)
}

fn check(scene: &Scene, arguments: &[&str]) -> Command {
    let mut command = scene.command(scene.path("check/run"));
    command.args(arguments);
    command
}

fn unzip(scene: &Scene, archive: &str) {
    let arguments = ["-m", "zipfile", "--extract", &format!("results/{archive}"), "."];
    Running::start(scene.command("python3").args(arguments)).succeed();
}

#[test]
fn every_row_passes_and_the_findings_are_the_simulations_ways() {
    let scene = need!(scene());
    let table = Table::of(&scene, &mut check(&scene, &[]));
    let others = [table.rows("fail"), table.rows("skipped")].concat();
    assert!(table.status == Some(0) && others.is_empty(), "{others:?}:\n{}", table.text);

    for job in ["eager", "compiled", "graph", "thread"] {
        for row in ["launches: uprobes, CUPTI", "kernel names", "kernel times", "kernels by line"] {
            table.assert_row(&format!("{job}: {row}"), "pass", "");
        }
        table.assert_row(&format!("{job}: launches past the probes"), "finding", "none");
    }
    table.assert_row("graph: launches: uprobes, profiler", "pass", "40 against 40 graph launches");
    table.assert_row("memory: growth, traced to its line", "pass", "1024 MiB against");
    table.assert_row("late: own profiler: the note", "pass", "another profiler");
    for (row, words) in [
        ("spin: ioctls of cuMemHostAlloc", "1 x NV_ESC_RM_ALLOC_MEMORY pinned pages (0x71)"),
        ("driver: cuGetProcAddress", "all are exported"),
        ("driver: exports that call exports", "cuLaunchCooperativeKernel calls cuLaunchKernel ("),
        ("driver: launch queue", "when 1000 are queued"),
        ("driver: NVML's sample periods", "ProcessUtilization 167 ms"),
        ("late: launches with no name", "x (name unknown, from "),
        ("slowdown: CUPTI alone", "x a training step"),
    ] {
        table.assert_row(row, "finding", words);
    }

    unzip(&scene, "recordings.zip");
    let kernels = scene.run(&["export", "eager-times.gpuprof", "--view", "kernels"]).stdout;
    assert!(kernels.contains("[kernel] sm90_xmma_gemm_f32f32"), "{kernels}");
}

#[test]
fn hidden_launches_other_times_and_a_crash_fail_their_rows_and_the_rest_run() {
    let mut scene = need!(scene());
    scene.set("STAND_IN_FAULTS", "private slow crash");
    let table = Table::of(&scene, &mut check(&scene, &["--only", "eager", "graph", "thread"]));
    assert_eq!(table.status, Some(1), "{}", table.text);

    table.assert_row("eager: launches: uprobes, profiler", "fail", "760 against 920");
    table.assert_row("eager: launches: uprobes, CUPTI", "fail", "160 of 920 kernels have no");
    table.assert_row("eager: launches past the probes", "finding", "160 x sm90_xmma_gemm_f32f32");
    table.assert_row("eager: kernel times", "fail", "0.67x");
    table.assert_row("eager: GPU tower", "fail", "");
    table.assert_row("eager: kernel names", "pass", "920 against 920");
    table.assert_row("graph: kernel names", "fail", "RuntimeError: the capture was told to fail");
    assert!(table.rows("pass").iter().all(|row| !row.starts_with("graph")), "{}", table.text);
    table.assert_row("thread: kernels by line", "pass", "add_in_worker 500 against 500");

    unzip(&scene, "logs.zip");
    assert!(scene.read("graph-profiler.stderr").contains("Traceback"));
}

#[test]
fn the_deadline_ends_a_job_that_hangs_and_fails_what_is_left() {
    let mut scene = need!(scene());
    scene.set("STAND_IN_FAULTS", "hang");
    let table = Table::of(&scene, &mut check(&scene, &["--only", "compiled", "--deadline", "2"]));
    assert_eq!(table.status, Some(1), "{}", table.text);
    table.assert_row("compiled: torch.profiler", "fail", "was stopped, as the deadline");
    table.assert_row("compiled: kernel times", "fail", "was not started, as the deadline");
    assert_eq!(table.results["steps"][1]["status"], -libc::SIGKILL, "{}", table.results);
}

#[test]
fn an_ordinary_user_gets_kernel_times_and_skips_what_needs_ebpf() {
    let scene = need!(scene());
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    let mut command = check(&scene, &["--only", "host", "eager", "memory", "late", "slowdown"]);
    let table = Table::of(&scene, command.uid(NOBODY).gid(NOBODY));
    assert_eq!(table.status, Some(0), "{}", table.text);

    for row in [
        "host: eBPF",
        "eager: launches: uprobes, profiler",
        "eager: launches: uprobes, CUPTI",
        "eager: launches past the probes",
        "memory: growth, traced to its line",
        "late: launches",
    ] {
        table.assert_row(row, "skipped", "eBPF needs root");
    }
    for row in ["eager: kernel times", "memory: total", "memory: ps", "late: Python stacks"] {
        table.assert_row(row, "pass", "");
    }
    table.assert_row("memory: ps, whole GPUs", "pass", "");
    table.assert_row("slowdown: record --kernel-times", "finding", "with no eBPF");
}

#[test]
fn nvidias_driver_is_never_started_with_no_device() {
    // There is nothing to refuse on a machine that has one.
    if ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists()) {
        return;
    }
    let mut scene = Scene::new();
    let driver = "int creat(const char *, int);
                  const char maker[] = \"NVIDIA Corporation\";
                  int cuInit(int flags) { return creat(STARTED, 0644); }";
    fs::write(scene.path("driver.c"), driver).unwrap();
    let mut build = scene.command("cc");
    build.arg(format!("-DSTARTED={:?}", scene.path("started")));
    Running::start(build.args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"])).succeed();
    scene.set("LD_LIBRARY_PATH", scene.path(""));

    let mut whole = scene.command(source("tests/gpu_check/run"));
    whole.args(["--gpuprof", GPUPROF, "--out", "results", "--only", "spin"]);
    let mut one_job = scene.command("python3");
    one_job.arg(source("tests/gpu_check/jobs/spin.py"));
    for command in [&mut whole, &mut one_job] {
        Running::start(command).finish().assert_error(&["no NVIDIA GPU", "libcuda.so.1 would try"]);
    }
    assert!(!scene.path("started").exists() && !scene.path("results").exists());
}

#[test]
fn the_jobs_run_on_real_pytorch() {
    let (scene, python) = (Scene::new(), need!(tool("pytorch/bin/python3")));
    let mut command = scene.command(python);
    let finished = Running::start(command.arg(source("tests/gpu_check/on_cpu.py"))).succeed();
    let jobs = finished.reports("ran");
    assert_eq!(jobs.len(), 8, "{}", finished.stdout);
    let graph = jobs.iter().find(|job| job[0] == "graph").unwrap();
    assert!(graph.contains(&"phase backward_pass") && graph.contains(&"phase replay_graph"));
}
