//! `gpuprof ps`.

use serde_json::json;

use super::*;

#[test]
fn each_process_is_described_with_no_secret_or_control_byte() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    assert_eq!(scene.run(&["ps"]).stdout.matches("\n  no processes\n").count(), 2);
    let notebook = "JPY_SESSION_NAME=lab/\x1b[2J\u{9b}try.ipynb";
    let job = tenant(&scene, &[notebook, FULL_LOAD, BUSY_ON_1, "--", "--api-key", "hunter2"]);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let display = Running::start(scene.command("sh").args(["-c", "read line"]));
    scene.set("SIMULATED_NVML_DISPLAY_SERVER", display.pid().to_string());

    let listing = listing(&scene, &[]);
    assert_eq!(column(&listing, 0, "role"), json!(["graphics"]));
    let gpu = &listing["gpus"][1];
    let folder = scene.path("").canonicalize().unwrap();
    let process = &gpu["processes"][0];
    assert_eq!((&gpu["uuid"], &gpu["used_bytes"]), (&json!(UUIDS[1]), &json!(400 << 20)));
    let expected = json!({
        "pid": job.pid(), "user": "root", "folder": folder, "notebook": notebook.split_once('=').unwrap().1,
        "used_bytes": 400 << 20, "cuda_index": 1, "likely_stray": false, "role": "compute",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&process[field], value, "{field}"));
    assert_near("its age", process["age_seconds"].as_f64().unwrap(), 6.0, 4.0);
    assert_near("its load", process["estimated_busy_percent"].as_f64().unwrap(), 95.0, 5.0);
    assert_eq!(process["command"].as_array().unwrap().last().unwrap(), "***");

    let text = scene.run(&["ps"]).stdout;
    assert_says(
        &text,
        &[
            &job.pid().to_string(),
            "400 MiB",
            "cuda:1",
            "tenant.py",
            r"notebook lab/\x1b[2J\x9btry.ipynb",
        ],
    );
    for output in [text, scene.run(&["ps", "--json"]).stdout] {
        assert_lacks(&output, &["hunter2", "\x1b", "\u{9b}"]);
    }
}

#[test]
fn a_container_is_known_by_its_cgroup() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["0:0"]);
    let id = "0123456789abcdef".repeat(4);
    let script = format!(
        "echo 0::/system.slice/docker-{id}.scope > cgroup; mount --bind cgroup /proc/{}/cgroup",
        job.pid()
    );
    let text = succeed(scene.after_mounts(&script, GPUPROF).arg("ps")).stdout;
    assert_says(
        &text,
        &[", container 0123456789ab\n", "CUDA's number is unknown: its cgroup may hide some cards"],
    );
}

#[test]
fn without_root_what_cannot_be_read_is_unknown_and_the_reason_is_given() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &["JPY_SESSION_NAME=private.ipynb", "0:100"]);
    let listing = json(&as_nobody(&scene, &["ps", "--json"]));
    for (field, value) in
        [("pid", json!(job.pid())), ("user", json!("root")), ("used_bytes", json!(400 << 20))]
    {
        assert_eq!(column(&listing, 0, field), json!([value]));
    }
    for field in ["folder", "notebook", "cuda_index"] {
        assert_eq!(column(&listing, 0, field), json!([null]));
    }
    let fix = format!("permission denied; try: sudo {}", scene.path("gpuprof").display());
    assert_says(&as_nobody(&scene, &["ps"]).stdout, &["tenant.py", "folder unknown", &fix]);
}

#[test]
fn only_a_bare_idle_context_beside_a_working_one_is_called_stray() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let mut jobs = [
        (tenant(&scene, &["0:0", BUSY_ON_1]), true),
        (tenant(&scene, &["0:0", "1:2000"]), true),
        (tenant(&scene, &["0:0"]), false),
        (tenant(&scene, &["0:0", "1:0"]), false),
        (tenant(&scene, &["0:2000", "1:6000"]), false),
    ];
    let stray = jobs[0].0.pid().to_string();
    jobs.sort_by_key(|(job, _)| job.pid());

    let listing = listing(&scene, &[]);
    assert_eq!(column(&listing, 0, "likely_stray"), Value::from_iter(jobs.iter().map(|job| job.1)));
    assert_eq!(column(&listing, 1, "likely_stray"), json!([false, false, false, false]));
    assert_says(&scene.run(&["ps", "0"]).stdout, &["likely a stray context", "works on GPU 1"]);
    assert_says(
        &scene.run(&["doctor", "-p", &stray]).stdout,
        &["GPU 0 (300 MiB, likely stray), GPU 1 (400 MiB)"],
    );
}

