//! `diff`, on folded files, recordings and traces.

use std::fs;

use gpuprof::records::MarkKind;

use crate::{files::frames_of, support::*};

const BEFORE: &str = "\
python a.py (pid 7);MainThread (tid 7);<module> (a.py:30);step (a.py:10) 6000
python a.py (pid 7);MainThread (tid 7);<module> (a.py:30);step (a.py:11) 1000
python a.py (pid 7);MainThread (tid 7);<module> (a.py:30);step (a.py:12);load (a.py:3) 2000
python a.py (pid 7);MainThread (tid 7);<module> (a.py:30);step (a.py:12);mm (/opt/v1/site-packages/np/x.py:5) 500
python a.py (pid 7);Thread-1 (run) (tid 8);run (a.py:20);[wait] gpu 500
";

/// Another PID, thread, interpreter and folder, with lines added above `step` and inside it.
const EDITED: &str = "\
python3.12 a.py (pid 90);MainThread (tid 90);<module> (a.py:36);step (a.py:11) 6000
python3.12 a.py (pid 90);MainThread (tid 90);<module> (a.py:36);step (a.py:12) 1000
python3.12 a.py (pid 90);MainThread (tid 90);<module> (a.py:36);step (a.py:16);load (a.py:4) 2000
python3.12 a.py (pid 90);MainThread (tid 90);<module> (a.py:36);step (a.py:17);mm (/v2/site-packages/np/x.py:9) 500
python3.12 a.py (pid 90);Thread-4 (run) (tid 95);run (a.py:26);[wait] gpu 500
";

/// The table, with one space between cells, and the picture's tooltips.
fn diff(scene: &Scene, arguments: &[&str]) -> (String, Vec<String>) {
    let table = Running::start(scene.gpuprof(&["diff"]).args(arguments)).succeed().stdout;
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
    (Vec::from_iter(rows).join("\n"), frames_of(&scene.read("diff.svg")).into_keys().collect())
}

fn diff_texts(scene: &Scene, texts: [&str; 2], flags: &[&str]) -> (String, Vec<String>) {
    fs::write(scene.path("before"), texts[0]).unwrap();
    fs::write(scene.path("after"), texts[1]).unwrap();
    diff(scene, &[&["before", "after"], flags].concat())
}

#[test]
fn other_ids_folders_names_and_line_numbers_are_no_change() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let longer = EDITED.replace("00\n", "000\n");
    let bare =
        Vec::from_iter(EDITED.lines().map(|line| line.splitn(3, ';').last().unwrap())).join("\n");
    for after in [EDITED, &longer, &bare, &EDITED.replace("a.py", "fixed.py")] {
        let (table, tooltips) = diff_texts(&scene, [BEFORE, after], &[]);
        assert_says(&table, &["no line changed", "shares of each file's total"]);
        assert!(tooltips.iter().all(|tooltip| tooltip.ends_with(", same)")), "{tooltips:#?}");
    }
}

#[test]
fn two_lines_of_one_function_are_told_apart_and_what_vanished_is_drawn() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let after = EDITED.replace(":11) 6000", ":11) 1000").replace(":12) 1000", ":12) 7000");
    let after = after.replace("load (a.py:4)", "<b>&\x1b (a.py:50)");
    let (table, tooltips) = diff_texts(&scene, [BEFORE, &after], &["--per", "run"]);
    let rows = "1 ms 7 ms +6 ms +600% step (a.py:12)\n6 ms 1 ms -5 ms -83% step (a.py:11)\n";
    assert_says(&table, &[rows, "2 ms 0 -2 ms gone load (a.py:3)", "new <b>&\\x1b (a.py:50)"]);
    assert_says(
        &tooltips.join("\n"),
        &["load (a.py:3) (2 ms to 0, gone)", "all (10 ms to 11 ms, +10%)"],
    );
    let frames = frames_of(&scene.read("diff.svg"));
    let is_red = |tooltip| matches!(frames[tooltip], [red, _, blue] if red > blue);
    assert!(
        is_red("step (a.py:12) (1 ms to 7 ms, +600%)")
            && !is_red("step (a.py:11) (6 ms to 1 ms, -83%)")
    );

    let (table, _) = diff_texts(&scene, [BEFORE, &after], &["--steps", "10,20", "--functions"]);
    assert_says(&table, &["750 µs 425 µs -325 µs -43% step (a.py)"]);
}

