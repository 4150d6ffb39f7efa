//! Are the Python stacks the true ones?

use crate::support::*;

#[test]
fn a_cpu_split_is_recovered_on_the_right_lines() {
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&Python::system(), &["split.py"], &["-r", "999"]);

    let spent: Vec<f64> =
        outcome.job.reports("spent")[0].iter().map(|s| s.parse().unwrap()).collect();
    let cpu = scene.view("cpu");
    let total = spent.iter().sum::<f64>();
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

python_matrix!(no_stack_mixes_two_call_chains, Load::Timed, sample: ["3.8", "3.15"]);

fn no_stack_mixes_two_call_chains(python: Python) {
    let scene = need!(Scene::as_root());
    scene.record(&python, &["alternate.py", "0.5"], &["-r", "4999"]);
    let cpu = scene.view("cpu");
    assert_eq!(impossible_weight(&cpu), 0.0, "{python:?}: {cpu}");
    assert!(cpu.weight(&["a3"]) > 0.0 && cpu.weight(&["b3"]) > 0.0, "{python:?}: {cpu}");
    assert!(cpu.weight(&["[unreadable]"]) < 0.01 * cpu.weight(&[]), "{python:?}: {cpu}");
}

/// The weight of the stacks that `alternate.py` never has, and that are not marked as damaged.
pub fn impossible_weight(cpu: &Folded) -> f64 {
    let line_of = |function: &str| frame_at("<module>", "alternate.py", &function[..1]);
    cpu.weight_where(|row| {
        let chain = row.functions() + " ";
        let is_real = ["<module> a1 a2 a3 ", "<module> b1 b2 b3 "]
            .iter()
            .any(|real| real.starts_with(&chain))
            && chain
                .split(' ')
                .nth(1)
                .is_none_or(|called| called.is_empty() || row.has(&line_of(called)));
        !is_real && chain.contains(['1', '2', '3']) && !row.has("[unreadable]")
    })
}

python_matrix!(
    the_parent_of_resumed_code_is_whoever_resumed_it,
    Load::Timed,
    sample: ["3.7", "3.14t"]
);

fn the_parent_of_resumed_code_is_whoever_resumed_it(python: Python) {
    let scene = need!(Scene::as_root());
    scene.record(&python, &["resumers.py"], &["-r", "1999"]);
    let cpu = scene.view("cpu");
    let under = |chain: &str| cpu.weight_where(|row| row.functions().contains(chain));
    let what = format!("{python:?}");
    assert_near(&what, under("<module> seldom produce burn"), 8_000.0, 4_000.0);
    assert_near(&what, under("<module> often produce burn"), 800_000.0, 100_000.0);
    assert_near(&what, under("_run light_task step burn"), 50_000.0, 15_000.0);
    assert_near(&what, under("_run heavy_task step burn"), 150_000.0, 30_000.0);
}

#[test]
fn each_greenlet_has_its_own_stack() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let python = Python::at(need!(tool("pytorch/bin/python3")));
    scene.record(&python, &["resumers.py", "greenlets"], &["-r", "999"]);
    let cpu = scene.view("cpu");
    let under = |chain: &str| cpu.weight_where(|row| row.functions().starts_with(chain));
    let inside = under("<lambda> in_greenlet take_turn burn");
    let outside = under("<module> outside_greenlet take_turn burn");
    assert_near("their ratio", inside / outside, 3.0, 0.6);
    assert_eq!(inside + outside, cpu.weight(&["burn"]), "{cpu}");
}

python_matrix!(
    functions_that_take_turns_at_one_address_keep_their_names,
    Load::Timed,
    sample: ["3.9", "3.13"]
);

fn functions_that_take_turns_at_one_address_keep_their_names(python: Python) {
    let scene = need!(Scene::as_root());
    scene.record(&python, &["fleeting.py"], &["-r", "999"]);
    let cpu = scene.view("cpu");
    let missing =
        Vec::from_iter((0..100).filter(|n| cpu.weight(&[&format!("function_{n} ")]) == 0.0));
    assert_eq!(missing, [0; 0], "{python:?}");
}

python_matrix!(
    like_code_that_takes_turns_at_one_address_keeps_its_file,
    Load::Timed,
    sample: ["3.6", "3.12"]
);

fn like_code_that_takes_turns_at_one_address_keeps_its_file(python: Python) {
    let scene = need!(Scene::as_root());
    scene.record(&python, &["cells.py"], &["-r", "999"]);
    let cpu = scene.view("cpu");
    let is_missing = |number: &u32| cpu.weight(&[&format!("<module> (cell_{number}.py")]) == 0.0;
    assert_eq!(Vec::from_iter((10..50).filter(is_missing)), [0; 0], "{python:?}");
}

python_matrix!(
    deep_stacks_are_whole_to_512_frames_and_then_marked,
    Load::Busy,
    sample: ["3.10", "3.14"]
);

fn deep_stacks_are_whole_to_512_frames_and_then_marked(python: Python) {
    let scene = need!(Scene::as_root());
    let outcome = scene.record(&python, &["deep.py"], &["-r", "299"]);
    let cpu = scene.view("cpu");
    for (way, function) in [("plain", "plain"), ("layers", "__call__")] {
        for depth in [100, 500, 1000, 5000] {
            let thread = format!("{way}-{depth}");
            // Some versions limit how deeply C calls may nest.
            if outcome.job.reports("refused").contains(&vec![&thread]) {
                continue;
            }
            let row = cpu
                .heaviest(|row| row.has(&format!("{thread} ")) && row.leaf().starts_with("burn"));
            let calls = |count| format!("{function} ").repeat(count) + "burn";
            if depth < 512 {
                let whole = format!("_bootstrap _bootstrap_inner run descend {}", calls(depth));
                assert_eq!(row.functions(), whole, "{python:?}");
            } else {
                assert_eq!(
                    (row.frames[2].as_str(), row.functions()),
                    ("[truncated]", calls(511)),
                    "{python:?}"
                );
            }
            assert_eq!(row.frames.len(), 2 + (depth + 5).min(513), "{python:?}");
        }
    }
    assert!(outcome.summary.contains("stacks went deeper than 512 frames"), "{}", outcome.summary);
}

#[test]
fn a_broken_chain_of_frames_costs_that_stack_alone() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let summary = scene.record(&need!(Python::conda("3.12")), &["torn.py"], &[]).summary;
    let cpu = scene.view("cpu");
    let stacks: [&[&str]; 3] = [
        &["looped", "[unreadable]"],
        &["dangling", "[unreadable]", "burn"],
        &["MainThread", "whole", "burn"],
    ];
    for stack in stacks {
        assert_near(stack[0], cpu.weight(stack), 0.2 * SECOND, 0.06 * SECOND);
    }
    // A loop is not a deep recursion.
    assert_eq!(cpu.weight(&["looped", "[unreadable]", "damaged"]), 0.0, "{cpu}");
    assert!(
        summary.contains("cut at [unreadable]") && !summary.contains("[truncated]"),
        "{summary}"
    );
}

#[test]
fn a_program_that_is_not_python_is_recorded_with_a_reason() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let count = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done";
    let summary = scene.run(&["record", "-r", "999", "--", "sh", "-c", count]).stderr;
    assert!(summary.contains("No Python frames"), "{summary}");
    assert!(scene.view("cpu").weight(&["sh (pid", "[native] "]) > 0.0);
}
