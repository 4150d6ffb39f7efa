//! The check for real hardware, run with PyTorch on the simulated GPU and a stand-in nvidia-smi.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::*;

struct Table {
    status: Option<i32>,
    text: String,
    results: Value,
}

impl Table {
    fn starts_of_pytorch(&self) -> usize {
        let steps = self.results["steps"].as_array().unwrap().iter();
        steps.filter(|step| step["command"].to_string().contains("jobs/pytorch.py")).count()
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

/// A copy of the check with gpuprof beside it, as on a machine that has no checkout.
struct Check {
    scene: Scene,
    python: Python,
}

impl Check {
    fn new() -> Option<Self> {
        let (mut scene, python) = Scene::with_torch()?;
        scene.stop_logging();
        let mut copy = scene.command("cp");
        Running::start(copy.arg("-RL").arg(source("tests/gpu_check")).arg("check")).succeed();
        scene.copy_program(GPUPROF, "check/gpuprof");
        scene.set("PATH", format!("{}:/usr/bin:/bin", scene.path("check/stand_ins").display()));
        scene.set("OUT", "results");
        Some(Self { scene, python })
    }

    /// Makes a workload do `statement` as it is set up.
    fn spoil(&self, script: &str, workload: &str, statement: &str) {
        let path = format!("check/jobs/{script}.py");
        let heading = format!("def {workload}() -> Run:\n");
        let text = self.scene.read(&path);
        assert!(text.contains(&heading), "{path} has no {workload}");
        let spoilt = text.replace(&heading, &format!("{heading}    {statement}\n"));
        fs::write(self.scene.path(&path), spoilt).unwrap();
    }

    fn run(&self, command_line: &str) -> Table {
        let words = Vec::from_iter(command_line.split_whitespace());
        let mut command = self.scene.command("env");
        let finished =
            Running::start(command.args(words).arg("--python").arg(&self.python.program)).finish();
        assert!(self.scene.path("results/results.json").exists(), "{}", finished.stderr);
        Table {
            status: finished.status.code(),
            text: self.scene.read("results/results.txt"),
            results: serde_json::from_str(&self.scene.read("results/results.json")).unwrap(),
        }
    }

    fn unzip(&self, archive: &str) {
        let arguments = ["-m", "zipfile", "--extract", &format!("results/{archive}"), "."];
        Running::start(self.scene.command("python3").args(arguments)).succeed();
    }
}

/// Checks a run of every group, or of all but `compiled`.
fn assert_sound(check: &Check, table: &Table, workloads: &[&str]) {
    let failed = table.rows("fail");
    assert!(failed.is_empty(), "{failed:?}:\n{}", table.text);
    assert_eq!(table.starts_of_pytorch(), 5, "{}", table.results);

    for workload in workloads {
        for row in ["launches: uprobes, CUPTI", "launch names", "kernel times", "kernels by line"] {
            table.assert_row(&format!("{workload}: {row}"), "pass", "");
        }
        table.assert_row(&format!("{workload}: launches past the probes"), "finding", "none");
    }
    for (row, words) in [
        ("spin: NVML's estimate by line", "is misplaced"),
        ("graph: launches: uprobes, profiler", "40 against 40 graph launches"),
        ("memory: growth, traced to its line", "1024 MiB against"),
        ("late: launch names", "of PyTorch's own"),
        ("late: operators", "aten::"),
        ("matmul: waits for the GPU", "by the job's clock"),
        ("pageable: attached: idle GPU", "in uploads"),
        ("feeding: a copy for each replay", "no repeated-copy"),
        ("feeding: a copy for each kernel", "a repeated-copy"),
        ("out-of-memory: verdict", "out-of-memory: "),
        ("hand-over: its kernels", ""),
        ("hand-over: its times", ""),
        ("hand-over: the note", "another profiler"),
    ] {
        table.assert_row(row, "pass", words);
    }
    for (row, words) in [
        ("spin: ioctls of cuMemHostAlloc", "1 x NV_ESC_RM_ALLOC_MEMORY pinned pages (0x71)"),
        ("driver: cuGetProcAddress", "all are exported"),
        ("driver: exports that call exports", "cuLaunchCooperativeKernel calls cuLaunchKernel ("),
        ("driver: launch queue", "when 1000 are queued"),
        ("driver: NVML's sample periods", "ProcessUtilization 167 ms"),
        ("late: launches with no name", "libcublas"),
        ("slowdown: CUPTI alone", "x a training step"),
    ] {
        table.assert_row(row, "finding", words);
    }
    table.assert_row("jax: waits for the GPU", "skipped", "jax is not installed");
    table.assert_row("cupy: kernel times", "skipped", "cupy is not installed");

    check.unzip("recordings.zip");
    let kernels = check.scene.run(&["export", "measured.gpuprof", "--view", "kernels"]).stdout;
    assert!(kernels.contains("[kernel] sm90_xmma_gemm"), "{kernels}");
}

#[test]
fn the_rows_pass_in_five_starts_of_pytorch() {
    share_cpus(Load::Timed);
    let check = need!(Check::new());
    let table = check.run("check/run");
    assert_sound(&check, &table, &["eager", "graph", "thread"]);
    table.assert_row("compiled: kernel times", "skipped", "triton is not installed");
}

#[test]
#[ignore = "long"]
fn each_row_passes_with_triton_too_and_fails_if_gpuprof_errs() {
    let mut check = need!(Check::new());
    need!(check.scene.add_triton());
    let sound = check.run("check/run");
    assert_sound(&check, &sound, &["eager", "graph", "thread", "compiled"]);

    let erring = check.run("check/run --gpuprof check/stand_ins/erring-gpuprof");
    // These read none of gpuprof's answers.
    let unmoved = ["driver: missing injection library", "hand-over: ", "results: exit statuses"];
    for row in sound.rows("pass") {
        if !unmoved.iter().any(|start| row.starts_with(start)) {
            erring.assert_row(&row, "fail", "");
        }
    }
    assert!(!erring.text.contains("the check itself broke"), "{}", erring.text);
}

#[test]
fn wrong_answers_and_a_crash_fail_their_rows_and_the_rest_run() {
    share_cpus(Load::Busy);
    let check = need!(Check::new());
    check.spoil("pytorch", "graph", "raise RuntimeError('it was told to fail')");
    let table = check.run("check/run --gpuprof check/stand_ins/erring-gpuprof --only graph thread");
    assert_eq!(table.status, Some(1), "{}", table.text);

    table.assert_row("graph: kernel names", "fail", "RuntimeError: it was told to fail");
    table.assert_row("thread: torch.profiler", "finding", "800 kernels");
    table.assert_row("thread: launches: uprobes, profiler", "fail", "1600 against 800");
    table.assert_row("thread: launch names", "fail", "1000 against 500");
    table.assert_row("thread: kernel times", "fail", "1.50x");
    table.assert_row("thread: kernels by line", "fail", "add_in_worker 1500 against 500");
    assert_eq!(table.rows("pass"), ["results: exit statuses"], "{}", table.text);
    // The crash costs one more, and is not tried again under gpuprof.
    assert_eq!(table.starts_of_pytorch(), 4, "{}", table.results);

    check.unzip("logs.zip");
    assert!(check.scene.read("profiled.stderr").contains("Traceback"));
}

#[test]
fn names_pass_only_if_over_99_percent_are_there_and_none_is_wrong() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let mut command = scene.command("python3");
    Running::start(command.arg(source("tests/gpu_check/test_names.py"))).succeed();
}

#[test]
fn the_deadline_ends_a_job_that_hangs_and_names_what_is_left() {
    share_cpus(Load::Timed);
    let check = need!(Check::new());
    check.spoil("other_frameworks", "jax", "import time; time.sleep(1000)");
    let table = check.run("check/run --only jax cupy --deadline 4");
    assert_eq!(table.status, Some(1), "{}", table.text);
    table.assert_row("jax: kernel times", "fail", "was stopped, as the deadline");
    table.assert_row("cupy: kernel times", "fail", "was not started, as the deadline");
    assert!(table.text.contains("For the rest, run: --only jax cupy"), "{}", table.text);
}

#[test]
fn a_container_with_no_rights_gets_kernel_times_and_skips_what_needs_ebpf() {
    share_cpus(Load::Busy);
    let check = need!(Check::new());
    let table = check.run(
        "setpriv --bounding-set=-all check/run --only thread memory matmul feeding out-of-memory",
    );
    assert_eq!(table.status, Some(0), "{}", table.text);

    for row in [
        "thread: launches: uprobes, profiler",
        "thread: launches past the probes",
        "memory: growth, traced to its line",
        "matmul: waits for the GPU",
        "feeding: a copy for each replay",
        "out-of-memory: verdict",
    ] {
        table.assert_row(row, "skipped", "needs eBPF");
    }
    for row in ["thread: kernel times", "memory: total", "memory: ps", "matmul: verdict"] {
        table.assert_row(row, "pass", "");
    }
    assert_eq!(table.starts_of_pytorch(), 3, "{}", table.results);
}

#[test]
fn nvidias_driver_is_never_started_with_no_device() {
    share_cpus(Load::Light);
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
