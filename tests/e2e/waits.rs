//! Is all of every thread's time there, in the right state?

use std::{thread::sleep, time::Duration};

use nix::sys::signal::Signal;

use crate::support::*;

matrix!(
    each_wait_has_its_kind_and_each_threads_time_adds_up,
    Load::Exclusive,
    sample: [Python::system()],
    rest: ["3.8", "3.14t"].into_iter().filter_map(Python::conda),
);

fn each_wait_has_its_kind_and_each_threads_time_adds_up(python: Python) {
    let scene = need!(Scene::as_root());
    // The scene may be in memory, where nothing waits for a disk.
    let file = format!("{}/synced", env!("CARGO_TARGET_TMPDIR"));
    let outcome = scene.record(&python, &["states.py", &file], &[]);
    let wall = scene.view("wall");
    let cpu = scene.view("cpu");
    assert_eq!(outcome.job.reports("thread").len(), 10);
    for thread in outcome.job.reports("thread") {
        let work = thread[0];
        let tid = thread[1];
        let [lifetime, clock] = [2, 3].map(|field| thread[field].parse::<f64>().unwrap() * SECOND);
        let what = format!("{work} on {python:?}");
        let is_own =
            |row: &Row| row.id("tid") == Some(tid) && row.has(&format!("{work} (states.py"));
        // It cannot time its own start and end, where it may wait some turns for the GIL.
        let outside = wall.weight_where(|row| {
            row.id("tid") == Some(tid) && row.has("[wait]") && !row.has("live (")
        });
        assert_near(
            &what,
            wall.of_thread(tid, "") - outside.min(20_000.0),
            lifetime,
            0.02 * lifetime,
        );

        let kind = match work {
            "sleeps" => "[wait] sleep",
            "locks" => "[wait] lock",
            "reads_pipe" | "polls_socket" => "[wait] pipe or socket",
            "awaits_child" => "[wait] child process",
            "syncs_file" => {
                assert!(
                    wall.weight_where(|row| is_own(row) && row.has("[wait] disk")) > 0.0,
                    "{wall}"
                );
                continue;
            }
            _ => {
                assert_near(&what, cpu.of_thread(tid, ""), clock, 0.05 * clock);
                continue;
            }
        };
        assert_near(
            &what,
            wall.weight_where(|row| is_own(row) && row.leaf() == kind),
            2.0 * SECOND,
            0.05 * SECOND,
        );
    }
}

python_matrix!(
    two_busy_threads_each_wait_half_the_time_for_the_gil_if_there_is_one,
    Load::Exclusive,
    sample: ["3.7", "3.13t", "3.15"]
);

fn two_busy_threads_each_wait_half_the_time_for_the_gil_if_there_is_one(python: Python) {
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&python, &["rivals.py"], &[]);
    let gil = scene.view("gil");
    let wall = scene.view("wall");
    let has_gil = !python.is_free_threaded();
    assert_eq!(outcome.job.reports("rival").len(), 2);
    for rival in outcome.job.reports("rival") {
        match has_gil {
            true => assert_takes_turns(&wall, |row| row.id("tid") == Some(rival[0])),
            false => assert_eq!(gil.of_thread(rival[0], "compete"), 0.0),
        }
    }
    assert_eq!(gil.weight(&[]), wall.weight(&["[wait] gil"]));
    assert_eq!(outcome.summary.contains("[gil-contention]"), has_gil, "{}", outcome.summary);
}

#[test]
fn a_subinterpreters_threads_have_stacks_and_wait_for_its_own_gil() {
    let scene = need!(Scene::as_root());
    scene.record(&need!(Python::conda("3.14")), &["subinterpreter.py"], &[]);
    assert_takes_turns(&scene.view("wall"), |_| true);
}

/// Where the scheduler puts two rivals on one CPU, part of the other's turn is a wait for that.
#[track_caller]
fn assert_takes_turns(wall: &Folded, is_chosen: impl Fn(&Row) -> bool) {
    let time =
        |leaf| wall.weight_where(|row| is_chosen(row) && row.has("compete") && row.has(leaf));
    let [for_gil, for_cpu] = ["[wait] gil", "[wait] cpu"].map(|leaf| time(leaf) / time(""));
    assert_near("the other's turn", for_gil + for_cpu, 0.5, 0.1);
    assert!(for_gil > 0.2, "{wall}");
}

