//! NVIDIA's own libcuda, and PyTorch.

use std::collections::BTreeSet;

use crate::support::*;

fn assert_every_call_is_seen_and_unchanged(driver: &str) {
    let mut scene = need!(Scene::as_root());
    let library = need!(tool(&format!("{driver}/cuda-compat/libcuda.so.1")));
    scene.set("LD_LIBRARY_PATH", library.parent().unwrap());
    let python = Python::system();
    let workload = ["real_driver.py"];
    let alone = Running::start(python.run(&scene).args(workload_arguments(&workload))).succeed();
    let outcome = scene.launch(&python, &workload);

    assert!(alone.reports("result").contains(&vec!["cuLaunchKernel", "3", "20007"]));
    assert_eq!(outcome.job.stdout, alone.stdout);
    let launches = scene.view("launches");
    let line = |mark| frame_at("<module>", "real_driver.py", mark);
    assert_eq!(launches.weight(&[&line("often"), "[cuda] cuLaunchKernel"]), 20_000.0);
    assert_eq!(launches.weight(&[&line("seldom"), "[cuda] cuLaunchKernel"]), 7.0);
    assert_eq!(launches.weight(&[&line("other launches")]), 3.0);
    assert_eq!(launches.0.len(), 5, "{launches}");
    for call in ["cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH"] {
        assert!(
            scene.folded().weight(&[&line("waits"), &format!("[cuda] {call}"), "[wait] gpu"]) > 0.0
        );
    }
}

#[test]
fn driver_595_is_probed_from_its_first_call() {
    share_cpus(Load::Busy);
    assert_every_call_is_seen_and_unchanged("cuda-595");
}

#[test]
fn driver_575_is_probed_from_its_first_call() {
    share_cpus(Load::Busy);
    assert_every_call_is_seen_and_unchanged("cuda-575");
}

#[test]
fn every_function_in_the_table_is_probed_and_read_rightly_on_both_drivers() {
    share_cpus(Load::Busy);
    let table = std::fs::read_to_string(source("gpuprof/src/probes/libcuda.rs")).unwrap();
    let rows =
        Vec::from_iter(table.split("row(\"").skip(1).map(|row| row.split_once('"').unwrap()));
    let table = BTreeSet::from_iter(rows.iter().map(|&(name, _)| name));
    // The workload leaves cuInit alone.
    let has_no_arguments_read = |name: &str| {
        name != "cuInit" && rows.iter().any(|row| row.0 == name && row.1.contains("Role::Other"))
    };
    let newer = ["cuMemcpy3DWithAttributesAsync", "cuMemcpyWithAttributesAsync"];
    for (driver, lacks) in [("cuda-575", &newer[..]), ("cuda-595", &[])] {
        let mut scene = need!(Scene::as_root());
        let library = need!(tool(&format!("{driver}/cuda-compat/libcuda.so.1")));
        let header = need!(tool("headers/cuda.h"));
        scene.set("LD_LIBRARY_PATH", library.parent().unwrap());
        let workload = ["real_arguments.py", header.to_str().unwrap(), library.to_str().unwrap()];
        let outcome = scene.launch(&Python::system(), &workload);
        let probed = outcome.job.reports("probed");
        let calls = scene.calls();

        let function = |report: &Vec<&str>| report[0].split('_').next().unwrap().to_owned();
        let functions = BTreeSet::from_iter(probed.iter().map(function));
        assert_eq!(
            Vec::from_iter(table.iter().filter(|name| !functions.contains(**name)).copied()),
            lacks
        );

        // The rest only tell gpuprof what handles mean or what is queued, and have no rows.
        let has_rows = |name: &str| {
            let starts =
                ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset", "cuMemAlloc", "cuMemFree"];
            let parts = ["Synchronize", "Query", "MemHost", "MemCreate", "MemRelease", "MemUnmap"];
            let contexts = ["CtxCreate", "CtxDestroy", "PrimaryCtx"];
            starts.iter().any(|start| name.starts_with(start))
                && !name.starts_with("cuLaunchHostFunc")
                || parts.iter().chain(&contexts).any(|part| name.contains(part))
        };
        let mut expected = Vec::new();
        for report in &probed {
            let name = function(report);
            let cells = match has_no_arguments_read(&name) {
                true => [""; 4].join(" "),
                false if has_rows(report[0]) => report[2..].join(" "),
                false => continue,
            };
            assert_ne!(report[1], "0", "{report:?}");
            expected.push(format!("{name} {cells}"));
        }
        let mut found = Vec::new();
        for call in &calls.0 {
            assert!(call.get("error").starts_with("CUDA_ERROR_"), "{call:?}");
            let cells = ["function", "bytes_each", "direction", "grid", "block"]
                .map(|column| call.get(column));
            // An address tells nothing here, since none is a device's.
            let row = cells.join(" ").replace("host to host", "").replace("unknown", "");
            found.extend(std::iter::repeat_n(row, call.count() as usize));
        }
        expected.sort();
        found.sort();
        assert!(expected.len() > 100, "{expected:?}");
        assert_eq!(found, expected);
    }
}