#[test]
fn time_on_a_whole_function_is_not_paired_with_one_of_its_lines() {
    share_cpus(Load::Light);
    let root = "GPU 0: H100 (estimated);python a.py (pid 7)";
    let before = format!("{root};step (a.py) 3000\n{root};step (a.py:9);g (a.py:20) 1000\n");
    let after = format!("{root};step (a.py:2) 5000\n{root};step (a.py:9);g (a.py:20) 1000\n");
    let (_, tooltips) = diff_texts(&Scene::new(), [&before, &after], &["--per", "run"]);
    let line = tooltips.iter().find(|tooltip| tooltip.starts_with("step (a.py:2)"));
    assert!(line.is_some_and(|line| !line.contains("3 ms")), "{tooltips:#?}");
    assert!(
        tooltips.iter().any(|tooltip| tooltip.starts_with("step (a.py) (3 ms")),
        "{tooltips:#?}"
    );
}

#[test]
fn estimated_gpu_time_is_marked_and_never_ranked_by_line() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let gpu_stacks = |gpu, basis, [first, second]: [u32; 2]| {
        let root = format!("GPU {gpu}: H100 ({basis});python a.py (pid 7)");
        format!(
            "{root};step (a.py:1);f (a.py:7) {first}\n{root};step (a.py:2);g (a.py:9) {second}\n"
        )
    };
    let compare = |before, after| {
        let texts = [gpu_stacks(0, before, [1000, 3000]), gpu_stacks(5, after, [4000, 1000])];
        diff_texts(&scene, [&texts[0], &texts[1]], &["--per", "run"])
    };
    assert_says(&compare("measured", "measured").0, &["1 ms 4 ms +3 ms +300% f (a.py:7)"]);

    let (table, tooltips) = compare("estimated", "estimated");
    assert_says(&table, &["4 ms 5 ms +1 ms +25% GPU time (estimated): busy", "--kernel-times"]);
    assert!(!table.contains("a.py"), "{table}");
    assert!(
        tooltips.contains(&"f (a.py:7) (1 ms to 4 ms, +300%, estimated)".into()),
        "{tooltips:#?}"
    );

    let (table, _) = compare("estimated", "measured");
    for text in [table, scene.read("diff.svg")] {
        assert!(text.contains("was estimated, then measured") && !text.contains("a.py"), "{text}");
    }
}

#[test]
fn flows_are_compared_per_second_and_memory_as_it_is() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let [file, calls] = ["format-1.gpuprof", "format-1-calls.gpuprof"].map(fixture);
    let (table, _) =
        diff(&scene, &[&file, &file, "--view", "launches", "--from", "1", "--to", "3"]);
    let window = scene.run(&["export", &file, "--view", "launches", "--from", "1", "--to", "3"]);
    let rate = (Folded::parse(&window.stdout).weight(&[]) / 2.0).round();
    assert_says(&table.replace(',', ""), &[&format!("{rate}/s {rate}/s 0 same"), "per second"]);

    let (table, _) = diff(&scene, &[&file, &calls, "--view", "gpu-memory"]);
    assert!(table.contains("Amounts are totals") && !table.contains("/s"), "{table}");
    let (table, _) =
        diff(&scene, &[&file, &fixture("format-1-operations.gpuprof"), "--view", "kernels"]);
    assert_says(&table, &["has nothing in this view: kernels are measured only by"]);

    let spy = fixture("foreign/py-spy.txt");
    scene
        .run(&["diff", &file, &spy, "--view", "launches"])
        .assert_error(&["in calls", "in samples"]);
    scene.run(&["diff", &spy, &spy, "--per", "second"]).assert_error(&["how long"]);
    scene.run(&["diff", &spy, &file, "--from", "1"]).assert_error(&["--from"]);
    fs::copy(&spy, scene.path("spy")).unwrap();
    scene.run(&["diff", "spy", "spy", "-o", "spy"]).assert_error(&["overwrite"]);
}

