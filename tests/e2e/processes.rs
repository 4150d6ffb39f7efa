//! Is the whole job recorded, and nothing else?

use std::{thread::sleep, time::Duration};

use crate::support::*;

pub fn assert_workers_were_seen(scene: &Scene, outcome: &Outcome, method: &str) {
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
    share_cpus(Load::Busy);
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
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["locked.py"]);
    sleep(Duration::from_millis(200));
    for flags in [&["-d", "1.5s"][..], &["-d", "1.5s", "--no-ebpf"]] {
        scene.attach(&job, flags).succeed();

        let folded = scene.folded();
        let line = frame_at("wait_for_lock", "locked.py", "waits here");
        assert_eq!(folded.0.len(), 1, "{folded}");
        assert_near("the wait", folded.weight(&[&line, "[wait] lock"]), 1.5 * SECOND, 0.2 * SECOND);
    }
}

#[test]
fn other_processes_are_left_out() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let mut bystander = scene.start(&Python::system(), &["busy.py", "30"]);
    bystander.go();
    let job = scene.start(&Python::system(), &["busy.py", "0.3"]);
    let pid = job.pid().to_string();
    let recorder = scene.attach(&job, &[]);
    job.succeed();
    recorder.succeed();

    let wall = scene.view("wall");
    assert!(wall.weight(&["burn"]) > 0.0);
    assert_eq!(wall.weight_where(|row| row.id("pid") != Some(&pid)), 0.0, "{wall}");
}

#[test]
fn a_shell_that_becomes_python_is_recorded_as_python() {
    share_cpus(Load::Busy);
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
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let mut command = scene.command("unshare");
    command.args(["--pid", "--fork", "--mount-proc", GPUPROF, "record", "--"]);
    command.arg(Python::system().program).args(workload_arguments(&["workers.py", "fork"]));
    let job = Running::start(&mut command).succeed();
    assert_workers_were_seen(&scene, &Outcome { summary: job.stderr.clone(), job }, "unshare");
}

#[test]
fn the_recording_follows_execs_into_other_versions_with_no_stale_names() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let [first, second, third] = ["3.12", "3.9", "3.14"].map(Python::conda);
    let first = need!(first);
    let second = need!(second);
    let third = need!(third);
    let later = [&first, &second, &third].map(|python| python.program.to_str().unwrap());
    for flags in [&[][..], &["--no-ebpf"]] {
        scene.record(&first, &[&["execs.py", "0"], &later[..]].concat(), flags);
        let cpu = scene.view("cpu");
        for stage in 0..4 {
            let time = cpu.weight(&["MainThread", &format!("stage_{stage} "), "burn"]);
            assert_near(&format!("stage {stage} with {flags:?}"), time, 0.3 * SECOND, 0.1 * SECOND);
        }
    }
}

#[track_caller]
fn assert_orphans_were_seen(scene: &Scene, flags: &[&str]) {
    let fork = scene.view("cpu").weight(&["detached", "burn"]);
    assert_near(&format!("the fork, with {flags:?}"), fork, 0.4 * SECOND, 0.1 * SECOND);
    let command = scene.view("wall").weight(&["sleep (pid", "[wait] sleep"]);
    assert_near(&format!("the command, with {flags:?}"), command, 0.5 * SECOND, 0.15 * SECOND);
}

#[test]
fn a_detached_child_is_followed_after_its_parent_has_gone() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    for flags in [&[][..], &["--no-ebpf"]] {
        scene.record(&Python::system(), &["orphan.py"], flags);
        assert_orphans_were_seen(&scene, flags);
    }
}

#[test]
fn polling_tells_orphans_from_their_adopters_own_children() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    for group in ["apart", "together"] {
        let reaper = scene.start(&Python::system(), &["reaper.py", group]);
        let job = scene.read("job.pid");
        let mut recorder = Running::start(&mut scene.gpuprof(&["record", "--no-ebpf", "-p", &job]));
        recorder.wait_for_stderr(UNDER_WAY);
        reaper.succeed();
        recorder.succeed();
        if group == "apart" {
            assert_orphans_were_seen(&scene, &["--no-ebpf"]);
        }
        let wall = scene.view("wall");
        assert!(wall.weight(&["detached"]) > 0.0, "{wall}");
        assert_eq!(wall.weight(&["timeout (pid"]), 0.0, "{wall}");
    }
}

