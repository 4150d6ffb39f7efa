//! `report` on real GPUs' traces, its JSON, and the flags that choose a part of a recording.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn real(name: &str) -> Option<String> {
    Some(trace(&format!("{name}.json.gz"))?.to_str().unwrap().into())
}

fn sum(rows: &Value, field: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row[field].as_f64().unwrap()).sum()
}

#[test]
fn real_jobs_get_their_verdicts_on_their_own_lines() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let resnet = report(&scene, &[&need!(real("v100-resnet50-0-workers"))]);
    let starved = &resnet["findings"][0];
    assert_eq!(
        (&resnet["verdict"]["kind"], &starved["kind"]),
        (&"starved".into(), &"gpu-starved".into())
    );
    assert!(
        starved["line"]["label"]
            .as_str()
            .unwrap()
            .starts_with("<module> (resnet50_profiler_api.py:42)")
    );
    assert!(starved["line"]["inside"]["file"].as_str().unwrap().ends_with("dataloader.py"));
    let with_workers = report(&scene, &[&need!(real("v100-resnet50-4-workers"))]);
    assert!(
        with_workers["findings"]
            .as_array()
            .unwrap()
            .iter()
            .all(|finding| finding["kind"] != "gpu-starved")
    );

    let bert = report(&scene, &[&need!(real("h100-bert-small"))]);
    assert_eq!(bert["verdict"]["kind"], "launch-bound");
    assert_eq!(bert["findings"][0]["figures"]["launches"], 60);
    assert_eq!(bert["findings"][0]["line"]["function"], "run_on_input");

    let qwen = report(&scene, &[&need!(real("h100-qwen"))]);
    assert_eq!(qwen["verdict"]["kind"], "gpu-bound");
    assert_eq!(qwen["findings"], Value::Array(Vec::new()));
    assert_eq!(qwen["verdict"]["estimated"], false);
}

#[test]
fn a_job_that_prepares_and_then_computes_is_starved_as_a_whole_only() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = need!(real("h100-timesformer"));
    let whole = report(&scene, &[&path]);
    assert_eq!(whole["verdict"]["kind"], "starved");
    assert_eq!(whole["findings"][0]["line"]["inside"]["function"], "preprocess");
    // The trace's table has 158,433 µs of work, and the idle time before the first kernel counts.
    let busy = whole["verdict"]["gpu_busy_percent"].as_f64().unwrap();
    assert_near("busy", busy, 15.8433 / whole["seconds"].as_f64().unwrap(), 0.1);
    assert!(busy < 45.0);

    let late = report(&scene, &[&path, "--from", "0.22"]);
    assert_eq!(late["verdict"]["kind"], "gpu-bound");
    assert_eq!(late["findings"], Value::Array(Vec::new()));
}

#[test]
fn the_tables_of_real_traces_add_up_and_collectives_stand_apart() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let table = need!(trace("expected.tsv"));
    for file in &Calls::parse(&fs::read_to_string(table).unwrap()).0 {
        let name = file.get("file");
        let truth = |column| file.get(column).parse::<f64>().unwrap();
        let report = report(&scene, &[need!(trace(name)).to_str().unwrap()]);
        let assert_time = |found: f64, truth: f64| {
            assert_near(name, found * SECOND, truth, (truth / 1000.0).max(0.5))
        };
        assert_time(sum(&report["lines"], "gpu_seconds"), truth("busy_us"));
        assert_time(sum(&report["kernels"], "seconds"), truth("kernel_us"));
        assert_eq!(sum(&report["kernels"], "launches"), truth("kernels"), "{name}");
        assert_eq!(report["lines"][0]["python_seconds"], Value::Null);
        for kernel in report["kernels"].as_array().unwrap() {
            let is_nccl = kernel["name"].as_str().unwrap().contains("nccl");
            assert!(kernel["collective"] == is_nccl || name.contains("vllm"), "{kernel}");
        }
    }
}

#[test]
fn an_estimate_is_marked_and_ranks_no_line() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = fixture("format-1.gpuprof");
    let report = report(&scene, &[&path]);
    assert_eq!(
        (&report["gpu_time"], &report["verdict"]["estimated"]),
        (&"estimated".into(), &true.into())
    );
    assert_eq!(report["findings"][0]["line"]["function"], "load_batch");
    let lines = report["lines"].as_array().unwrap();
    let row = lines.iter().position(|line| line["gpu_seconds"].as_f64() > Some(2.5)).unwrap();
    assert!(lines[row]["function"] == "step" && lines[row]["line"].is_null(), "{lines:?}");
    assert!(row > 4, "{lines:?}");

    let text = scene.run(&["report", &path]).stdout;
    assert!(
        text.contains("Verdict: GPU starved (estimated)") && text.contains("~2.91 s"),
        "{text}"
    );
    assert!(text.contains("gpuprof record --kernel-times -- /usr/bin/python3 train.py"), "{text}");
    assert!(text.lines().count() < 60, "{text}");
}

#[test]
fn several_files_give_one_report() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = fixture("format-1.gpuprof");
    let next_day = with_clock_ahead(&fs::read(&path).unwrap(), 86_400.0);
    fs::write(scene.path("again.gpuprof"), next_day).unwrap();
    let both = report(&scene, &[&path, "again.gpuprof"]);
    assert_eq!(sum(&both["lines"], "launches"), 12_000.0);
    assert_eq!(both["findings"].as_array().unwrap().len(), 1);
    assert_eq!(both["devices"].as_array().unwrap().len(), 2);
}

