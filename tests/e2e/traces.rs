//! `torch.profiler` traces, most of them from real GPUs. None of this needs root.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufWriter, Read, Write},
    path::Path,
};

use crate::support::*;

fn export(scene: &Scene, trace: &Path, flags: &[&str]) -> Finished {
    Running::start(scene.gpuprof(&["export"]).arg(trace).args(flags)).succeed()
}

fn view(scene: &Scene, trace: &Path, view: &str) -> Folded {
    Folded::parse(&export(scene, trace, &["--view", view]).stdout)
}

fn unzipped(path: &Path) -> String {
    let mut json = String::new();
    flate2::read::GzDecoder::new(File::open(path).unwrap()).read_to_string(&mut json).unwrap();
    json
}

#[test]
fn each_real_trace_gives_its_known_counts_and_times() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let table = need!(trace("expected.tsv"));
    let expected = Calls::parse(&fs::read_to_string(table).unwrap());
    assert!(expected.0.len() >= 10);
    for file in &expected.0 {
        let name = file.get("file");
        let truth = |column| file.get(column).parse::<f64>().unwrap();
        let path = need!(trace(name));
        let exported = export(&scene, &path, &["--format", "operations"]);
        assert_eq!(exported.stderr.lines().count(), 1, "{}", exported.stderr);
        let operations = Calls::parse(&exported.stdout);
        let sum = |column, kind: &str, stack: &str| -> f64 {
            let rows = operations.0.iter().filter(|row| row.get("kind").starts_with(kind));
            let rows = rows.filter(|row| row.get("stack").starts_with(stack));
            rows.map(|row| row.get(column).parse::<f64>().unwrap()).sum()
        };
        assert_eq!(sum("count", "kernel", ""), truth("kernels"), "{name}");
        assert_eq!(sum("count", "", ""), truth("device_ops"), "{name}");
        let unlaunched = sum("count", "kernel", "[no launch seen]");
        assert_eq!(unlaunched, truth("kernels_without_launch"), "{name}");
        // The table is in whole microseconds.
        let assert_time =
            |found, truth: f64| assert_near(name, found, truth, (truth / 1000.0).max(0.5));
        assert_time(sum("microseconds", "kernel", ""), truth("kernel_us"));
        assert_time(view(&scene, &path, "gpu").weight(&[]), truth("busy_us"));
    }
}

#[test]
fn a_job_with_no_workers_leaves_the_gpu_idle_in_its_data_loader() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("v100-resnet50-0-workers.json.gz"));
    let idle = view(&scene, &path, "gpu-idle");
    let loader = idle.weight(&["GPU 0: Tesla V100", "__next__ (torch/utils/data/dataloader.py"]);
    assert!(loader > 0.75 * idle.weight(&[]), "{loader} of {}", idle.weight(&[]));
    assert!(idle.heaviest(|_| true).has("[op] enumerate(DataLoader)"));
}

#[test]
fn a_pageable_upload_into_an_empty_queue_is_staging_and_no_wait_for_the_gpu() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    // Each of their uploads began with under 50 µs of work queued, and they have no other copies.
    for name in ["a100-alexnet.json.gz", "v100-resnet50-4-workers.json.gz"] {
        let wall = view(&scene, &need!(trace(name)), "wall");
        assert!(wall.weight(&["[cuda] cudaMemcpyAsync"]) > 56_000.0, "{name}");
        assert_eq!(wall.weight(&["[cuda] cudaMemcpyAsync", "[wait] gpu"]), 0.0, "{name}");
    }
    // Its upload of 3,616 µs began with none, and its download of 125,949 µs with 409 operations.
    let wall = view(&scene, &need!(trace("h100-timesformer.json.gz")), "wall");
    let waited = wall.weight(&["[cuda] cudaMemcpyAsync", "[wait] gpu"]);
    assert_near("the download", waited, 125_949.0, 1.0);
}

