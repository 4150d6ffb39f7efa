//! Timelines, as Perfetto's trace processor sees them.

use std::fs;

use super::Readers;
use crate::support::*;

/// In microseconds. The outermost slices cover each thread's time once.
const THREAD_TIME: &str =
    "select sum(dur) / 1e3 from slice where depth = 0 and category in ('timed', 'summed')";
const GPU_TIME: &str =
    "select sum(dur) / 1e3 from slice where category in ('kernel', 'copy', 'memset')";

fn counter(function: &str, name: &str) -> String {
    format!(
        "select {function}(value) from counter c join track t on t.id = track_id where name like '{name}%'"
    )
}

#[test]
fn a_timeline_has_the_totals_of_the_views_for_any_selection() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    let file = fixture("format-1-operations.gpuprof");
    let launches = readers.folded(&[&file, "--view", "launches"]);
    let pid = launches.0[0].id("pid").unwrap();
    for flags in [
        &[][..],
        &["--pid", pid, "--native"],
        &["--thread", "MainThread", "--from", "0.55", "--to", "0.83"],
        &[&file],
        &[&file, "--merge"],
    ] {
        let arguments = [&[&*file], flags].concat();
        readers.export("perfetto", &arguments);
        let waits = "select sum(dur) / 1e3 from slice where name = '[wait] gpu'";
        let found = readers.perfetto([THREAD_TIME, waits, GPU_TIME, &counter("sum", "launches")]);
        let views = [("wall", ""), ("wall", "[wait] gpu"), ("kernels", ""), ("launches", "")];
        for (found, (view, frame)) in found.into_iter().zip(views) {
            let folded = readers.folded(&[&arguments[..], &["--view", view]].concat());
            let rounding = if view == "launches" { 0.0 } else { folded.0.len() as f64 };
            assert_near(&format!("{view} {flags:?}"), found, folded.weight(&[frame]), rounding);
        }
    }
}

#[test]
fn a_timeline_from_stdin_has_counters_and_names_what_is_summed() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    let mut export =
        readers.scene.gpuprof(&["export", "-", "--format", "perfetto", "-o", "perfetto"]);
    let mut export = Running::start(&mut export);
    export.send(&fs::read(fixture("format-1.gpuprof")).unwrap());
    export.succeed();
    let [busy, watts, launches, threads, pauses, unmarked, kernels] = readers.perfetto([
        &counter("max", "utilisation"),
        &counter("max", "power"),
        &counter("sum", "launches"),
        "select count(*) from thread t join process p using (upid) \
         where t.name = 'MainThread' and p.name like '%train.py'",
        "select count(*) from slice where category = 'pause'",
        "select count(*) from slice s join track t on t.id = track_id \
         where category = 'summed' and t.name not like '%summed%'",
        "select count(*) from slice where category = 'kernel'",
    ]);
    assert!((50.0..=100.0).contains(&busy) && (50.0..1000.0).contains(&watts), "{busy} {watts}");
    // The job has 50 steps and a forked loader, and its kernels were not measured.
    assert_near("pauses", pauses, 50.0, 3.0);
    assert_eq!([launches, threads, unmarked, kernels], [6000.0, 2.0, 0.0, 0.0]);
}

#[test]
fn real_traces_keep_their_known_kernels_in_perfetto_and_pprof() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    let expected = Calls::parse(&fs::read_to_string(need!(trace("expected.tsv"))).unwrap());
    // Graphs, overlapping streams, Python stacks, and kernels with no launch.
    let names = ["a100-graphs", "a100-nccl", "b200-vllm", "h100-qwen"];
    for name in names.map(|name| format!("{name}.json.gz")) {
        let row = expected.0.iter().find(|row| row.get("file") == name).unwrap();
        let truth = |column| row.get(column).parse::<f64>().unwrap();
        let path = need!(trace(&name));
        let file = path.to_str().unwrap();

        readers.export("perfetto", &[file]);
        let [kernels, time, operations, threads] = readers.perfetto([
            "select count(*) from slice where category = 'kernel'",
            "select sum(dur) / 1e3 from slice where category = 'kernel'",
            "select count(*) from slice where category in ('kernel', 'copy', 'memset')",
            THREAD_TIME,
        ]);
        assert_eq!([kernels, operations], ["kernels", "device_ops"].map(truth), "{name}");
        assert_near(&name, time, truth("kernel_us"), 1.0);
        readers.export("pprof", &[file, "--view", "wall"]);
        assert_near(&name, readers.pprof_total(&[]), threads, 1.0);
        readers.export("pprof", &[file, "--view", "gpu"]);
        assert_near(&name, readers.pprof_total(&[]), truth("busy_us"), truth("busy_us") / 1000.0);
    }
}

#[test]
fn a_timeline_has_the_steps_and_the_memory_of_tensors() {
    share_cpus(Load::Busy);
    let readers = need!(Readers::new(Scene::new()));
    // The long step ends a segment, and the next one repeats its tensors.
    let mut training = Training::of_steps(20);
    training.lengths[9] = 60_000;
    training.write(&readers.scene.path("job.gpuprof"));
    readers.export("perfetto", &["job.gpuprof"]);
    let found = readers.perfetto([
        "select count(*) from slice where category = 'step'",
        "select extract_arg(arg_set_id, 'debug.number') from slice \
         where category = 'step' and dur = 60e9",
        &counter("count", "allocated to tensors"),
        &counter("max", "allocated to tensors on cuda:0"),
        &counter("min", "reserved"),
    ]);
    assert_eq!(found, [19, 10, 20, 120 * MIB, 500 * MIB].map(|figure| figure as f64));
}
