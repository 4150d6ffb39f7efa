//! Whatever goes wrong, the job runs on, and the recording says what is missing.

use std::fs;

use nix::sys::signal::Signal;

use super::*;

#[test]
fn without_cupti_the_job_runs_and_is_estimated_with_the_reason() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_cupti());
    for (variable, value, why) in [
        ("GPUPROF_LIBCUPTI", "/no/such/file", "cannot load GPUPROF_LIBCUPTI (/no/such/file"),
        ("GPUPROF_LIBCUPTI", "libm.so.6", "libm.so.6 has no cupti"),
        ("SIMULATED_CUPTI_TAKEN", "1", "another profiler"),
        ("SIMULATED_CUPTI_FAILING", "cuptiActivityEnable", "libcupti.so.12 gave error 999 (CUPTI_"),
        ("CUDA_INJECTION64_PATH", "/another/tool.so", "CUDA_INJECTION64_PATH is taken by /another"),
    ] {
        let job = finish(record(&scene, &[], &["timed.py", "plain"]).env(variable, value));
        assert_estimated(&scene, &job.stderr, 0.2, why);
        scene.run(&["flamegraph", "out.gpuprof", "--view", "kernels"]).assert_error(&[why]);
    }
    let limited = ["--", "prlimit", "--fsize=100000"];
    let mut command = record(&scene, &limited, &["timed.py", "plain"]);
    // The simulated driver's own files are over that limit.
    let job = Running::start(command.env("SIMULATED_GPU_DIR", "/no/such/folder")).finish();
    assert!(job.status.code() == Some(1) && job.stderr.contains("ulimit -f"), "{}", job.stderr);
}

#[test]
fn with_no_libcupti_anywhere_it_says_how_to_get_one() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    let has_one = "import ctypes.util, os; print(ctypes.util.find_library('cupti') or os.path.exists('/usr/local/cuda'))";
    if Running::start(Python::system().run(&scene).args(["-c", has_one])).succeed().stdout
        != "False\n"
    {
        return skip("this machine has a libcupti");
    }
    let mut command = record(&scene, &[], &["timed.py", "plain"]);
    for variable in ["GPUPROF_LIBCUPTI", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"] {
        command.env_remove(variable);
    }
    assert_estimated(
        &scene,
        &finish(&mut command).stderr,
        0.2,
        "no libcupti was found; try `pip install",
    );
}

/// It needs the real driver's private tables, so it loads, has every function, and then refuses.
#[test]
fn nvidias_own_cupti_fails_cleanly_on_the_simulated_driver() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for (folder, library) in CUPTI {
        let library = need!(tool(folder)).join(library);
        let job =
            finish(record(&scene, &[], &["timed.py", "plain"]).env("GPUPROF_LIBCUPTI", &library));
        assert_estimated(&scene, &job.stderr, 0.2, &format!("{} gave error ", library.display()));
    }
}

#[test]
fn attaching_explains_that_it_needs_a_launch() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let job = scene.start(&Python::system(), &["busy.py", "0"]);
    let attach = scene.run(&["record", "--kernel-times", "-p", &job.pid().to_string()]);
    attach.assert_error(&["needs to launch the job", "--kernel-times -- COMMAND"]);
    assert!(!scene.path("out.gpuprof").exists());
}

#[test]
fn the_job_may_fork_close_all_files_wait_for_a_signal_or_have_little_stack() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_cupti());
    for job in ["forks", "spawns", "awaits_signal", "on_small_stack"] {
        assert_all_measured(&scene, &run(&scene, job).stderr);
    }
    let mut command = record(&scene, &[], &["timed.py", "closes_files"]);
    let job = finish(command.env_remove("SIMULATED_GPU_LOG"));
    assert_eq!(job.reports("written"), [["0"]]);
    assert_near("busy", scene.view("gpu").weight(&["[kernel] add"]), 0.5 * SECOND, 2.0);
}

#[test]
fn a_child_without_the_library_is_named_and_its_gpu_estimated() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    let summary = run(&scene, "scrubs_environment").stderr;
    assert_estimated(&scene, &summary, 0.5, "did not load gpuprof's library");
    assert!(summary.contains("only part of the job's work was measured"), "{summary}");
}