fn workers_seen(cpu: &Folded, job: &Finished) -> usize {
    let is_seen = |worker: &&Vec<&str>| {
        let function = format!("worker_{} ", worker[0]);
        cpu.weight_where(|row| row.id("pid") == Some(worker[1]) && row.has(&function)) > 0.0
    };
    job.reports("worker").iter().filter(is_seen).count()
}

#[test]
fn brief_workers_are_seen_and_their_frames_named() {
    let scene = need!(Scene::as_root());
    let job = scene.record(&Python::system(), &["swarm.py", "200"], &[]).job;
    let cpu = scene.view("cpu");
    assert!(workers_seen(&cpu, &job) >= 198, "{cpu}");
    assert!(cpu.weight(&["[un"]) + cpu.weight(&["[stack lost]"]) < 0.01 * cpu.weight(&[]), "{cpu}");
    // Their libraries are still known, too.
    let native = scene.native_view("cpu");
    assert!(
        native.weight(&["burn", "[native] __libc_start_main"]) > 0.99 * native.weight(&["burn"])
    );
}

#[test]
fn processes_that_get_one_pid_in_turn_keep_their_own_names() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let mut command = scene.command("unshare");
    command.args(["--pid", "--fork", "--mount-proc", GPUPROF, "record", "-r", "499", "--"]);
    command.arg(Python::system().program).args(workload_arguments(&["swarm.py", "20", "reuse"]));
    let job = Running::start(&mut command).succeed();
    assert!(
        job.reports("worker").iter().filter(|worker| worker[1] == "500").count() > 15,
        "{}",
        job.stdout
    );
    assert_eq!(workers_seen(&scene.view("cpu"), &job), 20);
}

#[test]
fn a_process_whose_main_thread_has_ended_is_recorded_by_any_of_its_ids() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let assert_seen = || {
        assert_near(
            "CPU time",
            scene.view("cpu").weight(&["afterwards", "burn"]),
            0.4 * SECOND,
            0.1 * SECOND,
        )
    };
    for flags in [&[][..], &["--no-ebpf"]] {
        for when in ["before", "after"] {
            scene.record(&Python::system(), &["headless.py", when], flags);
            assert_seen();
        }
    }

    let job = scene.start(&Python::system(), &["headless.py", "before"]);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap();
    let tid = tasks
        .map(|task| task.unwrap().file_name().into_string().unwrap())
        .find(|tid| *tid != job.pid().to_string());
    let mut recorder = Running::start(&mut scene.gpuprof(&["record", "-p", &tid.unwrap()]));
    recorder.wait_for_stderr(&format!("pid {}: ", job.pid()));
    job.succeed();
    recorder.succeed();
    assert_seen();
}

#[test]
fn a_job_in_its_own_namespaces_gives_one_profile_from_outside_and_inside() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    let python = need!(Python::conda("3.12")).program;
    scene.set("PYTHONHOME", python.ancestors().nth(2).unwrap());
    std::fs::create_dir(scene.path("private")).unwrap();
    // Its interpreter is at a path that only it can see.
    let enter =
        "mount -t tmpfs none private && cp \"$0\" private/python && exec private/python \"$@\"";

    for is_inside in [false, true] {
        let mut command = scene.command("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "sh", "-c", enter]).arg(&python);
        let mut job = Running::start(command.args(workload_arguments(&["busy.py", "30"])));
        job.wait_for_stdout("ready");
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
        let outer = children.trim();
        let folder = format!("--wd={}", scene.path("").display());

        let mut recorder = scene.command("env");
        let pid = if is_inside { "1" } else { outer };
        if is_inside {
            recorder.args(["nsenter", "--target", outer, "--pid", "--mount", &folder]);
        }
        // Everything in a PID namespace dies with its first process, so the recording ends first.
        let mut recorder =
            Running::start(recorder.args([GPUPROF, "record", "-d", "0.3s", "-p", pid]));
        recorder.wait_for_stderr(UNDER_WAY);
        job.go();
        recorder.succeed();

        let cpu = scene.view("cpu");
        let row = cpu.heaviest(|_| true);
        assert_eq!(
            row.frames[..2],
            [format!("python busy.py (pid {pid})"), format!("MainThread (tid {pid})")]
        );
        assert!(row.functions().starts_with("<module> burn"), "{cpu}");
    }
}
