//! MIG, MPS, WSL2 and Jetson: what can be had there, and what cannot by name.

use serde_json::json;

use super::*;

#[test]
fn each_mig_instance_has_its_own_processes_and_load() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    let neighbour = tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_MIG", job.pid().to_string());

    let listing = listing(&scene, &["0"]);
    let slots = listing["gpus"].as_array().unwrap().iter().map(|gpu| &gpu["mig_slot"]);
    assert_eq!(Value::from_iter(slots.cloned()), json!([null, 0, 2]));
    assert_eq!(
        (column(&listing, 1, "pid"), column(&listing, 2, "pid")),
        (json!([neighbour.pid()]), json!([job.pid()]))
    );
    assert_eq!(column(&listing, 2, "estimated_busy_percent"), json!([null]));
    assert_eq!(listing["gpus"][1]["busy_percent"], 0);
    assert!(listing["gpus"][2]["busy_percent"].as_u64() > Some(70), "{listing:#}");
    assert_says(
        &scene.run(&["ps", "0:2"]).stdout,
        &["GPU 0:2: Simulated GPU MIG 3g.8gb (MIG-", "400 MiB of 8.0 GiB"],
    );

    let record =
        |scene: &Scene, job: &Running| succeed(scene.gpuprof(&[]).args(briefly(job.pid()))).stderr;
    assert_says(&record(&scene, &neighbour), &["GPU 0:0: Simulated GPU MIG 3g.8gb: 0% busy"]);
    let summary = record(&scene, &job);
    assert_says(
        &summary,
        &[
            "GPU 0:2: NVML gives no utilisation by process, power or PCIe traffic (not offered for a MIG instance)",
            "SMs ",
        ],
    );
    assert_near("its load", number_before(&summary, "% busy"), 95.0, 5.0);
    let gpu = scene.view("gpu");
    assert!(
        gpu.weight_where(|row| row.frames[0].contains("MIG") && row.has("keep_busy"))
            > 0.6 * SECOND,
        "{gpu}"
    );

    // As on an A100.
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlGpmQueryDeviceSupport");
    assert_says(
        &record(&scene, &job),
        &[
            "load unknown",
            "(this job 400 MiB)",
            "GPU 0:0, 0:2: NVML gives no utilisation (not offered",
        ],
    );
}

#[test]
fn under_mps_the_clients_are_listed_and_the_servers_load_is_not_anothers() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.copy_program("/bin/sh", "nvidia-cuda-mps-server");
    let server = Running::start(
        scene.command(scene.path("nvidia-cuda-mps-server")).args(["-c", "read line"]),
    );
    let client = tenant(&scene, &[BUSY_ON_0]);
    scene.set("SIMULATED_NVML_MPS_SERVER", server.pid().to_string());

    let listing = listing(&scene, &[]);
    let with_role = |role| {
        listing["gpus"][0]["processes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|process| process["role"] == role)
            .unwrap()
    };
    assert_eq!(with_role("MPS client")["pid"], client.pid());
    assert_eq!(with_role("MPS client")["estimated_busy_percent"], Value::Null);
    assert!(with_role("MPS server")["estimated_busy_percent"].as_u64() > Some(0), "{listing:#}");

    let summary = succeed(&mut scene.gpuprof(&["record", "--all-gpu", "-d", "2s"])).stderr;
    assert_says(
        &summary,
        &["Attached to 1 process", "this job up to ", "(this job 400 MiB)", "shared through MPS"],
    );
    let gpu = scene.view("gpu");
    assert!(gpu.weight(&["[may include other processes]", "keep_busy"]) > 0.7 * SECOND, "{gpu}");
    assert_eq!(gpu.weight(&["[other processes]"]), 0.0, "{gpu}");
}

#[test]
fn under_wsl2_the_library_is_found_and_an_empty_list_is_not_believed() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[FULL_LOAD, BUSY_ON_0]);
    if std::path::Path::new("/proc/driver/nvidia").exists() {
        return skip("the real NVML would be found first");
    }
    scene.set("LD_LIBRARY_PATH", "");
    scene.set("SIMULATED_NVML_QUIRKS", "lists-nothing");
    let wsl = "mkdir -p top/wsl/lib; cp driver/libnvidia-ml.so.1 top/wsl/lib
        mount -t overlay overlay -o lowerdir=top:/usr/lib /usr/lib
        echo 6.6.87.2-microsoft-standard-WSL2 > release; mount --bind release /proc/sys/kernel/osrelease";

    let text = succeed(scene.after_mounts(wsl, GPUPROF).arg("ps")).stdout;
    assert_says(
        &text,
        &[
            "400 MiB of 16.0 GiB",
            "which processes use CUDA on it is unknown",
            "(WSL2 has no data by process)",
        ],
    );
    assert_lacks(&text, &["no processes"]);
    let record = ["record", "-d", "2s", "-p", &job.pid().to_string()];
    let summary = succeed(scene.after_mounts(wsl, GPUPROF).args(record)).stderr;
    assert_says(
        &summary,
        &["(this job unknown), peak power 300 W", "(WSL2 has no data by process)"],
    );
    assert!(
        scene.view("gpu").weight(&["GPU 0", "[may include other processes]", "keep_busy"])
            > 0.6 * SECOND
    );
    Running::start(scene.after_mounts(wsl, GPUPROF).args(["record", "--all-gpu"]))
        .finish()
        .assert_error(&["WSL2", "-p"]);
}

#[test]
fn a_jetsons_load_comes_from_sysfs_whatever_nvml_does() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let job = tenant(&scene, &[BUSY_ON_0]);
    let jetson = |folder: &str, load: &str| {
        format!(
            "mount -t tmpfs none /sys/devices/platform; cd /sys/devices/platform; mkdir -p {folder}; echo {load} > {folder}/load; cd \"$OLDPWD\""
        )
    };
    for (folder, variable) in
        [("gpu.0", "SIMULATED_NVML_LOG"), ("bus@0/17000000.gpu", "SIMULATED_NVML_FAILING")]
    {
        scene.set(variable, "all");
        let summary =
            succeed(scene.after_mounts(&jetson(folder, "734"), GPUPROF).args(briefly(job.pid())))
                .stderr;
        assert_says(
            &summary,
            &["GPU 0: Jetson: 73% busy", "Peak memory unknown", "(a Jetson tells only its load)"],
        );
    }
    let without_btf = format!("mount -t tmpfs none /sys/kernel/btf; {}", jetson("gpu.0", "734"));
    let summary =
        succeed(scene.after_mounts(&without_btf, GPUPROF).args(briefly(job.pid()))).stderr;
    assert_says(&summary, &["offers no BTF", "GPU 0: Jetson: 73% busy"]);
    let folded = scene.folded();
    assert!(folded.weight(&["keep_busy (tenant.py"]) > SECOND, "{folded}");
    // No launch is seen, so nothing says whose the load is.
    assert!(folded.weight(&["GPU 0: Jetson", "[owner unknown]"]) > 0.5 * SECOND, "{folded}");

    let ps = |load| succeed(scene.after_mounts(&jetson("gpu.0", load), GPUPROF).arg("ps")).stdout;
    assert_says(&ps("1000"), &["100% busy", "which processes use CUDA on it is unknown"]);
    assert_says(&ps("5000"), &["load unknown", "impossible values"]);
}
