//! GPU memory, contexts and ioctls, on the simulated GPU.

use std::collections::BTreeMap;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

/// Drops what the driver logged before the first entry that has `frame` in its stack.
fn since(mut truth: Truth, frame: &str) -> Truth {
    let line = format!("<module>:{}", frame.rsplit(':').next().unwrap().trim_end_matches(')'));
    let first = truth.0.iter().position(|entry| entry.stack.split(';').next() == Some(&line));
    truth.0.drain(..first.unwrap());
    truth
}

/// The most bytes of GPU memory that the driver's log shows at once.
fn logged_peak(truth: &Truth) -> f64 {
    let mut live = BTreeMap::new();
    let mut peak = 0.0f64;
    for entry in truth
        .0
        .iter()
        .filter(|entry| entry.get("status").is_empty() && entry.get("memory") != "pinned")
    {
        match entry.kind.as_str() {
            "allocate" => live.insert(entry.get("id"), entry.get("bytes").parse::<f64>().unwrap()),
            "free" => live.remove(entry.get("id")),
            _ => None,
        };
        peak = peak.max(live.values().sum());
    }
    peak
}

#[test]
fn memory_is_traced_to_its_lines_beside_nvmls_total_and_the_rest() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["memory.py"], &[]).summary;
    let line = |mark| frame_at("<module>", "memory.py", mark);
    let truth = since(scene.truth(), &line("passing"));
    scene.calls().assert_equal(&truth, "allocate", &["bytes"]);

    let memory = scene.view("gpu-memory");
    let held = |mark, kind| memory.weight(&["[gpu] 0: Simulated GPU", &line(mark), kind]) / MIB;
    assert_eq!(held("weights", "[memory] plain"), 5000.0, "{memory}");
    assert_eq!(held("pitched", "[memory] pitched"), 2.0);
    assert_eq!(held("managed", "[memory] managed"), 30.0);
    assert_eq!(held("pooled", "[memory] pooled"), 50.0);
    assert_eq!(held("virtual", "[memory] virtual"), 64.0);
    assert_eq!(held("passing", ""), 0.0);
    // The context, what came before the attach, and what the pool keeps in reserve.
    let rest = memory.weight(&["[memory] unexplained"]);
    assert_eq!(rest / MIB, 300.0 + 100.0 + 14.0);
    assert_eq!(memory.weight(&[]) - rest, logged_peak(&truth));

    for words in [
        "on GPU 0 (cuda:0): 5.4 GiB at most by NVML = 5.0 GiB traced + 414 MiB unexplained.",
        "Its context was made before attach.",
        "Pinned host memory, traced: up to 9 MiB",
        "A caching allocator",
        "Failed: cuMemAlloc of 20.0 GiB on GPU 0 in pid ",
        ": CUDA_ERROR_OUT_OF_MEMORY.",
    ] {
        assert!(summary.contains(words), "no {words:?} in {summary}");
    }
    for (mark, sizes) in [
        ("weights", "4.9 GiB       0 B"),
        ("virtual", "64 MiB       0 B"),
        ("pooled", "50 MiB    40 MiB"),
    ] {
        assert!(summary.contains(&format!("{sizes}  {}", line(mark))), "{summary}");
    }
    assert!(summary.contains(&format!("at {}, in made_by", line("too much"))), "{summary}");
}

#[test]
fn memory_that_comes_and_goes_is_counted_once() {
    share_cpus(Load::Light);
    for (way, words, in_view) in [
        ("churn", " traced + 301 MiB unexplained", 600.0 + 301.0),
        ("replace", "700 MiB   700 MiB", 700.0 + 300.0),
        ("pool", "640 MiB       0 B", 640.0 + 301.0),
        ("reset", "600 MiB   600 MiB", 600.0 + 300.0),
        ("workers", "900 MiB   900 MiB", 2700.0),
    ] {
        let scene = need!(Scene::with_gpu());
        let summary = scene.record(&Python::system(), &["regrowth.py", way], &[]).summary;
        let memory = scene.view("gpu-memory");
        // NVML may or may not catch a worker.
        let shown = memory.weight(&[if way == "workers" { "[memory] plain" } else { "" }]);
        assert!(summary.contains(words) && shown / MIB == in_view, "{summary}{memory}");
        assert_eq!(
            summary.contains("Failed: cuDevicePrimaryCtxRetain on cuda:7 in"),
            way == "reset"
        );
    }
}

#[test]
fn a_gpu_with_few_long_kernels_is_no_stray() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetProcessUtilization");
    let summary = scene.record(&Python::system(), &["two_gpus.py", "uneven"], &[]).summary;
    assert!(summary.contains("Memory of pid") && !summary.contains("stray"), "{summary}");
}

#[test]
fn ioctls_are_decoded_as_each_driver_lays_them_out() {
    share_cpus(Load::Light);
    for version in ["535.104.05", "575.57.08", "595.45.04"] {
        let mut scene = need!(Scene::with_gpu());
        scene.set("SIMULATED_DRIVER_VERSION", version);
        scene.launch(&Python::system(), &["memory.py"]);
        let mut calls = scene.calls();
        let own = calls.0.extract_if(.., |call| call.get("function").starts_with("nvidiactl 0x"));
        assert_eq!(Vec::from_iter(own.map(|call| call.get("error").to_owned())), ["EFAULT"]);
        calls.assert_equal(&scene.truth(), "ioctl", &["class", "command", "bytes", "status"]);

        let ioctls = scene.view("ioctls");
        let refused = ["[object] video memory (0x40)", "[failed] out of memory (0x51)"];
        assert_eq!(ioctls.weight(&refused), 1.0, "{ioctls}");
        let is_undecoded = |row: &Row| row.leaf() == "[ioctl] NV_ESC_RM_ALLOC";
        assert_eq!(ioctls.weight_where(is_undecoded), 1.0, "{ioctls}");
    }
}

