//! `export`, as other people's readers see it.

mod perfetto;
mod readers;

use std::fs;

use readers::Readers;

use crate::{files::frames_of, support::*};

/// The total of a picture, as its root's tooltip gives it.
fn drawn_total(picture: &str) -> f64 {
    let frames = frames_of(picture);
    let root = frames.keys().find_map(|tooltip| tooltip.strip_prefix("all (")).unwrap();
    root.split(' ').next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn every_view_has_one_total_in_folded_svg_and_pprof() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    let [plain, calls, measured] =
        ["", "-calls", "-operations"].map(|kind| fixture(&format!("format-1{kind}.gpuprof")));
    for (file, view, kind) in [
        (&plain, "time", "time/nanoseconds"),
        (&plain, "cpu", "cpu/nanoseconds"),
        (&plain, "wall", "wall/nanoseconds"),
        (&plain, "gpu", "gpu_estimated/nanoseconds"),
        (&plain, "gpu-idle", "gpu_idle_estimated/nanoseconds"),
        (&measured, "gpu", "gpu/nanoseconds"),
        (&measured, "kernels", "kernels/nanoseconds"),
        (&plain, "launches", "launches/count"),
        (&plain, "ioctls", "ioctls/count"),
        (&measured, "copies", "copies/bytes"),
        (&calls, "gpu-memory", "gpu_memory/bytes"),
    ] {
        let folded = readers.folded(&[file, "--view", view]);
        let total = folded.weight(&[]);
        let picture = readers.scene.run(&["flamegraph", file, "--view", view, "-o", "-"]);
        assert_eq!(drawn_total(&picture.stdout), total, "{view}");

        readers.export("pprof", &[file, "--view", view]);
        let raw = readers.pprof(&["-raw"]);
        assert!(raw.contains(&format!("Samples:\n{kind}\n")), "{raw}");
        // Each folded line is rounded to a microsecond.
        let rounding = if kind.ends_with("seconds") { folded.0.len() as f64 / 2.0 } else { 0.0 };
        assert_near(view, readers.pprof_total(&[]), total, rounding);
    }
}

#[test]
fn pprof_has_lines_labels_and_times() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    let file = fixture("format-1.gpuprof");
    let folded = readers.folded(&[&file]);
    let row = folded.heaviest(|row| row.has("forward") && row.id("tid").is_some());
    let line = row.frames.iter().find_map(|frame| frame.strip_prefix("forward (")).unwrap();
    let tid = row.id("tid").unwrap();
    readers.export("pprof", &[&file]);

    let top = readers.pprof(&["-top", "-lines", "-cum", "-nodefraction=0"]);
    let is_line = |printed: &str| {
        printed.contains(" forward /") && printed.ends_with(line.trim_end_matches(')'))
    };
    assert!(top.lines().any(is_line) && top.contains(" <module> /"), "{top}");
    let rounding = folded.0.len() as f64 / 2.0;
    for (label, truth) in [
        (format!("tid=^{tid}$"), folded.of_thread(tid, "")),
        ("gpu_time=estimated".into(), folded.weight(&["GPU 0"])),
    ] {
        assert_near(&label, readers.pprof_total(&["-tagfocus", &label]), truth, rounding);
    }
    let (unit, total) = readers.speedscope("pprof");
    assert_eq!(unit, "nanoseconds");
    assert_near("in speedscope", total / 1000.0, folded.weight(&[]), rounding);

    readers.export("pprof", &[&file, &file, "--merge", "--from", "1", "--to", "2.5"]);
    let raw = readers.pprof(&["-raw"]);
    assert!(raw.contains("Duration: 1.5s") && raw.contains("Time: 20"), "{raw}");
    assert!(raw.contains("thread:[MainThread]") && !raw.contains(tid), "{raw}");
}

#[test]
fn odd_names_keep_one_total_in_gpuprof_inferno_and_speedscope() {
    share_cpus(Load::Busy);
    const JOB: &str = "
import threading
code = 'import time\\nend = time.thread_time() + 0.2\\nwhile time.thread_time() < end: pass'
def work():
    for file in 'a;b 7', 'two\\nlines 8.py':
        exec(compile(code, file, 'exec'), {})
threading.Thread(target=work, name='rank 3').start()
";
    let readers = need!(Readers::new(need!(Scene::as_root())));
    let scene = &readers.scene;
    fs::write(scene.path("job.py"), JOB).unwrap();
    Running::start(&mut scene.gpuprof(&["record", "--", "python3", "job.py"])).succeed();
    for merge in [&[][..], &["--merge"]] {
        let folded = readers.folded(&[&["out.gpuprof"], merge].concat());
        let total = folded.weight(&[]);
        for file in ["<module> (a\\x3bb 7:", "<module> (two\\x0alines 8.py:"] {
            assert!(folded.weight(&["rank", file]) > 0.05 * SECOND, "{folded}");
        }
        let mut inferno = Vec::new();
        let text = scene.read("folded");
        inferno::flamegraph::from_lines(&mut Default::default(), text.lines(), &mut inferno)
            .unwrap();
        assert_eq!(drawn_total(&String::from_utf8(inferno).unwrap()), total);
        assert_eq!(drawn_total(&scene.run(&["flamegraph", "folded", "-o", "-"]).stdout), total);
        assert_eq!(readers.speedscope("folded").1, total);
    }
}

#[test]
fn merged_tables_add_up_like_workers() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let file = fixture("format-1-operations.gpuprof");
    for (format, column) in
        [("calls", "calls"), ("operations", "count"), ("operations", "microseconds")]
    {
        let [apart, merged] = [&file, "--merge"].map(|more| {
            Calls::parse(&scene.run(&["export", &file, more, "--format", format]).stdout)
        });
        let twice = Calls::parse(
            &scene.run(&["export", &file, &file, "--merge", "--format", format]).stdout,
        );
        let sum =
            |table: &Calls| table.0.iter().map(|row| row.get(column).parse::<f64>().unwrap()).sum();
        assert_near(column, sum(&twice), sum(&apart), 0.001);
        assert_eq!(twice.0.len(), merged.0.len());
        assert!(twice.0.iter().all(|row| row.get("pid").is_empty() && row.get("tid").is_empty()));
    }
}

#[test]
fn binary_formats_are_kept_off_a_terminal() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let file = fixture("format-1.gpuprof");
    for (format, fix) in [("pprof", "add -o out.pb.gz"), ("perfetto", "add -o out.pftrace")] {
        let mut python = scene.command("python3");
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", GPUPROF, "export", &file]);
        let screen = Running::start(python.args(["--format", format])).succeed().stdout;
        assert!(screen.contains(fix) && screen.len() < 200, "{screen}");
    }
}
