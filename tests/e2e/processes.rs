//! Is the whole job recorded, and nothing else?

use std::{thread::sleep, time::Duration};

use crate::support::*;

fn assert_workers_were_seen(scene: &Scene, outcome: &Outcome, method: &str) {
    let cpu = scene.view("cpu");
    let workers = outcome.job.reports("worker");
    assert_eq!(workers.len(), 2);
    for worker in workers {
        let in_worker = |function: &str| {
            cpu.weight_where(|row| {
                row.id("pid") == Some(worker[1]) && row.has(function) && row.has("burn")
            })
        };
        assert_near(method, in_worker(worker[0]), 0.3 * SECOND, 0.1 * SECOND);
        assert_near(method, in_worker("helper_thread"), 0.2 * SECOND, 0.1 * SECOND);
    }
}

#[test]
fn workers_are_followed_however_they_are_started() {
    let scene = need!(Scene::as_root());
    for method in ["fork", "spawn", "forkserver"] {
        let attached = scene.record(&Python::system(), &["workers.py", method], &[]);
        assert_workers_were_seen(&scene, &attached, method);
        let launched = scene.launch(&Python::system(), &["workers.py", method]);
        assert_workers_were_seen(&scene, &launched, method);
    }
}

#[test]
fn a_process_that_was_already_blocked_shows_where_it_waits() {
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["locked.py"]);
    sleep(Duration::from_millis(200));
    scene.attach(&job, &["-d", "1.5s"]).succeed();

    let folded = scene.folded();
    let line = frame_at("wait_for_lock", "locked.py", "waits here");
    assert_eq!(folded.0.len(), 1, "{folded}");
    assert_near("the wait", folded.weight(&[&line, "[wait] blocked"]), 1.5 * SECOND, 0.2 * SECOND);
}

#[test]
fn other_processes_are_left_out() {
    let scene = need!(Scene::as_root());
    let mut bystander = scene.start(&Python::system(), &["busy.py", "30"]);
    bystander.go();
    let job = scene.start(&Python::system(), &["busy.py", "0.3"]);
    let (pid, recorder) = (job.pid().to_string(), scene.attach(&job, &[]));
    job.succeed();
    recorder.succeed();

    let wall = scene.view("wall");
    assert!(wall.weight(&["burn"]) > 0.0);
    assert_eq!(wall.weight_where(|row| row.id("pid") != Some(&pid)), 0.0, "{wall}");
}

#[test]
fn a_shell_that_becomes_python_is_recorded_as_python() {
    let scene = need!(Scene::as_root());
    let mut command = scene.gpuprof(&["record", "--", "sh", "-c", "sleep 0.1; exec \"$@\"", "sh"]);
    command.arg(Python::system().program).args(workload_arguments(&["busy.py", "0.3"]));
    Running::start(&mut command).succeed();

    let cpu = scene.view("cpu");
    let in_python =
        cpu.weight_where(|row| row.frames[0].contains(" busy.py (pid") && row.has("burn"));
    assert_near("CPU time", in_python, 0.3 * SECOND, 0.1 * SECOND);
}

#[test]
fn inside_a_pid_namespace_the_ids_are_its_own() {
    let scene = need!(Scene::as_root());
    let mut command = scene.command("unshare");
    command.args(["--pid", "--fork", "--mount-proc", GPUPROF, "record", "--"]);
    command.arg(Python::system().program).args(workload_arguments(&["workers.py", "fork"]));
    let job = Running::start(&mut command).succeed();
    assert_workers_were_seen(&scene, &Outcome { summary: job.stderr.clone(), job }, "unshare");
}