#[test]
fn backward_kernels_stand_under_what_called_backward() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    for (name, caller, share) in [
        ("v100-resnet50-0-workers.json.gz", "<module> (resnet50_profiler_api.py:50)", 0.6),
        ("a100-nccl.json.gz", "[op] ## backward ##", 0.5),
        ("a100-graphs.json.gz", "[op] ## backward ##", 0.2),
    ] {
        let gpu = view(&scene, &need!(trace(name)), "gpu");
        let backward = gpu.weight(&["[inferred] backward pass"]);
        assert!(backward > share * gpu.weight(&[]), "{name}: {backward}");
        assert_eq!(gpu.weight(&[caller, "[inferred] backward pass"]), backward, "{name}");
    }
}

#[test]
fn calls_are_counted_and_what_a_trace_lacks_is_said() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("v100-resnet50-0-workers.json.gz"));
    assert_eq!(view(&scene, &path, "launches").weight(&["[kernel] "]), 8772.0);
    // Six batches of 32 images and their labels.
    let bytes = view(&scene, &path, "copies").weight(&["[copy] host to device, pageable"]);
    assert_eq!(bytes, f64::from(6 * 32 * (3 * 224 * 224 * 4 + 8)));
    let calls = Calls::parse(&export(&scene, &path, &["--format", "calls"]).stdout);
    let mut counts = BTreeMap::<_, u64>::new();
    calls.0.iter().for_each(|call| *counts.entry(call.get("kind")).or_default() += call.count());
    let truth = [("copy", 12), ("launch", 8772), ("memset", 312), ("query", 12), ("wait", 13)];
    assert_eq!(counts, truth.into());

    let path = need!(trace("a100-triton.json.gz"));
    for empty in ["cpu", "gil", "ioctls", "gpu-memory"] {
        let Finished { stdout, stderr, .. } = export(&scene, &path, &["--view", empty]);
        assert!(stdout.is_empty() && stderr.contains("is empty: a trace does not"), "{stderr}");
    }
}

#[test]
fn threads_that_only_watch_are_in_the_wall_view_alone() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("h100-bert-small.json.gz"));
    let monitor =
        |name| view(&scene, &path, name).weight(&["threads without ids", "run (tqdm/_monitor.py"]);
    assert!(monitor("wall") > 4000.0 && monitor("time") == 0.0);
}

#[test]
fn a_trace_gives_one_profile_however_it_was_saved() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("h100-bert-small.json.gz"));
    let json = unzipped(&path);
    let clean = export(&scene, &path, &[]).stdout;
    let with_sorted_keys = serde_json::from_str::<serde_json::Value>(&json).unwrap().to_string();
    for variant in [format!("\u{feff}{}", json.replace('\n', "\r\n")), with_sorted_keys] {
        let mut piped = Running::start(&mut scene.gpuprof(&["export", "-"]));
        piped.send(variant.as_bytes());
        assert!(piped.succeed().stdout == clean);
    }
    fs::copy(path, scene.path("host_1.2.pt.trace.json.gz")).unwrap();
    scene.run(&["flamegraph", "host_1.2.pt.trace.json.gz", "--view", "gpu"]);
    let picture = scene.read("host_1.2.svg");
    assert!(picture.contains("H100 80GB HBM3 (measured) (309 µs") && !picture.contains("NVML"));
}

#[test]
fn the_gpus_of_two_ranks_stay_apart() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("a100-alexnet.json.gz"));
    fs::write(scene.path("1.json"), unzipped(&path).replace("\"rank\": 0", "\"rank\": 1")).unwrap();
    let both = Folded::parse(&export(&scene, &path, &["1.json", "--view", "gpu"]).stdout);
    for rank in 0..2 {
        let gpu = format!("GPU 0: NVIDIA A100-PG509-200, rank {rank} (measured)");
        assert_near(&gpu, both.weight(&[&gpu, &format!("python3.10, rank {rank}")]), 66141.0, 1.0);
    }
}