#[test]
fn cudas_number_for_each_context_is_the_true_one_or_unknown() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_GPU_MIXED", "1");
    let by_uuid = format!("CUDA_VISIBLE_DEVICES={},{:.8}", UUIDS[1], UUIDS[0]);
    // Each job uses the CUDA device that its last argument names.
    for (arguments, card, shown) in [
        (&["0:0"][..], 1, None),
        (&["CUDA_VISIBLE_DEVICES=1,0", "0:0"], 0, None),
        (&["CUDA_VISIBLE_DEVICES=1", "0:0"], 0, Some(0)),
        (&["CUDA_DEVICE_ORDER=PCI_BUS_ID", "1:0"], 1, Some(1)),
        (&["CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=1,0", "0:0"], 1, Some(0)),
        (&[&by_uuid, "1:0"], 0, Some(1)),
        (&["CUDA_DEVICE_ORDER=PCI_BUS_ID", "0:0", "CUDA_VISIBLE_DEVICES=1"], 0, None),
    ] {
        let job = tenant(&scene, arguments);
        let listing = listing(&scene, &[]);
        assert_eq!(column(&listing, card, "cuda_index"), json!([shown]), "{arguments:?}");
        assert_eq!(
            listing["notes"].to_string().contains("CUDA's number is unknown"),
            shown.is_none(),
            "{listing:#}"
        );
        job.succeed();
    }
}

#[test]
fn variables_that_a_script_sets_are_seen_in_every_build_of_python() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("CUDA_VISIBLE_DEVICES", "0,1");
    let distribution =
        Some(Python::at("/usr/bin/python3".into())).filter(|python| python.program.exists());
    for python in
        [Some(Python::system()), Python::conda("3.12"), distribution].into_iter().flatten()
    {
        let job = scene.start(&python, &["tenant.py", "CUDA_VISIBLE_DEVICES=1,0", "0:0"]);
        assert_eq!(column(&listing(&scene, &[]), 1, "cuda_index"), json!([0]), "{python:?}");
        job.succeed();
    }
}

#[test]
fn cards_that_a_containers_dev_lacks_are_not_counted() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    // A plain file, in a folder that only this process sees.
    let script = "mount -t tmpfs none /dev; touch /dev/nvidia1";
    let mut command = scene.after_mounts(script, Python::system().program);
    let mut job = Running::start(command.args(workload_arguments(&["tenant.py"])));
    job.wait_for_stdout("ready");
    let text = scene.run(&["doctor", "-p", &job.pid().to_string()]).stdout;
    assert_says(&text, &["  cuda:0 is GPU 1 (CUDA_VISIBLE_DEVICES is not set)"]);
}

#[test]
fn an_nvml_that_never_starts_is_given_up_on() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_HANGING", "nvmlInit_v2");
    let doctor = Running::start(&mut scene.gpuprof(&["doctor"]));
    scene.run(&["ps"]).assert_error(&["NVML cannot start", "it does not answer"]);
    assert_says(&doctor.succeed().stdout, &["warn  NVML", "it does not answer"]);
}

#[test]
fn a_device_is_chosen_by_either_number_or_by_uuid() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("CUDA_VISIBLE_DEVICES", "1,0");
    for (device, card) in
        [("0", 0), ("1", 1), ("01", 1), ("cuda:0", 1), ("cuda:1", 0), (UUIDS[0], 0), ("GPU-B0", 1)]
    {
        let gpus = listing(&scene, &[device])["gpus"].take();
        assert_eq!(
            (gpus.as_array().unwrap().len(), &gpus[0]["uuid"]),
            (1, &json!(UUIDS[card])),
            "{device}"
        );
    }
    assert_says(
        &scene.run(&["ps", "cuda:0"]).stdout,
        &["cuda:0 is GPU 1 in gpuprof's own environment (CUDA_VISIBLE_DEVICES=1,0)"],
    );
    for (device, cause) in
        [("2", "no such GPU"), ("cuda:2", "no such GPU"), ("GPU-", "several UUIDs")]
    {
        scene.run(&["ps", device]).assert_error(&[cause]);
    }
    assert_says(&scene.run(&["ps", "first"]).stderr, &["such as cuda:0"]);

    scene.set("SIMULATED_GPU_MIXED", "1");
    scene
        .run(&["ps", "cuda:0"])
        .assert_error(&["cannot tell which GPU is cuda:0", "the cards differ"]);
    scene.set("SIMULATED_GPU_DIR", "/no/such/folder");
    scene.run(&["ps"]).assert_error(&["NVML cannot start", "modprobe"]);
}
