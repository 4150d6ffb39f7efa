//! `gpuprof dump`.

use std::{
    fs,
    os::unix::process::CommandExt,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::support::*;

python_matrix!(a_dump_groups_the_whole_tree_by_stack_and_state, Load::Busy, sample: ["3.6", "3.13t"]);

fn a_dump_groups_the_whole_tree_by_stack_and_state(python: Python) {
    let scene = need!(Scene::as_root());
    let job = scene.start(&python, &["ranks.py"]);
    let pid = job.pid().to_string();
    let dump = |flags: &[&str]| {
        Running::start(scene.gpuprof(&["dump", "-p", &pid]).args(flags)).succeed().stdout
    };
    let text = dump(&[]);
    let native = dump(&["--native"]);
    let all: Value = serde_json::from_str(&dump(&["--json"])).unwrap();
    let job = job.finish();
    let ranks: Vec<u32> = job.reports("rank").iter().map(|rank| rank[0].parse().unwrap()).collect();

    let groups = all["groups"].as_array().unwrap();
    let in_state = |state: &str| groups.iter().find(|group| group["state"] == state).expect(&text);
    assert_eq!((all["processes"].as_array().unwrap().len(), groups.len()), (5, 4), "{text}");
    assert_eq!(all["processes"][1]["parent_pid"].to_string(), pid);
    let threads = ranks.iter().map(|pid| json!({"pid": pid, "tid": pid, "name": "MainThread"}));
    assert_eq!(in_state("sleep")["threads"], Value::from_iter(threads));
    let frame = &in_state("sleep")["frames"][0];
    let label = format!("{} (ranks.py:{})", frame["function"].as_str().unwrap(), frame["line"]);
    assert_eq!(label, frame_at("meet", "ranks.py", "meets"));
    assert_eq!(frame.get("locals"), None);
    assert_eq!(frame["file"], source("tests/workloads/ranks.py").to_str().unwrap());
    assert_eq!(in_state("pipe or socket")["frames"][0]["function"], "wait_for_test");

    let spinning = frame_at("spin", "ranks.py", "spins");
    assert!(text.contains("\n3 threads, waiting (sleep)\n") && text.contains(&label), "{text}");
    let (_, running) = text.split_once("1 thread, running\n  spinner (pid ").expect(&text);
    assert_eq!(running.lines().nth(1).unwrap().trim(), spinning);
    assert!(
        !text.contains("[native]") && native.contains("[native] ") && native.contains("[linux] "),
        "{native}"
    );
}

#[test]
fn a_dump_tells_a_spin_for_the_gpu_from_work_or_says_that_it_cannot() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["load.py", "0", "60", "1000000"]);
    job.go();
    std::thread::sleep(Duration::from_millis(200));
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
    share_cpus(Load::Light);
    Scene::new().run(&["dump", "-p", "4194305"]).assert_error(&["no such process"]);
}

fn dump_locals(scene: &Scene, job: &Running, flags: &[&str]) -> Finished {
    let mut dump = scene.gpuprof(&["dump", "--locals", "-p", &job.pid().to_string()]);
    Running::start(dump.args(flags)).succeed()
}

fn dump_locals_json(scene: &Scene, job: &Running) -> Value {
    serde_json::from_str(&dump_locals(scene, job, &["--json"]).stdout).unwrap()
}

/// The frames of `function` in all groups, innermost first.
fn frames_of<'a>(dump: &'a Value, function: &str) -> Vec<&'a Value> {
    let groups = dump["groups"].as_array().unwrap().iter();
    let frames = groups.flat_map(|group| group["frames"].as_array().unwrap());
    frames.filter(|frame| frame["function"] == function).collect()
}

/// The value that a variable has in each frame of `function` that has locals.
fn values_of<'a>(dump: &'a Value, function: &str, name: &str) -> Vec<&'a str> {
    let frames = frames_of(dump, function).into_iter();
    let locals = frames.filter_map(|frame| frame["locals"].as_array()).flatten();
    locals
        .filter(|local| local["name"] == name)
        .map(|local| local["value"].as_str().unwrap())
        .collect()
}

