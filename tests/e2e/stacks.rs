//! Are the Python stacks the true ones?

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn a_cpu_split_is_recovered_on_the_right_lines() {
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&Python::system(), &["split.py"], &["-r", "999"]);

    let spent: Vec<f64> =
        outcome.job.reports("spent")[0].iter().map(|s| s.parse().unwrap()).collect();
    let (cpu, total) = (scene.view("cpu"), spent.iter().sum::<f64>());
    for ((mark, share), spent) in
        [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)].iter().zip(spent)
    {
        let line = frame_at("work", "split.py", mark);
        let found = 100.0 * cpu.weight_where(|row| row.leaf() == line) / cpu.weight(&[]);
        assert_near(mark, found, *share, 3.0);
        assert_near(mark, found, 100.0 * spent / total, 2.0);
    }
    assert_near("CPU time", cpu.weight(&[]), total * SECOND, 0.1 * total * SECOND);
    let hottest =
        outcome.summary.lines().skip_while(|line| !line.ends_with("hottest lines")).nth(1);
    assert!(hottest.unwrap().ends_with(&frame_at("work", "split.py", "sixty")));
}

/// Threads blocked before the attach are read by the agent, later ones by the eBPF program.
#[test]
fn every_interpreter_gives_its_own_tracebacks() {
    let scene = need!(Scene::as_root());
    let mut loop_stacks = BTreeSet::new();
    for python in all_pythons(&scene) {
        let outcome = scene.record(&python, &["blocked.py"], &[]);
        let wall = scene.view("wall");
        let threads = outcome.job.reports("thread");
        assert_eq!(threads.len(), 18);
        for thread in threads {
            let [when, tid, traceback] = thread[..] else { panic!("{thread:?}") };
            let rows = wall.0.iter().filter(|row| row.id("tid") == Some(tid));
            let longest = rows.max_by_key(|row| row.weight as u64).unwrap();
            let found = longest.frames[2..].join(";");
            assert_eq!(
                found,
                format!("{traceback};[wait] blocked"),
                "{python:?}, {when} the attach"
            );
            if found.contains("in_loop") {
                loop_stacks.insert(found);
            }
        }
    }
    assert_eq!(loop_stacks.len(), 1, "{loop_stacks:?}");
}

#[test]
fn no_stack_mixes_two_call_chains() {
    let scene = need!(Scene::as_root());
    for python in one_python_per_layout() {
        scene.record(&python, &["alternate.py"], &["-r", "4999"]);
        let cpu = scene.view("cpu");
        for row in cpu.0.iter().filter(|row| row.has("a") || row.has("b")) {
            let names =
                row.python_frames().into_iter().map(|frame| frame.split(' ').next().unwrap());
            let chain = Vec::from_iter(names).join(" ") + " ";
            let is_real =
                ["<module> a1 a2 a3 ", "<module> b1 b2 b3 "].map(|real| real.starts_with(&chain));
            let is_flagged = row.has("[unreadable]");
            assert!(
                is_real.contains(&true) || is_flagged || !chain.contains(['1', '2', '3']),
                "{python:?}: {chain}"
            );
        }
        assert!(cpu.weight(&["a3"]) > 0.0 && cpu.weight(&["b3"]) > 0.0, "{python:?}: {cpu}");
        assert!(cpu.weight(&["[unreadable]"]) < 0.01 * cpu.weight(&[]), "{python:?}: {cpu}");
    }
}

#[test]
fn functions_that_take_turns_at_one_address_keep_their_names() {
    let scene = need!(Scene::as_root());
    for python in one_python_per_layout() {
        scene.record(&python, &["fleeting.py"], &["-r", "999"]);
        let cpu = scene.view("cpu");
        let missing =
            Vec::from_iter((0..100).filter(|n| cpu.weight(&[&format!("function_{n} ")]) == 0.0));
        assert_eq!(missing, [0; 0], "{python:?}");
    }
}

#[test]
fn a_stack_that_is_too_deep_is_marked_and_counted() {
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&Python::system(), &["deep.py"], &[]);
    let cpu = scene.view("cpu");
    let spinning = |name| cpu.0.iter().find(|row| row.has(name) && row.has("burn")).unwrap();

    assert_eq!(spinning("shallow (").python_frames().len(), 502);
    assert_eq!(spinning("deep (").frames[2], "[truncated]");
    assert_eq!(spinning("deep (").python_frames().len(), 512);
    assert!(outcome.summary.contains("stacks were deeper than 512 frames"), "{}", outcome.summary);
}

#[test]
fn a_program_that_is_not_python_is_recorded_with_a_reason() {
    let scene = need!(Scene::as_root());
    let count = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done";
    let summary = scene.run(&["record", "-r", "999", "--", "sh", "-c", count]).stderr;
    assert!(summary.contains("No Python frames"), "{summary}");
    assert!(scene.view("cpu").weight(&["sh (pid", "[native] "]) > 0.0);
}