#[test]
fn adding_workers_to_a_real_job_shrinks_the_idle_time_in_its_loader() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let before = need!(trace("v100-resnet50-0-workers.json.gz"));
    let after = need!(trace("v100-resnet50-4-workers.json.gz"));
    let files = [&before, &after].map(|path| path.to_str().unwrap());
    let (table, _) = diff(&scene, &[files[0], files[1], "--view", "gpu-idle", "--per", "run"]);
    let rows = Vec::from_iter(table.lines());
    assert_says(rows[1], &[" -", "GPU time (measured): idle"]);
    assert_says(
        &rows[2..4].join("\n"),
        &[" -", "<module> (resnet50_profiler_api.py:", "dataloader.py"],
    );
}

#[test]
fn own_files_of_one_name_are_told_apart_by_their_folders() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    const MODEL: &str = "import time\ndef forward(seconds):\n    time.sleep(seconds)\n";
    const JOB: &str = "import sys, encoder.model, decoder.model
encoder.model.forward(float(sys.argv[1])) or decoder.model.forward(float(sys.argv[2]))";
    for folder in ["encoder", "decoder"] {
        fs::create_dir(scene.path(folder)).unwrap();
        fs::write(scene.path(folder).join("model.py"), MODEL).unwrap();
    }
    fs::write(scene.path("job.py"), JOB).unwrap();
    for (stem, times) in [("before", ["0.1", "0.4"]), ("after", ["0.4", "0.1"])] {
        let mut record = scene.gpuprof(&["record", "-o", stem, "--"]);
        Running::start(record.arg(Python::system().program).arg("job.py").args(times)).succeed();
    }
    let table = scene.run(&["diff", "before.gpuprof", "after.gpuprof", "--per", "run"]).stdout;
    for (file, sign) in [("encoder/model.py:3", " +"), ("decoder/model.py:3", " -")] {
        assert!(table.lines().any(|row| row.contains(file) && row.contains(sign)), "{table}");
    }
}

#[test]
fn steps_of_one_kind_divide_flows_by_the_count_of_one_rank() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::create_dir(scene.path("ranks")).unwrap();
    for (name, training) in [
        ("short", Training::of_steps(20)),
        ("few", Training::of_steps(4)),
        ("long", Training { lengths: vec![50; 60], ..Training::of_steps(0) }),
        ("launched", Training { start_up: 3000, ..Training::of_steps(40) }),
        ("batches", Training { mark: MarkKind::Batch, ..Training::of_steps(80) }),
        ("ranks/a", Training { processes: 2, ..Training::of_steps(30) }),
        ("ranks/b", Training::of_steps(30)),
    ] {
        training.write(&scene.path(&format!("{name}.gpuprof")));
    }
    let against =
        |after: &str, flags: &[&str]| diff(&scene, &[&["short.gpuprof", after], flags].concat()).0;

    let table = against("long.gpuprof", &[]);
    assert_says(&table, &["40 ms 40 ms 0 same", "(20 steps, then 60), as found by the optimizer"]);
    assert_lacks(&table, &["start-up", "so few"]);
    assert_says(&against("ranks", &[]), &["40 ms 120 ms", "(20 steps, then 30)"]);
    assert_says(&against("few.gpuprof", &[]), &["so few steps"]);
    assert_says(&against("launched.gpuprof", &[]), &["outside the steps", "then 3.0", "start-up"]);

    assert_says(&against("batches.gpuprof", &[]), &["per second", "loader", "--steps 20,80"]);
    assert_says(
        &against(&fixture("format-1.gpuprof"), &[]),
        &["per second", "Only the first has steps"],
    );
    assert_says(&against("long.gpuprof", &["--per", "second"]), &["400 ms/s 800 ms/s"]);
    assert_says(&against("long.gpuprof", &["--steps", "10,10"]), &["80 ms 240 ms", "then 10)."]);
    assert_says(
        &against("long.gpuprof", &["--view", "tensors"]),
        &["120 MiB 160 MiB", "are totals"],
    );
}