#[test]
fn a_cut_trace_gives_what_is_whole_and_says_so() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("a100-alexnet.json.gz"));
    let zipped = fs::read(path).unwrap();
    let cut = scene.path("cut.json.gz");
    let mut busy = Vec::new();
    for length in (2000..zipped.len()).step_by(1999).chain([zipped.len() - 1]) {
        fs::write(&cut, &zipped[..length]).unwrap();
        let Finished { stdout, stderr, .. } = export(&scene, &cut, &[]);
        assert!(stderr.contains("cut short") && stderr.contains("try: "), "{length}: {stderr}");
        let time = Folded::parse(&stdout);
        // The events end in the file's last hundred bytes.
        assert_eq!(time.weight(&["[idle]"]) > 0.0, length > zipped.len() - 100, "{length}");
        busy.push(
            time.weight_where(|row| row.has("GPU 0") && row.has("[cuda]") && !row.has("[idle]")),
        );
        assert_eq!(stderr.contains("no GPU events"), !stdout.contains("GPU 0"), "{stderr}");
    }
    assert!(busy.is_sorted() && busy[0] == 0.0 && busy[busy.len() - 2] > 0.0, "{busy:?}");
    assert_near("all but the last byte", busy[busy.len() - 1], 66141.0, 1.0);
    for length in [5, 300] {
        fs::write(&cut, &zipped[..length]).unwrap();
        scene.run(&["export", "cut.json.gz"]).assert_error(&["cut short"]);
    }
}

#[test]
fn other_json_is_refused_and_a_folded_file_may_start_with_a_bracket() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    for json in [r#"{"name": "x", "list": [{"a": 1}]}"#, r#"{"traceEvents": []}"#, "[]"] {
        fs::write(scene.path("other.json"), json).unwrap();
        scene.run(&["flamegraph", "other.json"]).assert_error(&["JSON", "export_chrome_trace"]);
    }
    fs::write(scene.path("perf"), "[unknown];foo 3\n").unwrap();
    assert!(scene.run(&["flamegraph", "perf", "-o", "-"]).stdout.contains("foo (3 samples"));
}

#[test]
fn a_trace_from_pytorch_on_the_cpu_has_stacks_and_says_that_it_has_no_gpu_events() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let python = need!(tool("pytorch/bin/python3"));
    let workload = workload_arguments(&["torch_trace.py", "trace.json"]);
    Running::start(scene.command(python).args(workload)).succeed();

    let Finished { stdout, stderr, .. } = export(&scene, &scene.path("trace.json"), &[]);
    assert!(
        stderr.contains("no GPU events") && stderr.contains("ProfilerActivity.CUDA"),
        "{stderr}"
    );
    assert!(!stderr.contains("malformed"), "{stderr}");
    let time = Folded::parse(&stdout);
    let step = frame_at("step", "torch_trace.py", "step");
    let asleep = time.heaviest(|row| row.has("sleep"));
    assert!(asleep.frames.ends_with(&[&step, "[op] load", "sleep (<built-in>)"].map(String::from)));
    assert!(asleep.weight >= 0.2 * SECOND && asleep.has("MainThread"));
    assert!(
        time.weight(&[&step, "backward (torch/autograd", "[op] AddmmBackward0"]) > 0.0,
        "{time}"
    );
    scene.run(&["flamegraph", "trace.json", "--view", "gpu"]).assert_error(&["no GPU events"]);

    let model = Folded::parse(&export(&scene, &scene.path("trace.json"), &["--model"]).stdout);
    for inner in [
        &["[range] load"][..],
        &["[module] Linear", "[op] aten::linear", "[op] aten::addmm"],
        &["[op] AddmmBackward0", "[op] aten::mm"],
    ] {
        let end = [&[&*step], inner].concat().join(";");
        assert!(
            model.weight_where(|row| row.frames.join(";").ends_with(&end)) > 0.0,
            "{end}: {model}"
        );
    }
}

