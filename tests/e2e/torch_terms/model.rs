//! `--model`: ranges, modules and operators under the user's lines.

use std::collections::BTreeSet;

use super::*;

const JOB: &str = "pytorch/ranges.py";
const ROUNDS: f64 = 20.0;

fn exported(stage: &Stage) -> String {
    let mut export = stage.scene.gpuprof(&["export", "out.gpuprof", "--format", "folded"]);
    Running::start(export.args(["--view", "launches", "--model"])).succeed().stdout
}

fn launches(stage: &Stage) -> Folded {
    Folded::parse(&exported(stage))
}

/// The names in a row's frames of one kind, outermost first.
fn names<'a>(row: &'a Row, kind: &str) -> Vec<&'a str> {
    row.frames.iter().filter_map(|frame| frame.strip_prefix(kind)?.strip_prefix(' ')).collect()
}

fn check_training(run: &Run, view: &Folded) {
    let total = view.weight(&[]);
    assert_eq!(total, number(&run.json["recordings"][0]["launches"]), "{view}");
    assert!(view.weight(&["[op] "]) > 0.95 * total, "{view}");
    let is_plumbing = |row: &Row| row.python_frames().iter().any(|frame| frame.contains("torch/"));
    assert_eq!(view.weight_where(is_plumbing), 0.0, "{view}");

    let launches_at = |mark, frames: &[&str]| {
        let rows = run.rows_at(view, mark).into_iter();
        let rows = rows.filter(|row| frames.iter().all(|frame| row.has(frame)));
        rows.map(|row| row.weight).sum::<f64>()
    };
    let steps = number(&run.truth["step_count"]);
    assert_eq!(launches_at("head", &["[op] aten::mm"]), steps, "{view}");
    for row in run.rows_at(view, "head") {
        assert_eq!(names(row, "[module]"), ["Classifier", "Head"], "{view}");
        assert_eq!(names(row, "[range]"), ["forward"], "{view}");
    }
    let in_layer = ["[module] TransformerEncoderLayer", "[module] Linear", "[op] aten::"];
    assert!(launches_at("encoder", &in_layer) >= 2.0 * steps, "{view}");
    assert!(launches_at("backward", &["[op] MmBackward0", "[op] aten::mm"]) >= steps, "{view}");
    assert_eq!(launches_at("backward", &["[range] forward"]), 0.0, "{view}");
    let in_optimizer = launches_at("optimizer", &["[range] Optimizer.step#AdamW.step"]);
    assert!(in_optimizer >= steps && in_optimizer == launches_at("optimizer", &[]), "{view}");
}

#[track_caller]
fn assert_ranges(run: &Run, view: &Folded, mark: &str, ranges: &[&str]) {
    let rows = run.rows_at(view, mark);
    assert_eq!(rows.iter().map(|row| row.weight).sum::<f64>(), ROUNDS, "{mark}:\n{view}");
    for row in rows {
        assert_eq!(names(row, "[range]"), ranges, "{mark}:\n{view}");
    }
}

fn check_nested(run: &Run, view: &Folded) {
    // A range that was opened before the attach has no name to be seen, and its end closes no other.
    let early = &["early", "early nvtx", "within"][if run.is_late { 2 } else { 0 }..];
    assert_ranges(run, view, "within the early ones", early);
    assert_ranges(run, view, "outer", &["outer"]);
    assert_ranges(run, view, "middle", &["outer", "middle"]);
    assert_ranges(run, view, "inner", &["outer", "middle", "inner"]);
    assert_ranges(run, view, "outer again", &["outer"]);
    assert_ranges(run, view, "outside", &[]);
}

#[test]
fn launches_stand_under_their_ranges_modules_and_operators_after_a_late_attach() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    check_training(&stage.attach_late("training"), &launches(&stage));
    check_nested(&stage.attach_late("nested"), &launches(&stage));

    let run = stage.attach_late("crossed");
    let view = launches(&stage);
    assert_ranges(&run, &view, "second alone", &["second"]);
    assert_ranges(&run, &view, "third alone", &["third"]);
}

matrix!(so_they_do_in_a_launched_job, Load::Timed, sample: ["nested"], rest: ["training"]);

fn so_they_do_in_a_launched_job(case: &str) {
    let stage = need!(Stage::new(JOB));
    let check = if case == "nested" { check_nested } else { check_training };
    check(&stage.launch(case), &launches(&stage));
}

#[test]
fn odd_names_of_ranges_stay_one_short_frame_of_text() {
    share_cpus(Load::Busy);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("odd_names");
    let text = exported(&stage);
    let view = Folded::parse(&text);
    for mark in ["odd record_function", "odd nvtx"] {
        let found = run.rows_at(&view, mark).into_iter().flat_map(|row| names(row, "[range]"));
        let found = Vec::from_iter(found);
        assert_eq!(found.len(), 5, "{mark} of {}{view}", run.text);
        assert!(found.iter().all(|name| name.len() < 300), "{found:?}");
        let ends =
            [("long", "ggg"), ("semi", "colon"), ("new", "line"), ("not", "utf"), ("esc", "ape")];
        for (start, end) in ends {
            let is_whole = |name: &&str| name.starts_with(start) && name.contains(end);
            assert!(found.iter().any(is_whole), "no {start} in {found:?}");
        }
    }
    let report = Running::start(&mut stage.scene.gpuprof(&["report", "--model", "out.gpuprof"]));
    for output in [text, report.succeed().stdout] {
        assert_lacks(&output, &["\x1b", &"g".repeat(300)]);
    }
}

#[test]
#[ignore = "long: it takes thousands of names"]
fn a_new_name_for_each_range_does_not_grow_the_output_without_end() {
    share_cpus(Load::Timed);
    let mut stage = need!(Stage::new(JOB));
    let run = stage.attach_late("endless_names");
    let view = launches(&stage);
    let rows = run.rows_at(&view, "endless");
    let made = number(&run.truth["names"]);
    assert_near("launches", rows.iter().map(|row| row.weight).sum(), made, 0.05 * made);
    let kept = BTreeSet::from_iter(rows.iter().flat_map(|row| names(row, "[range]")));
    assert!(kept.contains("request g") && (kept.len() as f64) < 0.75 * made, "{}", kept.len());
}