/// How often the main thread has gone to sleep. Stopping it would add to that.
fn sleeps_of(pid: u32) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).unwrap().into()
}

python_matrix!(each_frame_has_its_own_locals, Load::Light, sample: ["3.6", "3.10", "3.13", "3.14t", "3.15"]);

fn each_frame_has_its_own_locals(python: Python) {
    let scene = need!(Scene::as_root());
    let job = scene.start(&python, &["variables.py", "plain"]);
    let dump = dump_locals_json(&scene, &job);
    let sleeps = sleeps_of(job.pid());
    let text = dump_locals(&scene, &job, &["--native", "--verbose"]);
    assert_eq!(sleeps_of(job.pid()), sleeps);
    let job = job.succeed();

    if python.is_free_threaded() {
        assert_says(&text.stderr, &["no locals for pid", "lacks free-threaded Python (3.1"]);
        assert_says(&text.stdout, &["2 threads, ", "load (variables.py:"]);
        assert_eq!(frames_of(&dump, "load")[0].get("locals"), Some(&Value::Null));
        return;
    }
    assert_eq!(dump["notes"], json!([]), "{python:?}: {dump:#}");
    assert_lacks(&text.stderr, &["py_spy", "locals"]);
    assert_eq!(job.reports("worker").len(), 2);
    for worker in job.reports("worker") {
        let rank: u32 = worker[0].parse().unwrap();
        let threads =
            |group: &&Value| group["threads"][0]["tid"].as_u64() == worker[1].parse().ok();
        let own = json!({"groups": [dump["groups"].as_array().unwrap().iter().find(threads)]});
        let expected = [
            ("rank", rank.to_string(), true),
            ("path", r#""it's /data/é""#.into(), true),
            ("shards", format!("[{rank}, {}]", rank + 10), true),
            (
                "batch",
                r#"{"size": 32, "rate": 0.5, "shape": (2, 3), "done": False, "labels": None}"#
                    .into(),
                false,
            ),
            ("hostile", r#""\x1b[2J\x9b\u202e\n""#.into(), false),
        ];
        let expected = expected.map(|(name, value, is_argument)| json!({"name": name, "value": value, "is_argument": is_argument}));
        assert_eq!(
            frames_of(&own, "load")[0]["locals"].as_array().unwrap()[1..],
            expected,
            "{python:?}"
        );
        assert_eq!(values_of(&own, "descend", "depth"), ["0", "1", "2"], "{python:?}");
        assert_eq!(values_of(&own, "build", "rank"), [worker[0]], "{python:?}");
    }
    let (_, under_load) = text.stdout.split_once("load (variables.py:").unwrap();
    let lines = Vec::from_iter(under_load.lines().map(str::trim));
    assert!(lines[1].starts_with("arg self = <Worker at 0x"), "{under_load}");
    assert_eq!([lines[2], lines[6]], ["arg rank = 0", r#"var hostile = "\x1b[2J\x9b\u202e\n""#]);
}

#[test]
fn locals_that_look_like_secrets_are_masked() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["variables.py", "secrets"]);
    let dump = dump_locals_json(&scene, &job);
    assert_lacks(&(dump.to_string() + &dump_locals(&scene, &job, &[]).stdout), &["QQQ"]);
    for (name, end) in [
        ("user", r#""me""#),
        ("api_key", r#""***""#),
        (
            "config",
            r#"{"lr": 0.25, "db": {"password": "***", "port": 5432}, "token": ["***", "***"]}"#,
        ),
        ("argv", r#"["train", "--hf-token", "***", "***"]"#),
        ("body", r#""{"user": "me", "secret": ***""#),
        ("cut_url", r#"aaa ***...""#),
        ("cut_text", r#"aaa ***...""#),
        ("too_long", "<unreadable>"),
    ] {
        let values = values_of(&dump, "log_in", name);
        assert!(values[0].ends_with(end), "{name}: {values:?}");
    }
}

#[test]
fn a_running_thread_has_only_the_locals_that_hold_still() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["variables.py", "running"]);
    // A thread that gets no CPU during a dump holds still altogether.
    let mut changing_dumps = 0;
    wait_until("three dumps in which the thread ran", || {
        let dump = dump_locals_json(&scene, &job);
        assert_eq!(values_of(&dump, "alternate", "label"), [r#""busy""#], "{dump:#}");
        assert_ne!(values_of(&dump, "even", "number"), ["1"], "{dump:#}");
        assert_ne!(values_of(&dump, "odd", "number"), ["2"], "{dump:#}");
        changing_dumps += u32::from(values_of(&dump, "alternate", "count") == ["<changing>"]);
        changing_dumps == 3
    });
}

#[test]
fn locals_are_found_in_a_container_with_its_own_pids_and_users() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut command = scene.command("unshare");
    command.args(["--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
    command.arg(Python::system().program).args(workload_arguments(&["variables.py", "plain"]));
    let mut job = Running::start(&mut command);
    job.wait_for_stdout("ready");
    let dump = dump_locals_json(&scene, &job);
    assert_eq!(values_of(&dump, "load", "shards"), ["[0, 10]", "[1, 11]"], "{dump:#}");
}

#[test]
fn a_stuck_data_loader_worker_shows_its_index_and_its_tensor() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let python = Python::at(need!(tool("pytorch/bin/python3")));
    let job = scene.start(&python, &["variables.py", "torch"]);
    let dump = dump_locals_json(&scene, &job);
    let address = scene.read("address");
    assert_eq!(values_of(&dump, "__getitem__", "index"), ["41"], "{dump:#}");
    assert_eq!(values_of(&dump, "__getitem__", "sample"), [format!("<Tensor at {address}>")]);
    assert_eq!(values_of(&dump, "_worker_loop", "worker_id"), ["0"]);
}

/// Starts `variables.py` as a user with no rights, who may not be able to read the repository.
fn start_as_nobody(scene: &Scene, mode: &str) -> Running {
    for file in ["variables.py", "harness.py"] {
        fs::copy(source("tests/workloads").join(file), scene.path(file)).unwrap();
    }
    let mut command = scene.command("/usr/bin/python3");
    let mut job = Running::start(command.args(["variables.py", mode]).uid(NOBODY).gid(NOBODY));
    job.wait_for_stdout("ready");
    job
}

#[test]
fn root_reads_the_locals_of_another_users_job() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = start_as_nobody(&scene, "plain");
    let dump = dump_locals_json(&scene, &job);
    assert_eq!(values_of(&dump, "load", "rank"), ["0", "1"], "{dump:#}");
}

#[test]
fn py_spy_has_only_the_jobs_rights_and_cannot_hang_or_crash_the_dump() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let job = start_as_nobody(&scene, "cyclic");
    for (signal, why) in [(Some(Signal::SIGKILL), "for gpuprof crashed"), (None, "timed out")] {
        let started = Instant::now();
        let dump =
            Running::start(&mut scene.gpuprof(&["dump", "--locals", "-p", &job.pid().to_string()]));
        let is_nobodys = |child: &&str| {
            let status = fs::read_to_string(format!("/proc/{child}/status")).unwrap_or_default();
            status.contains(&format!("Uid:{}\n", format!("\t{NOBODY}").repeat(4)))
                && !status.contains("gpuprof-files")
        };
        let reader = loop {
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", dump.pid()));
            if let Some(child) = children.unwrap().split_whitespace().find(is_nobodys) {
                break Pid::from_raw(child.parse().unwrap());
            }
            assert!(started.elapsed() < Duration::from_secs(30), "py-spy did not run as nobody");
            std::thread::sleep(Duration::from_millis(5));
        };
        kill(reader, signal).unwrap();
        let dump = dump.succeed();
        assert_says(&dump.stdout, &["hold_cycle (variables.py:"]);
        assert_says(&dump.stderr, &[&format!("no locals for pid {}: ", job.pid()), why]);
    }
}