#[test]
fn real_traces_in_a_models_terms_have_their_time_and_no_plumbing() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    for (name, path_to_kernels) in [
        (
            "h100-qwen.json.gz",
            &["[module] Qwen2MLP", "forward (transformers/", "[module] Linear", "[op] aten::mm"][..],
        ),
        (
            "a100-nccl.json.gz",
            &["[range] ## backward ##", "[inferred]", "[op] ConvolutionBackward0"],
        ),
        (
            "v100-resnet50-4-workers.json.gz",
            &["[range] Optimizer.step#SGD.step", "[op] aten::add_"],
        ),
    ] {
        let path = need!(trace(name));
        let model = Folded::parse(&export(&scene, &path, &["--view", "gpu", "--model"]).stdout);
        let plain = view(&scene, &path, "gpu");
        assert_near(name, model.weight(&[]), plain.weight(&[]), 1.0);
        assert!(model.weight(path_to_kernels) > 0.0, "{name}");
        let launched = model.weight(&["[cuda] "]);
        assert!(model.weight(&["[op] ", "[cuda] "]) > 0.95 * launched, "{name}");
        let has_plumbing = |row: &Row| {
            let parts = ["(torch/", "<built-in>", "evaluate_function", "nn.Module"];
            row.frames.iter().any(|frame| parts.iter().any(|part| frame.contains(part)))
                || row
                    .frames
                    .windows(2)
                    .any(|pair| pair[0] == pair[1] && pair[0].starts_with("[op]"))
        };
        assert!(plain.weight_where(has_plumbing) > 0.0, "{name}");
        assert_eq!(model.weight_where(has_plumbing), 0.0, "{name}");
        assert_eq!(plain.weight(&["[range]"]) + plain.weight(&["[module]"]), 0.0, "{name}");

        let report = |flags: &[&str]| {
            Running::start(scene.gpuprof(&["report", "--json"]).arg(&path).args(flags))
                .succeed()
                .stdout
        };
        assert!(report(&["--model"]) == report(&[]), "{name}");
    }
}

#[test]
fn each_export_follows_model_and_a_folded_file_refuses_it() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(trace("h100-bert-small.json.gz"));
    for format in ["folded", "calls", "operations", "pprof", "perfetto"] {
        export(&scene, &path, &["--model", "--format", format, "-o", format]);
        let mut bytes = fs::read(scene.path(format)).unwrap();
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let packed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&*packed).read_to_end(&mut bytes).unwrap();
        }
        let text = String::from_utf8_lossy(&bytes);
        assert!(text.contains("[module] Linear") && text.contains("[op] aten::addmm"), "{format}");
        assert!(!text.contains("_call_impl"), "{format}");
    }
    scene.run(&["flamegraph", "folded", "--model"]).assert_error(&["--model"]);
}

#[test]
fn a_large_trace_is_read_in_less_memory_than_its_size() {
    share_cpus(Load::Busy);
    const STEPS: u32 = 250_000;
    const MEASURE: &str = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n\
                           print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)";
    let scene = Scene::new();
    let mut file = BufWriter::new(File::create(scene.path("large.json")).unwrap());
    let mut event = |before, category, name: &str, step: u32, offset: u32| {
        let time = 1_683_564_901_548_726 + u64::from(step * 8 + offset);
        let duration = 6 - 2 * offset;
        let rest =
            format!(r#""ts": {time}, "dur": {duration}, "args": {{"correlation": {}}}"#, step + 1);
        writeln!(file, r#"{before}{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 1, "tid": 1, {rest}}}"#).unwrap();
    };
    for step in 0..STEPS {
        let method = format!("<built-in method view of Tensor object at 0x7f00{step:08x}>");
        event(if step == 0 { '[' } else { ',' }, "python_function", &method, step, 0);
        event(',', "cuda_runtime", "cudaLaunchKernel", step, 1);
        event(
            ',',
            "kernel",
            "void at::native::vectorized_elementwise_kernel<4, float>(int)",
            step,
            2,
        );
    }
    writeln!(file, "]").and_then(|()| file.flush()).unwrap();

    let mut command = scene.command("python3");
    command.args([
        "-c",
        MEASURE,
        GPUPROF,
        "export",
        "large.json",
        "--view",
        "gpu",
        "-o",
        "out.folded",
    ]);
    let peak: u64 = Running::start(&mut command).succeed().stdout.trim().parse().unwrap();
    let size = scene.path("large.json").metadata().unwrap().len();
    assert!(peak < size, "{peak} bytes for {size}");
    let gpu = scene.folded();
    assert_eq!((gpu.0.len(), gpu.weight(&["Tensor.view"])), (1, f64::from(STEPS * 2)));
}