#[test]
fn a_timed_wait_keeps_its_kind_after_the_job_is_stopped_and_continued() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["timeouts.py"]);
    for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
        job.signal(signal);
        sleep(Duration::from_millis(100));
    }
    scene.attach(&job, &["-d", "0.2s"]).succeed();
    let wall = scene.view("wall");
    for (thread, kind) in [("locks", "lock"), ("polls", "pipe or socket"), ("sleeps", "sleep")] {
        assert_eq!(wall.heaviest(|row| row.has(thread)).leaf(), format!("[wait] {kind}"));
    }
}

#[test]
fn cpu_time_of_threads_too_brief_to_sample_is_reported() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let summary = scene.record(&Python::system(), &["swarm.py", "20"], &["-r", "5"]).summary;
    assert!(summary.contains("in threads too brief to sample"), "{summary}");
    assert!(scene.view("cpu").weight(&["[too brief to sample]"]) > 0.3 * SECOND);
}

#[test]
fn two_processes_on_one_cpu_each_wait_half_the_time_for_it() {
    let scene = need!(Scene::as_root());
    for flags in [&[][..], &["--no-ebpf"]] {
        let job = scene.record(&Python::system(), &["rivals.py", "pinned"], flags).job;
        let wall = scene.view("wall");
        assert_eq!(job.reports("rival").len(), 2);
        for rival in job.reports("rival") {
            let share =
                wall.of_thread(rival[0], "[wait] cpu") / wall.of_thread(rival[0], "compete");
            assert_near(&format!("{flags:?}"), share, 0.5, 0.12);
        }
    }
}

#[test]
fn two_named_threads_keep_their_time_and_calls_beside_200_sleepers() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["crowd.py"], &[]);
    let heavy = "heavy\\x3b rank 3 (tid";
    let light = "лёгкий (tid";
    let cpu = scene.view("cpu");
    let launches = scene.view("launches");
    let wall = scene.view("wall");

    assert_near("their ratio", cpu.weight(&[heavy]) / cpu.weight(&[light]), 3.0, 0.2);
    assert_eq!((launches.weight(&[heavy]), launches.weight(&[light])), (300.0, 100.0));
    assert_eq!(launches.counts(), scene.truth().counts("launch"));
    // They wake only to die, when the process ends.
    assert!(cpu.weight(&["sleeper-"]) < 0.01 * cpu.weight(&[]), "{cpu}");
    assert_eq!(scene.folded().weight(&["sleeper-", "[wait]"]), 0.0);
    let whole = wall.weight(&["MainThread"]);
    for number in 0..200 {
        let waited =
            wall.weight(&[&format!("sleeper-{number} "), "wait (threading.py", "[wait] lock"]);
        assert_near("a sleeper", waited, whole, 0.02 * whole);
    }
}

#[test]
fn waiting_for_a_client_or_for_stdin_is_told_from_other_streams() {
    share_cpus(Load::Light);
    const STREAM: i32 = 7;
    const REQUEST: i32 = 11;
    let scene = need!(Scene::as_root());
    let python = need!(Python::conda("3.12"));
    let check = |how: &str| {
        let waits = scene.contents().waits;
        let requests = ["accepts", "reads_stdin", "asks_for_input"].map(|work| (work, REQUEST));
        let streams = ["reads_pipe", "selects", "receives"].map(|work| (work, STREAM));
        for (work, activity) in requests.into_iter().chain(streams) {
            let own = waits.iter().filter(|wait| wait.1.iter().any(|name| name == work));
            let mut found = Vec::from_iter(own.map(|wait| wait.0));
            found.retain(|activity| [STREAM, REQUEST].contains(activity));
            found.dedup();
            assert_eq!(found, [activity], "{work}, {how}");
        }
    };
    scene.launch(&python, &["requests_awaited.py", "0"]);
    check("launched");
    let job = scene.start(&python, &["requests_awaited.py", "60"]);
    scene.attach(&job, &["--no-ebpf", "-d", "0.2s"]).succeed();
    check("polled");
}