#[test]
fn work_and_memory_follow_each_threads_stack_of_contexts() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("CUDA_VISIBLE_DEVICES", "1,0");
    let summary = scene.record(&Python::system(), &["contexts.py"], &[]).summary;
    let calls = scene.calls();
    let truth = scene.truth();
    calls.assert_equal(&truth, "launch", &["gpu", "kernel"]);
    calls.assert_equal(&truth, "allocate", &["gpu", "bytes"]);
    assert_eq!(
        calls.only("set-up", &frame_at("<module>", "contexts.py", "first")).get("gpu_uuid"),
        UUIDS[1]
    );

    let memory = scene.view("gpu-memory");
    assert_eq!(memory.weight(&["[memory] plain"]), logged_peak(&truth), "{memory}");
    // Three of the six allocations went with their contexts.
    assert!(summary.contains("40 MiB    30 MiB  "), "{summary}");
    assert!(summary.contains("GPU 1 (cuda:0)") && summary.contains("GPU 0 (cuda:1)"), "{summary}");
}

#[test]
fn a_context_that_cannot_be_made_has_its_line_and_its_error() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_GPU_COMPUTE_MODE", "2");
    let summary = scene.record(&Python::system(), &["contexts.py"], &[]).summary;
    let line = frame_at("<module>", "contexts.py", "first");
    assert!(summary.contains("Failed: cuCtxCreate on cuda:0 in pid "), "{summary}");
    assert!(summary.contains(&format!("at {line}: CUDA_ERROR_DEVICE_UNAVAILABLE.")), "{summary}");
}

/// The summary's line on the job's memory on `gpu`, and the one after it.
fn holding(summary: &str, gpu: &str) -> String {
    let mut lines =
        summary.lines().skip_while(|line| !line.starts_with("Memory of") || !line.contains(gpu));
    let mut next = || lines.next().unwrap_or_else(|| panic!("no {gpu} in {summary}"));
    format!("{}\n{}", next(), next())
}

#[test]
fn a_stray_context_has_its_memory_and_its_line() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["rank.py"], &[]).summary;
    let stray = holding(&summary, "GPU 0 (cuda:0)");
    let own = holding(&summary, "GPU 1 (cuda:1)");
    assert!(
        stray.contains("320 MiB at most by NVML = 20 MiB traced + 300 MiB unexplained"),
        "{summary}"
    );
    assert!(
        stray.contains("stray context")
            && stray.contains(&frame_at("<module>", "rank.py", "stray")),
        "{summary}"
    );
    assert!(
        !own.contains("stray") && own.contains(&frame_at("<module>", "rank.py", "own")),
        "{summary}"
    );
}

#[test]
fn a_stray_context_from_before_the_attach_says_so() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["rank.py", "late"], &[]).summary;
    let stray = holding(&summary, "GPU 0 (cuda:0)");
    let own = holding(&summary, "GPU 1 (cuda:1)");
    assert!(
        stray.contains("320 MiB at most by NVML = 0 B traced + 320 MiB unexplained"),
        "{summary}"
    );
    assert!(stray.contains("stray context") && stray.contains("before attach"), "{summary}");
    assert!(!own.contains("stray") && own.contains("= 50 MiB traced (GPU inferred)"), "{summary}");
    assert_eq!(scene.calls().only("launch", "rank.py").get("gpu"), "1 (inferred)");
}

#[test]
fn cudas_numbers_are_joined_to_nvmls_by_uuid_or_are_unknown() {
    share_cpus(Load::Light);
    let by_uuid = format!("{},{}", UUIDS[1], UUIDS[0]);
    for (visible, moment, work, stray) in [
        (None, "early", "GPU 0 (cuda:1)", "GPU 1 (cuda:0)"),
        (Some("1,0"), "early", "GPU 1 (cuda:1)", "GPU 0 (cuda:0)"),
        (Some(&*by_uuid), "late", "GPU 0 (cuda:1)", "GPU 1 (cuda:0)"),
        (Some("1,0"), "late", "GPU 1 (CUDA's number unknown)", "GPU 0 (CUDA's number unknown)"),
    ] {
        let mut scene = need!(Scene::with_gpu());
        scene.set("SIMULATED_GPU_MIXED", "1");
        visible.into_iter().for_each(|list| scene.set("CUDA_VISIBLE_DEVICES", list));
        let summary = scene.record(&Python::system(), &["rank.py", moment], &[]).summary;
        assert!(holding(&summary, work).contains("= 50 MiB traced"), "{summary}");
        assert!(holding(&summary, stray).contains("stray context"), "{summary}");
        assert_eq!(scene.truth().of_kind("launch").last().unwrap().get("gpu"), &work[4..5]);
    }
}

#[test]
fn each_gpus_time_goes_to_the_lines_that_launched_on_it() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["two_gpus.py"], &[]);
    let gpu = scene.view("gpu");
    for (root, mark) in [("GPU 0", "on the first"), ("GPU 1", "on the second")] {
        let own = gpu.weight(&[root, &frame_at("<module>", "two_gpus.py", mark)]);
        assert!(own > 0.5 * SECOND && own == gpu.weight(&[root]), "{gpu}");
    }
    assert_eq!(gpu.weight(&["[launches to any"]), 0.0);
}
