//! Jobs that show the recorder what no real one would.

use std::{os::unix::process::CommandExt, process::Command};

use nix::sys::resource::{Resource, setrlimit};

use super::{GIB, capped};
use crate::support::*;

fn recorder_of(scene: &Scene, job: &Running) -> Command {
    capped(scene.gpuprof(&["record", "-p", &job.pid().to_string()]), 3 * GIB)
}

/// Lets the job run to its end, and returns the summary.
fn record(job: Running, mut recorder: Command) -> String {
    let mut recorder = Running::start(&mut recorder);
    recorder.wait_for_stderr(UNDER_WAY);
    job.succeed();
    recorder.succeed().stderr
}

#[test]
fn a_bad_library_costs_only_its_own_frames() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    scene.compile("layers.c", &["-O2", "-shared", "-fPIC", "-pthread", "-o", "built.so"]);
    let job = scene.start(&Python::system(), &["hostile.py", "libraries"]);
    let recorder = recorder_of(&scene, &job);
    let summary = record(job, recorder);

    let wall = scene.native_view("wall");
    for (name, why) in [
        ("countless", "it has over 1024 sections or segments"),
        ("huge_symbols", "its .symtab is over 256 MiB"),
        ("huge_tables", "its .eh_frame is over 256 MiB"),
        ("shrinking", ""),
    ] {
        assert_says(&summary, &[&format!("/{name}.so lack names or callers: {why}")]);
    }
    // Each of the six sleeps for 0.1 s.
    assert!(wall.weight(&["libraries (hostile.py", "[wait] sleep"]) > 0.55 * SECOND, "{wall}");
    for name in ["sound", "endless_names"] {
        assert!(wall.weight(&[&format!("[native] nap ({name}.so)")]) > 0.0, "{name}: {wall}");
    }
}

#[test]
fn a_job_cannot_use_up_the_recorders_open_files() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["hostile.py", "many_files"]);
    let mut recorder = recorder_of(&scene, &job);
    // SAFETY: it only makes a system call.
    unsafe { recorder.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NOFILE, 512, 512)?)) };
    assert_says(&record(job, recorder), &["the job maps over 256 files of code"]);
    assert!(scene.view("wall").weight(&["many_files (hostile.py", "[wait] sleep"]) > 0.0);
}

#[test]
fn huge_names_line_tables_and_command_lines_are_cut() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let long = "x".repeat(100_000);
    let job = scene.start(&need!(Python::conda("3.12")), &["hostile.py", "huge_code", &long]);
    let dump = scene.run(&["dump", "-p", &job.pid().to_string(), "--json"]).stdout;
    assert!(dump.contains("\"***\"") && !dump.contains("xxx"), "{dump}");
    let mut recorder = recorder_of(&scene, &job);
    recorder.args(["--source", "full"]);
    record(job, recorder);

    let frames = unpacked_frames(&std::fs::read(scene.path("out.gpuprof")).unwrap())
        .flatten()
        .collect::<Vec<_>>();
    let text = String::from_utf8_lossy(&frames);
    assert!(text.contains("x…") && !text.contains(&long[..4096]));

    let name = format!("{}… ({}…:", "n".repeat(4096), "f".repeat(4096));
    assert!(scene.view("wall").weight(&["huge_code (hostile.py", &name]) > 0.0);
}

#[test]
fn the_recorder_loads_no_library_of_the_jobs() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = scene.start(&Python::system(), &["hostile.py", "huge_environment"]);
    let mut recorder = recorder_of(&scene, &job);
    // The job has its own NVML on its path, and the loader names each file that it tries.
    recorder.env_remove("LD_LIBRARY_PATH").env("LD_DEBUG", "libs");
    let said = record(job, recorder);
    let tried = Vec::from_iter(said.lines().filter(|line| line.contains("trying file=")));
    assert!(tried.iter().any(|line| line.contains("libnvidia-ml")), "{said}");
    let folder = scene.path("driver");
    assert!(tried.iter().all(|line| !line.contains(folder.to_str().unwrap())), "{said}");
}

#[test]
fn an_environment_that_is_too_large_is_taken_from_the_start() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("CUDA_VISIBLE_DEVICES", "1");
    let job = scene.start(&Python::system(), &["hostile.py", "huge_environment"]);
    let mut doctor = capped(scene.gpuprof(&["doctor", "-p", &job.pid().to_string()]), 3 * GIB);
    let said = Running::start(&mut doctor).finish().stdout;
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    assert_says(&said, &["may have changed since it started (CUDA_VISIBLE_DEVICES=1)"]);
}

#[test]
fn a_job_that_overwrites_its_ring_loses_only_its_later_kernels() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for (damage, words) in [
        ("ends", &["not all kernels", "it overwrote the memory that it shares with gpuprof"][..]),
        ("messages", &[]),
    ] {
        let mut command = capped(scene.gpuprof(&["record", "--kernel-times", "--"]), 4 * GIB);
        command.arg(Python::system().program);
        command.args(workload_arguments(&["hostile.py", "scribble", damage]));
        assert_says(&Running::start(&mut command).succeed().stderr, words);
        let kernels = scene.run(&["export", "out.gpuprof", "--view", "kernels"]);
        assert_eq!(Folded::parse(&kernels.stdout).weight(&["[kernel] before"]), 10_000.0);
        assert!(!kernels.stderr.contains("using its first"), "{}", kernels.stderr);
    }
}