#[test]
fn the_parts_of_a_recording_add_up_to_the_whole() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    for (name, cut) in
        [("format-1", "2.05"), ("format-1-calls", "1.7"), ("format-1-operations", "600ms")]
    {
        let path = fixture(&format!("{name}.gpuprof"));
        for view in ["time", "wall", "gpu", "gpu-idle", "kernels", "launches", "copies"] {
            let weight = |flags: &[&str]| {
                let mut export = scene.gpuprof(&["export", &path, "--view", view]);
                let folded = Folded::parse(&Running::start(export.args(flags)).succeed().stdout);
                (folded.weight(&[]), folded.0.len() as f64)
            };
            let [(whole, lines), (early, _), (late, _)] =
                [&[][..], &["--to", cut], &["--from", cut]].map(weight);
            // Each line is rounded to a microsecond.
            let rounding = if ["launches", "copies"].contains(&view) { 0.0 } else { lines };
            assert_near(&format!("{view} of {name}"), early + late, whole, rounding);
            assert!(view != "wall" || early.min(late) > whole / 5.0);
        }
    }
}

#[test]
fn memory_in_a_window_is_what_was_live_there() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    fs::copy(fixture("format-1-calls.gpuprof"), scene.path("out.gpuprof")).unwrap();
    let plain = |flags: &[&str]| {
        let mut export = scene.gpuprof(&["export", "out.gpuprof", "--view", "gpu-memory"]);
        let memory = Folded::parse(&Running::start(export.args(flags)).succeed().stdout);
        memory.weight(&["[gpu] 0", "[memory] plain"]) / f64::from(1 << 20)
    };
    // Its 5,000 MiB come after `cuInit` has taken 0.3 s, and go before the first launch.
    assert_eq!((plain(&["--to", "0.2"]), plain(&["--to", "1"])), (0.0, 5102.0));
    assert!((100.0..200.0).contains(&plain(&["--from", "2"])));
}

#[test]
fn one_process_or_thread_can_be_chosen_and_a_wrong_choice_is_refused() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let path = fixture("format-1-operations.gpuprof");
    let child = report(&scene, &[&path, "--pid", "27954"]);
    assert_eq!(sum(&child["lines"], "launches"), 2000.0);
    assert_eq!(
        Vec::from_iter(child["devices"].as_array().unwrap().iter().map(|device| &device["number"])),
        ["1"]
    );

    // Each process has a second thread, which launches 900 kernels.
    let main = report(&scene, &[&path, "--thread", "MainThread"]);
    assert_eq!(sum(&main["lines"], "launches"), 2200.0);
    let all = report(&scene, &[&path]);
    assert_eq!(main["verdict"]["gpu_busy_percent"], all["verdict"]["gpu_busy_percent"]);

    scene.run(&["report", &path, "--pid", "7"]).assert_error(&["--pid 7", "27944, 27954"]);
    scene
        .run(&["export", &path, "--thread", "main"])
        .assert_error(&["--thread main", "MainThread"]);
    scene
        .run(&["flamegraph", &path, "--from", "1m"])
        .assert_error(&["after the recording's end", "844 ms"]);
    scene.run(&["report", &path, "--from", "0.5", "--to", "0.2"]).assert_error(&["not before"]);
    scene.run(&["report", &fixture("format-1.folded")]).assert_error(&["not a recording"]);
}

#[test]
fn a_recording_that_is_cut_anywhere_gets_a_report_or_a_reason() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let whole = fs::read(fixture("format-1-calls.gpuprof")).unwrap();
    for length in (1..whole.len()).step_by(whole.len() / 40) {
        fs::write(scene.path("cut.gpuprof"), &whole[..length]).unwrap();
        let cut = scene.run(&["report", "cut.gpuprof"]);
        match cut.status.success() {
            true => assert!(
                cut.stderr.contains("cut short") && cut.stdout.contains("Verdict"),
                "{length}"
            ),
            false => cut.assert_error(&["cut.gpuprof"]),
        }
    }

    const HEADER_BYTES: usize = 12;
    fs::write(scene.path("cut.gpuprof"), &whole[..HEADER_BYTES]).unwrap();
    let bare = scene.run(&["report", "cut.gpuprof"]).stdout;
    assert!(bare.contains("No verdict. The recording is cut short"), "{bare}");
    assert!(!bare.contains("libcuda"), "{bare}");
}

#[test]
fn cpu_time_is_split_by_its_kind_and_the_summary_is_the_reports_head() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&Python::system(), &["kinds_of_cpu.py"], &[]);
    let report = report(&scene, &["out.gpuprof", "--thread", "rank 3"]);
    assert_eq!(report["verdict"]["kind"], "no-gpu");
    for (function, kind) in
        [("in_python", "python"), ("in_library", "native"), ("in_kernel", "system")]
    {
        let label = frame_at(function, "kinds_of_cpu.py", kind);
        let line = report["lines"]
            .as_array()
            .unwrap()
            .iter()
            .find(|line| line["label"] == *label)
            .unwrap();
        let truth: f64 = outcome.job.reports(function)[0][0].parse().unwrap();
        assert_near(kind, line[format!("{kind}_seconds")].as_f64().unwrap(), truth, 0.3 * truth);
    }

    let text = scene.run(&["report", "out.gpuprof"]).stdout;
    let head = &text[text.find("Verdict").expect(&text)..text.find("  Python  ").expect(&text)];
    assert!(
        head.contains("Verdict: No GPU used") && outcome.summary.contains(head.trim_end()),
        "{text}"
    );
    assert!(text.contains(r"\x1b[2J\x9b.py"), "{text}");
    let json = scene.run(&["report", "out.gpuprof", "--json"]).stdout;
    assert!(![text, json].concat().contains(['\x1b', '\u{9b}']));
}