#[test]
fn pytorch_training_shows_its_model_and_its_data_loader_workers() {
    let scene = need!(Scene::as_root());
    let python = Python::at(need!(tool("pytorch/bin/python3")));
    let outcome = scene.record(&python, &["torch_training.py"], &["-r", "499"]);

    let cpu = scene.view("cpu");
    let truth = outcome.job.reports("cpu")[0][0].parse::<f64>().unwrap() * SECOND;
    assert_near("the training loop", cpu.weight(&["MainThread", "train ("]), truth, 0.15 * truth);
    let forward = frame_at("forward", "torch_training.py", "features");
    assert!(
        cpu.weight(&[&forward, "_conv_forward (torch/nn/modules/conv.py:"]) > 0.03 * truth,
        "{cpu}"
    );
    assert!(
        cpu.weight(&[&frame_at("train", "torch_training.py", "backward")]) > 0.1 * truth,
        "{cpu}"
    );

    let in_workers = cpu.0.iter().filter(|row| row.has("_worker_loop (") && row.has("augment ("));
    let workers: BTreeSet<_> = in_workers.map(|row| row.id("pid")).collect();
    assert_eq!(workers.len(), 2);
    assert!(cpu.weight(&["[un"]) < 0.01 * cpu.weight(&[]), "{}", outcome.summary);
    let in_python_threads = cpu.weight(&["MainThread"]);
    // What follows the script's end has no Python stack to find.
    let exiting = cpu.weight_where(|row| {
        row.has("MainThread") && (row.has("[native] Py_Finalize") || row.has("[native] exit "))
    });
    let main_pid = cpu.heaviest(|row| row.has(&forward)).id("pid");
    let rooted = cpu.weight_where(|row| {
        // A worker's stack starts where it leaves its parent's.
        let roots = match row.id("pid") == main_pid {
            true => &["<module> (torch_training.py"][..],
            false => &["_bootstrap (multiprocessing/", "_launch (multiprocessing/"],
        };
        row.has("MainThread") && roots.iter().any(|root| row.frames[2].starts_with(root))
    });
    assert!(
        rooted > 0.99 * (in_python_threads - exiting),
        "{rooted} of {in_python_threads} - {exiting}"
    );
    let native = scene.native_view("cpu");
    assert!(
        native.weight(&["[native frames missing]"]) < 0.05 * native.weight(&[]),
        "{}",
        outcome.summary
    );
    let operators = native.weight(&[&forward, "[native] at::native::"]);
    assert!(operators > 0.8 * native.weight(&[&forward]), "{operators}");
    assert!(scene.run(&["flamegraph", "out.folded"]).status.success());
}