#[test]
fn the_library_stops_when_the_recording_ends_or_gpuprof_is_killed() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for is_killed in [false, true] {
        let flags: &[&str] = if is_killed { &[] } else { &["-d", "2.5"] };
        let mut recorder = Running::start(&mut record(&scene, flags, &["timed.py", "outlasts"]));
        recorder.wait_for_stdout("ready");
        if is_killed {
            std::thread::sleep(std::time::Duration::from_millis(1500));
            recorder.signal(Signal::SIGKILL);
        }
        let job = recorder.finish();
        assert_eq!(job.stdout, "flusher\tTrue\nready\ndone\ndone\n", "{}", job.stderr);
        assert!(is_killed || job.stderr.contains("Lost: nothing"), "{}", job.stderr);
        let gpu = scene.view("kernels");
        assert!(gpu.weight(&["GPU 0: Simulated GPU (kernel sums)"]) >= 0.05 * SECOND, "{gpu}");
    }
}

#[test]
fn a_kernel_that_is_still_running_at_the_end_is_not_idle_time() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for flags in [&["-d", "2.5"][..], &["-d", "2.5", "--no-ebpf"]] {
        let job = finish(&mut record(&scene, flags, &["timed.py", "hangs"]));
        assert_estimated(&scene, &job.stderr, 1.0, "a kernel was still running");
    }
}

#[test]
fn the_job_never_waits_for_a_stalled_agent_and_what_is_dropped_is_counted() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_cupti());
    let mut command = record(&scene, &["--no-ebpf"], &["timed.py", "floods"]);
    let mut recorder = Running::start(command.env_remove("SIMULATED_GPU_LOG"));
    recorder.wait_for_stdout("ready");
    recorder.signal(Signal::SIGSTOP);
    recorder.go();
    recorder.wait_for_stdout("flooded");
    std::thread::sleep(std::time::Duration::from_millis(300));
    recorder.signal(Signal::SIGCONT);
    let summary = recorder.succeed().stderr;

    let line = summary.lines().find(|line| line.contains("CUPTI records came faster"));
    let dropped = line.expect(&summary).split(' ').nth(1).unwrap().replace(',', "");
    let (count, time) =
        recorded_totals(&scene).into_values().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    // A launch has two records, and the count is of both kinds.
    let missing = (200_020 - count) as f64;
    assert_near("dropped", dropped.parse().unwrap(), 2.0 * missing, 10.0);
    assert_eq!(time, 10 * 5_000_000 + 10 * 7_777_000 + (count - 20) * 1000);
}

#[test]
fn under_sudo_the_library_is_the_users_and_not_in_a_folder_that_others_control() {
    share_cpus(Load::Light);
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let scene = need!(Scene::with_cupti());
    let planted = scene.path(&format!("gpuprof-{NOBODY}"));
    fs::create_dir(&planted).unwrap();
    fs::set_permissions(&planted, fs::Permissions::from_mode(0o777)).unwrap();
    let library_of_job = || {
        let mut command = scene.gpuprof(&["record", "--kernel-times", "-o", "gpuprof-65534/out"]);
        command.args(["--", "printenv", "CUDA_INJECTION64_PATH"]).env("TMPDIR", scene.path(""));
        let job = Running::start(command.env("SUDO_UID", NOBODY.to_string())).succeed();
        let library = std::path::PathBuf::from(job.stdout.trim());
        assert_eq!(library.metadata().unwrap().uid(), NOBODY);
        library
    };
    let elsewhere = library_of_job();
    assert!(!elsewhere.starts_with(scene.path("")), "{elsewhere:?}");
    fs::remove_file(elsewhere).unwrap();

    chown(scene.path(""), Some(NOBODY), None).unwrap();
    assert!(library_of_job().starts_with(scene.path("gpuprof/lib")));
}

#[test]
fn work_that_is_never_reported_is_not_idle_time_even_without_nvml() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_cupti());
    scene.set("SIMULATED_NVML_FAILING", "all");
    for flags in [&[][..], &["--no-ebpf"]] {
        let summary = finish(&mut record(&scene, flags, &["timed.py", "after_worker"])).stderr;
        assert!(scene.folded().weight(&["[not measured]"]) > 0.95 * SECOND, "{summary}");
        assert!(
            summary.contains("no kernels were measured") && summary.contains("by a signal"),
            "{summary}"
        );
    }

    let mut recorder = Running::start(&mut record(&scene, &[], &["timed.py", "hangs"]));
    recorder.wait_for_stdout("hanging");
    std::thread::sleep(std::time::Duration::from_millis(2200));
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    let time = scene.view("time");
    assert!(time.weight(&["[not measured]"]) > SECOND, "{time}");
}
