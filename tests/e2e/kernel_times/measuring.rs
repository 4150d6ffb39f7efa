use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
};

use super::*;

fn record_operations(scene: &Scene, flags: &[&str]) -> String {
    Running::start(&mut record(scene, flags, &["operations.py"])).succeed().stderr
}

#[test]
fn every_operation_has_its_true_time_under_the_stack_that_launched_it() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_cupti());
    // CUDA and NVML then number the cards differently.
    scene.set("SIMULATED_GPU_MIXED", "1");
    let summary = record_operations(&scene, &[]);
    assert_all_measured(&scene, &summary);
    assert!(summary.contains("longest kernels") && summary.contains("measured: "), "{summary}");

    let gpu = scene.folded();
    let time = |frames: &[&str]| gpu.weight(&[&["GPU 1: "], frames].concat());
    assert_near("graph", time(&["[cuda] cuGraphLaunch", "[kernel] long"]), 200.0 * 250.0, 1.0);
    assert_near("upload", time(&["[copy] host to device, pageable"]), 700.0, 1.0);
    assert_near("peer copy", time(&["[copy] device to device"]), 500.0, 1.0);
    assert_near("memset", time(&["[memset]"]), 300.0, 1.0);
    assert_near("both GPUs", time(&[]), gpu.weight(&["GPU 0: "]), 2.0);

    fs::write(scene.path("gpu.folded"), scene.view("gpu").to_string()).unwrap();
    scene.run(&["flamegraph", "gpu.folded"]);
    assert!(scene.read("gpu.svg").contains("widths in µs"));
}

#[test]
fn threads_are_matched_by_either_kind_of_id_and_in_a_pid_namespace() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_cupti());
    let summary = record_operations(&scene, &["--", "unshare", "--pid", "--fork"]);
    assert_all_measured(&scene, &summary);

    scene.set("SIMULATED_CUPTI_NO_SYSTEM_IDS", "1");
    let summary = record_operations(&scene, &[]);
    assert_all_measured(&scene, &summary);
}

#[test]
fn an_ordinary_user_gets_every_kernels_true_time() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    // The checkout and the first Python on the path may be closed to other users.
    scene.copy_gpuprof();
    Running::start(scene.command("cp").arg("-r").arg(source("tests/workloads")).arg(".")).succeed();
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    let mut command = scene.command(scene.path("gpuprof"));
    command.args([
        "record",
        "--no-sudo",
        "--kernel-times",
        "/usr/bin/python3",
        "workloads/operations.py",
    ]);
    let summary = Running::start(command.uid(NOBODY).gid(NOBODY)).succeed().stderr;
    assert!(summary.contains("warning: no eBPF"), "{summary}");

    let without_stacks = |totals: Totals| {
        let mut merged = Totals::new();
        for ([gpu, kind, kernel, _], (count, time)) in totals {
            add(&mut merged, [&gpu, &kind, &kernel, ""], count, time);
        }
        merged
    };
    assert_eq!(without_stacks(recorded_totals(&scene)), without_stacks(true_totals(&scene)));
    let gpu = scene.view("gpu");
    let is_marked =
        |row: &Row| row.has("[inferred] sampled stack") || row.has("[no stack sampled]");
    assert!(
        gpu.0.iter().all(|row| row.frames[0].ends_with("(measured)") && is_marked(row)),
        "{gpu}"
    );
    assert!(gpu.weight(&["[inferred] sampled stack"]) > 0.4 * gpu.weight(&[]), "{gpu}");
}

#[test]
fn a_launch_that_no_probe_sees_gets_a_sampled_stack_and_says_so() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for flags in [&[][..], &["--no-ebpf"]] {
        finish(&mut record(&scene, flags, &["timed.py", "hidden"]));
        let gpu = scene.view("gpu");
        assert_near("all", gpu.weight(&["[cuda] cuLaunchKernel", "[kernel] add"]), 100_000.0, 2.0);
        assert!(gpu.weight(&["hidden (", "[inferred] sampled stack"]) > 90_000.0, "{gpu}");
    }
}

#[test]
fn overlapping_streams_share_the_time_and_their_sums_are_apart() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_cupti());
    scene.set("SIMULATED_GPU_OVERLAP", "1");
    let summary = run(&scene, "overlapping").stderr;
    assert_near("busy", scene.view("gpu").weight(&[]), 0.6 * SECOND, 0.03 * SECOND);
    let sums = scene.view("kernels").weight(&["GPU 0: Simulated GPU (kernel sums)"]);
    assert_eq!(sums, 1.8 * SECOND);
    assert!(summary.contains("overlap and sum to 1.80 s"), "{summary}");
}

