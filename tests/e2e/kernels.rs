//! Kernels' names and shapes, graphs, and the backward pass, on the simulated GPU.

use crate::support::*;

#[test]
fn kernels_have_the_names_that_were_looked_up_and_never_a_stale_one() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["kernels.py"], &["-r", "999"]).summary;
    let mut calls = scene.calls();
    let mut truth = scene.truth();
    calls.0.retain(|call| call.get("error").is_empty());
    calls.assert_equal(&truth, "launch", &["grid", "block", "gpu"]);

    let line = |mark| frame_at("<module>", "kernels.py", mark);
    let mangled = calls.only("launch", &line("mangled"));
    assert_eq!(mangled.get("kernel"), "scale<float>");
    assert_eq!(mangled.get("kernel_in_full"), "void nn::scale<float>(float*, int)");
    let listed = calls.only("launch", &line("listed")).get("kernel");
    assert!(listed.starts_with("(name unknown, from "), "{listed}");
    assert_eq!(calls.only("launch", &line("asked")).get("kernel"), "third");

    let is_plain = |name: &str| !["", "third"].contains(&name) && !name.contains("scale");
    calls.0.retain(|call| is_plain(call.get("kernel_in_full")));
    truth.0.retain(|entry| is_plain(entry.get("kernel")));
    calls.assert_equal(&truth, "launch", &["kernel"]);
    assert_eq!(
        scene.view("launches").weight(&["[cuda] cuLaunchKernelEx", "[kernel] in_library"]),
        6.0
    );
    assert!(summary.contains("24  in_library\n"), "{summary}");
    assert!(
        summary.contains(", 54 launches.") && summary.contains("Failed 5 times: cuLaunchKernel"),
        "{summary}"
    );
    assert_eq!(scene.folded().weight(&[&line("loads"), "[wait] gpu"]), 0.0);
    assert!(scene.view("cpu").weight(&[&line("loads"), "[kernel] lazy"]) > 0.03 * SECOND);
}

/// Attaches late to a job that launches through `libmodel.so`, built with these flags.
fn launches_through_stubs(scene: &Scene, flags: &[&str]) -> Folded {
    let driver = scene.path("driver/libcuda.so.1").display().to_string();
    let shared = ["-O2", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN,--no-as-needed", &driver, "-o"];
    scene.compile(
        "runtime.c",
        &[&shared[..], &["libcudart.so.13", "-Wl,-soname,libcudart.so.13"]].concat(),
    );
    scene.compile("stubs.c", &[&shared[..], &["libmodel.so"], flags].concat());
    scene.record(&Python::system(), &["stubs.py", "./libmodel.so"], &[]);
    let launches = scene.view("launches");
    assert_eq!(launches.weight(&[&frame_at("<module>", "stubs.py", "launches")]), 800.0);
    launches
}

#[test]
fn after_a_late_attach_a_kernel_is_named_by_its_call_or_else_by_its_library() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let linked_in = source("tests/workloads/runtime.c").display().to_string();
    let by_library = "[kernel] (name unknown, from libmodel.so)";
    for flags in
        [&["libcudart.so.13"][..], &["libcudart.so.13", "-fno-plt"], &[&linked_in, "-DLINKED_IN"]]
    {
        let launches = launches_through_stubs(&scene, flags);
        let kernels = ["[kernel] scale<float>", "[kernel] relu", "[kernel] saxpy", by_library];
        assert_eq!(
            kernels.map(|kernel| launches.weight(&[kernel])),
            [200.0, 200.0, 300.0, 100.0],
            "{launches}"
        );
    }
    let stripped = launches_through_stubs(&scene, &[&linked_in, "-DLINKED_IN", "-s"]);
    assert_eq!(stripped.weight(&[by_library]), 800.0, "{stripped}");
}

#[test]
fn captured_work_does_not_run_and_each_replay_is_one_launch() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let summary = scene.record(&Python::system(), &["graphs.py"], &[]).summary;
    let calls = scene.calls();
    let truth = scene.truth();
    calls.assert_equal(&truth, "launch", &[]);
    calls.assert_equal(&truth, "captured", &["bytes"]);

    let launches = scene.view("launches");
    let line = |mark| frame_at("<module>", "graphs.py", mark);
    assert_eq!(launches.weight(&[&line("replays"), "[cuda] cuGraphLaunch"]), 1000.0);
    assert_eq!(["beside", "after"].map(|mark| launches.weight(&[&line(mark)])), [1.0, 1.0]);
    assert_eq!(launches.weight(&[]), 1002.0);
    assert_eq!(scene.view("copies").weight(&[]), 0.0);
    let gpu = scene.view("gpu");
    // The launch beside them may be running too, until a queue's worth of replays has followed it.
    let replays = gpu.weight(&[&line("replays")]);
    let in_doubt = gpu.weight(&["<module> (graphs.py)", NOT_TOLD_APART]);
    assert!(replays > in_doubt && replays + in_doubt == gpu.weight(&[]), "{gpu}");
    assert!(summary.contains("103 calls went into CUDA graphs"), "{summary}");
}

fn build_engine(scene: &Scene) {
    let flags = "-O2 -shared -fPIC -Wl,--no-as-needed driver/libcuda.so.1 -o libengine.so";
    scene.compile("engine.c", &Vec::from_iter(flags.split(' ')));
}

#[test]
fn a_native_threads_launches_stand_under_the_line_that_waits_in_backward() {
    share_cpus(Load::Timed);
    for name in ["", "pt_autograd_0"] {
        let scene = need!(Scene::with_gpu());
        build_engine(&scene);
        let summary = scene.record(&Python::system(), &["backward.py", name], &[]).summary;
        let launches = scene.view("launches");
        assert_eq!(launches.weight(&[]), scene.truth().of_kind("launch").count() as f64);

        let line = |mark| frame_at("<module>", "backward.py", mark);
        let mark = "[inferred] backward pass";
        let hook = frame_at("hook", "backward.py", "hooked");
        assert_eq!(launches.weight(&[&line("first loss"), mark]), 1200.0, "{launches}");
        assert_eq!(launches.weight(&[&line("second loss"), mark]), 440.0, "{launches}");
        assert_eq!(launches.weight(&[mark]), 1640.0, "{launches}");
        let hooked = launches.heaviest(|row| row.has(&hook));
        assert_eq!((hooked.functions().as_str(), hooked.weight), ("<module> backward hook", 40.0));
        assert_eq!(launches.weight(&["prefetch ("]), 200.0);
        assert_eq!(launches.weight_where(|row| row.python_frames().is_empty()), 7.0, "{launches}");

        // No wait stands between the passes, so neither gets any of the GPU's time.
        let gpu = scene.view("gpu");
        assert!(gpu.weight(&[NOT_TOLD_APART]) > 0.0 && gpu.weight(&[mark]) == 0.0, "{gpu}");
        assert!(summary.contains(") [partly inferred]"), "{summary}");
        assert_eq!(scene.folded().weight(&["[native] work (libengine.so)", "[wait] lock"]), 0.0);
    }
}

#[test]
fn the_budget_skips_no_sleep_in_backward() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.is_exact = false;
    build_engine(&scene);
    let summary = scene.record(&Python::system(), &["restless.py"], &["--budget", "0.3%"]).summary;
    assert!(summary.contains("context switches were skipped"), "{summary}");
    let launches = scene.view("launches");
    let line = frame_at("<module>", "restless.py", "loss");
    let placed = launches.weight(&[&line, "[inferred] backward pass"]);
    assert!(placed > 0.99 * launches.weight(&[]), "{launches}");
}
