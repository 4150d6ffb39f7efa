//! `gpuprof dump`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_dump_groups_the_whole_tree_by_stack_and_state() {
    let scene = need!(Scene::as_root());
    for python in one_python_per_layout() {
        let job = scene.start(&python, &["ranks.py"]);
        let pid = job.pid().to_string();
        let dump = |flags: &[&str]| {
            Running::start(scene.gpuprof(&["dump", "-p", &pid]).args(flags)).succeed().stdout
        };
        let text = dump(&[]);
        let native = dump(&["--native"]);
        let all: Value = serde_json::from_str(&dump(&["--json"])).unwrap();
        let job = job.finish();
        let ranks: Vec<u32> =
            job.reports("rank").iter().map(|rank| rank[0].parse().unwrap()).collect();

        let groups = all["groups"].as_array().unwrap();
        let in_state =
            |state: &str| groups.iter().find(|group| group["state"] == state).expect(&text);
        assert_eq!((all["processes"].as_array().unwrap().len(), groups.len()), (5, 4), "{text}");
        assert_eq!(all["processes"][1]["parent_pid"].to_string(), pid);
        let threads = ranks.iter().map(|pid| json!({"pid": pid, "tid": pid, "name": "MainThread"}));
        assert_eq!(in_state("sleep")["threads"], Value::from_iter(threads));
        let frame = &in_state("sleep")["frames"][0];
        let label = format!("{} (ranks.py:{})", frame["function"].as_str().unwrap(), frame["line"]);
        assert_eq!(label, frame_at("meet", "ranks.py", "meets"));
        assert_eq!(frame["file"], source("tests/workloads/ranks.py").to_str().unwrap());
        assert_eq!(in_state("pipe or socket")["frames"][0]["function"], "wait_for_test");

        let spinning = frame_at("spin", "ranks.py", "spins");
        assert!(text.contains("\n3 threads, waiting (sleep)\n") && text.contains(&label), "{text}");
        let (_, running) = text.split_once("1 thread, running\n  spinner (pid ").expect(&text);
        assert_eq!(running.lines().nth(1).unwrap().trim(), spinning);
        assert!(
            !text.contains("[native]")
                && native.contains("[native] ")
                && native.contains("[linux] "),
            "{native}"
        );
    }
}

#[test]
fn a_dump_tells_a_spin_for_the_gpu_from_work_or_says_that_it_cannot() {
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["load.py", "0", "60", "1000000"]);
    job.go();
    std::thread::sleep(std::time::Duration::from_millis(200));
    let dump = [GPUPROF, "dump", "--native", "-p", &job.pid().to_string()];

    let text = scene.run(&dump[1..]).stdout;
    let line = frame_at("<module>", "load.py", "waits");
    for part in ["1 thread, waiting (gpu)", "(libcuda.so.1)", &line] {
        assert!(text.contains(part), "{text}");
    }
    let mut without_ebpf = scene.command("setpriv");
    without_ebpf.arg("--bounding-set=-bpf,-perfmon,-sys_admin").args(dump);
    let limited = Running::start(&mut without_ebpf).succeed();
    assert!(limited.stdout.contains("1 thread, running") && limited.stdout.contains(&line));
    assert!(limited.stderr.contains("spins for the GPU shows as running"), "{}", limited.stderr);
}

#[test]
fn a_dump_of_no_process_is_refused() {
    Scene::new().run(&["dump", "-p", "4194305"]).assert_error(&["no such process"]);
}
