//! Ranks' traces, made up so that every time is known exactly.

use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::support::*;

const LOAD: &str = "train.py(12): load";
const MEET: &str = "torch/distributed/distributed_c10d.py(2800): all_reduce";
const STEP: u32 = 100;

/// Steps in which it loads for so many milliseconds, and waits for the rest.
fn steps(count: usize, loading: u32) -> Vec<(&'static str, u32)> {
    [(LOAD, loading), (MEET, STEP - loading)].repeat(count)
}

/// Each rank's calls follow each other.
fn report_on(scene: &Scene, ranks: [Vec<(&str, u32)>; 4]) -> Value {
    for (rank, calls) in ranks.into_iter().enumerate() {
        let mut time = 0;
        let event = |(name, length): (&str, u32)| {
            time += length * 1000;
            json!({"ph": "X", "cat": "python_function", "pid": 7, "tid": 7, "name": name,
                   "ts": time - length * 1000, "dur": length * 1000})
        };
        let events = Value::from_iter(calls.into_iter().map(event));
        let trace =
            json!({"distributedInfo": {"rank": rank, "world_size": 4}, "traceEvents": events});
        fs::write(scene.path(&format!("{rank}.json")), trace.to_string()).unwrap();
    }
    report(scene, &["."])
}

#[test]
fn the_late_one_is_named_and_a_copy_is_left_out() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    report_on(&scene, [10, 60, 10, 10].map(|loading| steps(10, loading)));
    fs::copy(scene.path("1.json"), scene.path("copy.json")).unwrap();
    let report = report(&scene, &["."]);
    let straggler = finding(&report, "straggler");
    assert_eq!(straggler["rank"], 1);
    assert_near("ten times 50 ms", straggler["seconds_at_stake"].as_f64().unwrap(), 0.5, 0.03);
    assert_at(&straggler["line"], "load (train.py:12)");
    assert!(report["notes"].to_string().contains("copy.json duplicates all or part of ./1.json"));
    for (rank, truth) in [(0, 90.0), (1, 40.0)] {
        let heat = report["ranks"][rank]["waiting_percents"].as_array().unwrap();
        let mean = heat.iter().filter_map(Value::as_f64).sum::<f64>() / heat.len() as f64;
        assert_near("its waits in the heat map", mean, truth, 2.0);
    }
}

#[test]
fn how_ranks_start_and_end_or_are_recorded_neither_makes_nor_hides_a_straggler() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let usual = || steps(100, 70);
    let saves = [usual(), vec![("train.py(40): save", 4000)]].concat();
    assert_names_no_rank(&report_on(&scene, [saves, usual(), usual(), usual()]));
    assert_names_no_rank(&report_on(&scene, [usual(), usual(), steps(40, 70), steps(40, 70)]));

    let meeting = ("torch/distributed/distributed_c10d.py(1500): init_process_group", 10_000);
    let early = || [vec![meeting], usual()].concat();
    for ranks in [
        [early(), early(), usual(), steps(100, 95)],
        [usual(), usual(), steps(40, 70), steps(40, 95)],
    ] {
        assert_eq!(finding(&report_on(&scene, ranks), "straggler")["figures"]["ranks"], json!([3]));
    }
}
