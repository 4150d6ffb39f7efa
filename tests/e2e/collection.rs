//! Is garbage collection marked, on the thread that runs it and on no other?

use std::path::Path;

use crate::support::*;

const MARK: &str = "[python] garbage collection";

fn check_marks(scene: &Scene, python: &Python, flags: &[&str], is_readable: bool) {
    let job = scene.record(python, &["collects.py"], &[&["-r", "499"], flags].concat()).job;
    let cpu = scene.view("cpu");
    let wall = scene.native_view("wall");
    let what = format!("{python:?} {flags:?}");
    assert_eq!(job.reports("collected").len(), 2);
    for report in job.reports("collected") {
        let truth = if is_readable { report[1].parse::<f64>().unwrap() * SECOND } else { 0.0 };
        let marked = cpu.weight_where(|row| row.has(report[0]) && row.leaf() == MARK);
        assert_near(&format!("{} on {what}", report[0]), marked, truth, 0.25 * truth);
    }
    for innocent in ["hashes (", "computes (", "burn ("] {
        assert!(cpu.weight(&[innocent]) > 0.05 * SECOND, "{innocent} on {what}: {cpu}");
        assert_eq!(wall.weight(&[innocent, MARK]), 0.0, "{innocent} on {what}: {wall}");
    }
}

const SAMPLE: [&str; 3] = ["3.9", "3.13t", "3.14"];

// 3.7 shows less of its collector, and has a test of its own.
matrix!(
    only_the_thread_that_collects_is_marked_and_for_as_long_as_it_does,
    Load::Busy,
    sample: SAMPLE,
    rest: VERSIONS.into_iter().filter(|version| *version != "3.7" && !SAMPLE.contains(version)),
);

fn only_the_thread_that_collects_is_marked_and_for_as_long_as_it_does(version: &str) {
    let scene = need!(Scene::as_root());
    let is_readable = version != "3.6" && !version.ends_with('t');
    check_marks(&scene, &need!(Python::conda(version)), &[], is_readable);
}

#[test]
fn a_stripped_interpreter_is_marked_with_ebpf_and_without() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    if !Path::new("/usr/bin/python3").exists() {
        return skip("there is no /usr/bin/python3");
    }
    for flags in [&[][..], &["--no-ebpf"]] {
        check_marks(&scene, &Python::at("/usr/bin/python3".into()), flags, true);
    }
}

#[test]
fn python_3_7_is_marked_where_no_other_thread_takes_turns() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let job = scene.record(&need!(Python::conda("3.7")), &["collects.py"], &["-r", "499"]).job;
    let cpu = scene.view("cpu");
    let truth = job.reports("collected")[1][1].parse::<f64>().unwrap();
    assert_near("automatic", cpu.weight(&["automatic", MARK]) / SECOND, truth, 0.25 * truth);
    assert_eq!(cpu.weight(&["hashes (", MARK]) + cpu.weight(&["burn (", MARK]), 0.0, "{cpu}");
}
