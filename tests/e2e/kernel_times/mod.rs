//! `record --kernel-times`, on the simulated GPU and its CUPTI.

mod endings;
mod faulty_cupti;
mod harmless;
mod measuring;
mod other_profilers;

use std::{collections::BTreeMap, process::Command};

use crate::support::*;

/// The count and the nanoseconds of operations, by GPU, kind, kernel and Python stack.
type Totals = BTreeMap<[String; 4], (u64, u64)>;

/// `flags` are gpuprof's, and may end in `--` and the start of a command that runs Python.
fn record(scene: &Scene, flags: &[&str], workload: &[&str]) -> Command {
    std::fs::remove_file(scene.path("truth.log")).ok();
    let mut command = scene.gpuprof(&["record", "--kernel-times"]);
    command.args(flags).arg(Python::system().program).args(workload_arguments(workload));
    command
}

/// Runs one of the jobs in `timed.py` to its end.
fn run(scene: &Scene, job: &str) -> Finished {
    finish(&mut record(scene, &[], &["timed.py", job]))
}

/// Builds a shared library in the scene's folder, and returns its path.
fn build_library(scene: &Scene, name: &str, code: &str, flags: &[&str]) -> String {
    std::fs::write(scene.path("library.c"), code).unwrap();
    let mut cc = scene.command("cc");
    Running::start(cc.args(["-shared", "-fPIC", "library.c", "-o", name]).args(flags)).succeed();
    scene.path(name).display().to_string()
}

#[track_caller]
fn finish(command: &mut Command) -> Finished {
    let finished = Running::start(command).succeed();
    assert!(finished.stdout.ends_with("done\n"), "{}{}", finished.stdout, finished.stderr);
    finished
}

fn add(totals: &mut Totals, key: [&str; 4], count: u64, nanoseconds: u64) {
    let total = totals.entry(key.map(String::from)).or_default();
    *total = (total.0 + count, total.1 + nanoseconds);
}

fn true_totals(scene: &Scene) -> Totals {
    let mut totals = Totals::new();
    for operation in scene.truth().of_kind("operation") {
        let kernel = operation.get("kernel").replace("_Z4longPf", "long");
        add(
            &mut totals,
            [operation.get("gpu"), operation.get("what"), &kernel, &operation.stack],
            1,
            operation.nanoseconds as u64,
        );
    }
    totals
}

fn recorded_totals(scene: &Scene) -> Totals {
    let table = scene.run(&["export", "out.gpuprof", "--format", "operations"]).stdout;
    let mut totals = Totals::new();
    for line in table.lines().skip(1) {
        let cells = Vec::from_iter(line.split('\t'));
        let [gpu, _, _, kind, kernel, _, count, time, _, stack, ..] = cells[..] else {
            panic!("{line}")
        };
        let row = Row { frames: stack.split(';').map(String::from).collect(), weight: 0.0 };
        let count = count.parse().unwrap();
        let time = time.replace('.', "").parse().unwrap();
        add(&mut totals, [gpu, kind, kernel, &as_logged(row.python_frames())], count, time);
    }
    totals
}

#[track_caller]
pub fn assert_all_measured(scene: &Scene, summary: &str) {
    let truth = true_totals(scene);
    assert!(!truth.is_empty());
    assert_eq!(recorded_totals(scene), truth, "{summary}");
    assert!(!summary.contains("kernels were measured") && !summary.contains("CUPTI"), "{summary}");
    let gpu = scene.view("gpu");
    assert!(gpu.0.iter().all(|row| row.frames[0].ends_with("(measured)")), "{gpu}");
}

/// GPU time must be NVML's estimate, and at least this many seconds.
#[track_caller]
fn assert_estimated(scene: &Scene, summary: &str, seconds: f64, why: &str) {
    assert!(summary.contains(why), "no {why:?} in: {summary}");
    let gpu = scene.view("gpu");
    assert!(gpu.0.iter().all(|row| row.frames[0].ends_with("(estimated)")), "{gpu}");
    assert!(gpu.weight(&[]) >= seconds * SECOND, "{gpu}");
}