#[test]
fn idle_time_goes_to_what_the_feeding_thread_was_doing() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    run(&scene, "starved");
    let idle = scene.view("gpu-idle");
    let wall = scene.view("wall");
    for cause in ["load (", "decode ("] {
        let found = idle.weight(&["GPU 0: Simulated GPU (measured)", cause]);
        let truth = wall.weight(&[cause]);
        assert_near(cause, found, truth, 0.15 * truth);
    }
    assert!(idle.weight(&["work ("]) < 0.1 * SECOND, "{idle}");
    let whole = scene.folded().weight(&["GPU 0: "]);
    assert_near(
        "idle and busy time",
        idle.weight(&[]) + scene.view("gpu").weight(&[]),
        whole,
        0.03 * whole,
    );

    scene.launch(&Python::system(), &["timed.py", "starved"]);
    let idle = scene.view("gpu-idle");
    assert!(idle.heaviest(|row| row.frames[0].ends_with("(estimated)")).has("load ("), "{idle}");
    let sums = scene.run(&["flamegraph", "out.gpuprof", "--view", "kernels"]);
    sums.assert_error(&["--kernel-times"]);
}

#[test]
fn it_needs_no_nvml() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    let mut command = record(&scene, &[], &["timed.py", "plain"]);
    let summary = finish(command.env("SIMULATED_NVML_FAILING", "all")).stderr;
    assert_all_measured(&scene, &summary);
    assert!(scene.view("gpu").0[0].has("GPU 0: Simulated GPU (measured)"));
    assert!(summary.contains("Note: ") && summary.contains("NVML"), "{summary}");
}

#[test]
fn another_tenants_work_is_not_called_idle_time_or_the_jobs() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    // As in a container, where NVML gives the job's own load under a PID that is not the job's.
    let mut hidden = record(&scene, &["--no-ebpf"], &["timed.py", "plain"]);
    let summary = finish(hidden.env("SIMULATED_NVML_PID_SHIFT", "100000")).stderr;
    assert!(summary.contains("measured: ") && !summary.contains("other processes"), "{summary}");

    let mut tenant = scene.start(&Python::system(), &["load.py", "0", "2", "10000"]);
    tenant.go();
    let summary = run(&scene, "plain").stderr;
    assert_near("busy", scene.view("gpu").weight(&[]), 0.5 * SECOND, 2.0);
    let idle = scene.view("gpu-idle");
    assert_eq!(idle.weight(&["[or busy for other processes]"]), idle.weight(&[]), "{idle}");
    assert!(summary.contains("estimated: other processes"), "{summary}");
}

#[test]
fn libcupti_is_found_where_pip_conda_and_the_toolkit_put_it() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_cupti());
    for (variable, folder) in [
        ("VIRTUAL_ENV", "lib/python3.9/site-packages/nvidia/cuda_cupti/lib"),
        ("PYTHONPATH", "nvidia/cu13/lib"),
        ("HOME", ".local/lib/python3.9/site-packages/torch/lib"),
        ("CONDA_PREFIX", "lib"),
        ("CUDA_HOME", "extras/CUPTI/lib64"),
    ] {
        let folder = scene.path(variable).join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::copy(scene.path(SIMULATED_CUPTI), folder.join("libcupti.so.12")).unwrap();
        let mut command = record(&scene, &[], &["timed.py", "work"]);
        command.env_remove("GPUPROF_LIBCUPTI").env(variable, scene.path(variable));
        assert_all_measured(&scene, &finish(&mut command).stderr);
    }

    let mut command = record(&scene, &[], &["timed.py", "work"]);
    let folders = [scene.path("driver"), scene.path("CONDA_PREFIX/lib")];
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    assert_all_measured(&scene, &finish(command.env_remove("GPUPROF_LIBCUPTI")).stderr);

    // One that the job has loaded comes before all others.
    let preload = format!("LD_PRELOAD={}", scene.path(SIMULATED_CUPTI).display());
    let mut command = record(&scene, &["--", "env", &preload], &["timed.py", "work"]);
    assert_all_measured(&scene, &finish(command.env("GPUPROF_LIBCUPTI", "missing")).stderr);
}
