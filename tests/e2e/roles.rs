//! Helpers with nothing to do, waits in `join`, and time at a prompt explain nothing.

use std::{thread::sleep, time::Duration};

use crate::support::*;

const JOB: &str = "helpers.py";

#[test]
fn the_line_that_works_leads_however_its_idle_helpers_were_started() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let work = frame_at("work", JOB, "work");
    for job in [&["pool", "fork"][..], &["pool", "forkserver"], &["pool", "spawn"], &["executor"]] {
        let outcome = scene.launch(&Python::system(), &[&[JOB], job].concat());
        // The harness beside the job is the user's code too.
        let first = &report(&scene, &["out.gpuprof"])["lines"][0];
        assert_eq!(first["function"], "burn", "{job:?}: {}", outcome.summary);

        let wall = scene.view("wall");
        assert!(wall.weight(&[&work]) > 0.7 * SECOND, "{job:?}");
        assert_eq!(wall.weight(&["<module> (helpers.py", &work]), 0.0, "{job:?}");
        let is_idle = |row: &Row| {
            (row.has("worker (multi") || row.has("_process_worker (")) && row.has("get (")
                || row.has("main (multiprocessing/")
        };
        let is_asleep = |row: &Row| is_idle(row) && row.has("[wait] ") && !row.has("[wait] cpu");
        assert!(wall.weight_where(is_asleep) > SECOND, "{job:?}");
        assert!(scene.folded().weight_where(is_asleep) < 0.05 * SECOND, "{job:?}");
    }
}

#[test]
fn a_gpu_that_idles_during_a_join_waits_for_the_thread_that_is_joined() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let outcome = scene.launch(&Python::system(), &[JOB, "joins"]);
    let finding = &report(&scene, &["out.gpuprof"])["findings"][0];
    assert_eq!(finding["kind"], "gpu-starved", "{}", outcome.summary);
    assert_eq!(finding["line"]["label"], frame_at("fetch", JOB, "fetch"), "{}", outcome.summary);
    let idle = scene.view("gpu-idle");
    assert!(idle.weight(&[]) > SECOND && idle.weight(&["join (", "[wait] lock"]) == 0.0);
}

#[test]
fn time_at_a_prompt_is_neither_start_up_nor_the_jobs_fault() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut record = scene.gpuprof(&["record", "--"]);
    record.arg(Python::system().program).args(workload_arguments(&[JOB, "prompt"]));
    let mut job = Running::start(&mut record);
    job.wait_for_stdout("ready");
    sleep(Duration::from_millis(1200));
    job.go();
    let summary = job.succeed().stderr;

    let report = report(&scene, &["out.gpuprof"]);
    assert_eq!(report["verdict"]["kind"], "starved", "{summary}");
    let verdict = report["verdict"]["text"].as_str().unwrap();
    assert!(verdict.contains("waiting for input (1."), "{summary}");
    let lines = report["lines"].as_array().unwrap();
    let prompt = lines.iter().find(|line| line["blocked_seconds"].as_f64() > Some(1.0)).unwrap();
    assert!(prompt["start_up_seconds"].as_f64() < Some(0.1), "{summary}");
    let starved = &report["findings"][0];
    let host = starved["figures"]["host_seconds"].as_f64().unwrap();
    assert!((1.3..report["seconds"].as_f64().unwrap() - 1.2).contains(&host), "{summary}");
    assert!(!starved["evidence"].to_string().contains("first launch"), "{summary}");
}
