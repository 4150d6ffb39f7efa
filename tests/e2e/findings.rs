//! Does each example of the tutorial raise its finding, on its faulty line, and its twin not?

use std::{fs, path::PathBuf, time::SystemTime};

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;
const MEASURED: &[&str] = &["--kernel-times"];

/// `report --json`, and how the job ended.
struct Report {
    json: Value,
    job: Finished,
}

fn example(name: &str) -> PathBuf {
    source(&format!("examples/tutorial/{}.py", name.replace('-', "_")))
}

fn record(scene: &Scene, flags: &[&str], name: &str, arguments: &[&str]) -> Report {
    // With the default budget, as the tutorial has it.
    let mut command = scene.command(GPUPROF);
    command.arg("record").args(flags).arg("--");
    command.arg(Python::system().program).arg(example(name)).args(arguments);
    // The log takes longer than the launches themselves.
    let job = Running::start(command.env_remove("SIMULATED_GPU_LOG")).finish();
    Report::of(scene, job)
}

/// Gives the next job GPUs with no past, such as a collective that never ended.
fn reset_gpus(scene: &Scene) {
    fs::remove_file(scene.path("timeline")).unwrap();
}

impl Report {
    #[track_caller]
    fn of(scene: &Scene, job: Finished) -> Self {
        let mut command = scene.gpuprof(&["report", "out.gpuprof", "--json"]);
        let json = serde_json::from_str(&Running::start(&mut command).succeed().stdout).unwrap();
        Self { json, job }
    }

    fn head(&self) -> String {
        format!("{}\n{:#}", self.json["verdict"], self.json["findings"])
    }

    fn kinds(&self) -> Vec<&str> {
        let findings = self.json["findings"].as_array().unwrap();
        findings.iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_verdict(&self, kind: &str) {
        assert_eq!(self.json["verdict"]["kind"], kind, "{}", self.head());
    }

    /// The finding of this kind, which must be on the faulty line of the example of that name.
    #[track_caller]
    fn finding(&self, kind: &str) -> &Value {
        let Some(index) = self.kinds().iter().position(|found| *found == kind) else {
            panic!("no {kind} in {}\n{}", self.head(), self.job.stderr)
        };
        let finding = &self.json["findings"][index];
        let file = example(kind);
        let text = fs::read_to_string(&file).unwrap();
        let line = text.lines().position(|line| line.contains("  # fault: ")).unwrap() + 1;
        let place = [&finding["line"]["file"], &finding["line"]["line"]];
        assert_eq!(place, [&json!(file), &json!(line)], "{}", self.head());
        finding
    }

    #[track_caller]
    fn assert_repaired(&self, kind: &str) {
        assert!(self.job.status.success(), "{}", self.job.stderr);
        assert!(!self.kinds().contains(&kind), "{}", self.head());
        assert!(self.json["verdict"]["gpu_busy_percent"].as_f64() > Some(5.0), "{}", self.head());
    }
}

/// Records the example and its twin, and returns the finding.
#[track_caller]
fn check_example(scene: &Scene, kind: &str, verdict: Option<&str>) -> Value {
    let faulty = record(scene, &[], kind, &[]);
    let finding = faulty.finding(kind).clone();
    verdict.inspect(|verdict| faulty.assert_verdict(verdict));
    reset_gpus(scene);
    let twin = record(scene, &[], kind, &["--repaired"]);
    twin.assert_repaired(kind);
    assert!(twin.kinds().is_empty(), "{}", twin.head());
    finding
}

#[track_caller]
fn assert_figure(finding: &Value, name: &str, truth: f64, part: f64) {
    assert_near(name, finding["figures"][name].as_f64().unwrap(), truth, part * truth);
}

#[test]
fn gpu_starved() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "gpu-starved", Some("starved"));
    assert_figure(&finding, "host_seconds", 60.0 * 0.035, 0.15);
    assert_eq!(finding["line"]["inside"]["function"], "fetch");
}

#[test]
fn frequent_sync() {
    let finding = check_example(&need!(Scene::with_gpu()), "frequent-sync", Some("sync-stalled"));
    assert_eq!(finding["figures"]["calls"], 2000);
    assert_figure(&finding, "wait_seconds", 2000.0 * 0.0006, 0.25);
}

#[test]
fn launch_bound() {
    let scene = need!(Scene::with_gpu());
    let finding = check_example(&scene, "launch-bound", Some("launch-bound"));
    // Where uprobe traps are slow, the budget probes these launches in windows.
    assert_figure(&finding, "launches", 50_000.0, 0.3);
    reset_gpus(&scene);
    let exact = record(&scene, &["--budget", "off"], "launch-bound", &[]);
    assert_eq!(exact.finding("launch-bound")["figures"]["launches"], 50_000);
}

#[test]
fn those_three_are_told_apart_by_measured_times_too() {
    let scene = need!(Scene::with_cupti());
    for (kind, verdict) in [
        ("gpu-starved", "starved"),
        ("frequent-sync", "sync-stalled"),
        ("launch-bound", "launch-bound"),
    ] {
        let report = record(&scene, MEASURED, kind, &[]);
        report.assert_verdict(verdict);
        assert_eq!(report.finding(kind)["estimated"], false);
        assert_eq!(report.kinds(), [kind], "{}", report.head());
    }
}

#[test]
fn pageable_copy() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "pageable-copy", None);
    assert_eq!(finding["figures"], json!({"copies": 80, "bytes": 80 * 32 * MIB}));
}

#[test]
fn repeated_copy() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "repeated-copy", None);
    assert_eq!(finding["figures"], json!({"copies": 1200, "bytes_each": 4 * MIB}));
}

#[test]
fn allocation_churn() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "allocation-churn", None);
    assert_eq!(finding["figures"]["allocations"], 200);
    // Nearly all the time in those calls is the kernels' own.
    assert!(finding["seconds_at_stake"].as_f64().unwrap() < 0.4, "{finding:#}");
}

#[test]
fn memory_growth() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "memory-growth", None);
    assert_figure(&finding, "bytes_per_second", (16 * MIB) as f64 / 0.04, 0.2);
}

#[test]
fn stray_context() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "stray-context", None);
    assert_eq!(finding["figures"]["gpu"], "0");
    assert_figure(&finding, "bytes", (300 * MIB) as f64, 0.02);
}

#[test]
fn gil_contention() {
    share_cpus(Load::Timed);
    let finding = check_example(&need!(Scene::with_gpu()), "gil-contention", Some("gil-bound"));
    // Each step loses the GIL once or twice, for a switch interval of 5 ms.
    assert_figure(&finding, "wait_seconds", 250.0 * 0.009, 0.5);
}

#[test]
fn throttled() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    record(&scene, &[], "throttled", &["--repaired"]).assert_repaired("throttled");
    scene.set("SIMULATED_NVML_THROTTLE", "4");
    let report = record(&scene, &[], "throttled", &[]);
    let finding = report.finding("throttled");
    assert!(finding["figures"]["reason"].as_str().unwrap().contains("power"), "{finding}");
    let lost = 1.6 * (1.0 - 1410.0 / 1980.0);
    assert_near("at stake", finding["seconds_at_stake"].as_f64().unwrap(), lost, 0.3 * lost);
}

#[test]
fn shared_gpu() {
    let scene = need!(Scene::with_gpu());
    let mut command = Python::system().run(&scene);
    let neighbour = Running::start(command.arg(example("healthy")).arg("--forever"));
    let report = record(&scene, &[], "shared-gpu", &[]);
    assert_eq!(report.finding("shared-gpu")["figures"]["pids"], json!([neighbour.pid()]));
    record(&scene, &[], "shared-gpu", &["--repaired"]).assert_repaired("shared-gpu");
}

#[test]
fn a_hang_of_four_ranks_groups_the_three_that_spin_and_names_the_odd_one() {
    let scene = need!(Scene::with_gpu());
    let finding = check_example(&scene, "hang", Some("hung"));
    let pids = |name: &str| {
        Vec::from_iter(finding["figures"][name].as_array().unwrap().iter().map(Value::as_u64))
    };
    let alike = pids("pids");
    let odd = pids("odd_pids");
    assert_eq!((alike.len(), odd.len()), (3, 1), "{finding:#}");
    assert!(!alike.contains(&odd[0]));
    // The timeout, less starting CUDA and five steps.
    assert_figure(&finding, "seconds_since_launch", 2.9, 0.15);
    let evidence = finding["evidence"].to_string();
    for part in ["waiting for the GPU", "cuStreamSynchronize", "waiting for a lock", "% busy"] {
        assert!(evidence.contains(part), "no {part:?} in {finding:#}");
    }
}

#[test]
fn a_worker_that_is_killed_in_its_wait_is_named_however_long_it_waits_for_a_cpu() {
    let scene = need!(Scene::with_gpu());
    let mut record = scene.gpuprof(&["record", "--"]);
    record.arg(Python::system().program).args(workload_arguments(&["slow_deaths.py"]));
    let report = Report::of(&scene, Running::start(&mut record).succeed());
    report.assert_verdict("hung");

    let killed = report.job.stdout.split_whitespace().map(|pid| pid.parse::<u32>().unwrap());
    let hang = &report.json["findings"][0];
    assert_eq!(hang["figures"]["odd_pids"], json!(Vec::from_iter(killed)), "{}", report.head());
    let stuck = frame_at("wait_for_lock", "slow_deaths.py", "stuck");
    assert!(hang["line"]["label"].as_str().unwrap().starts_with(&stuck), "{}", report.head());
}

#[test]
fn a_stall_names_garbage_collection_and_its_wall_clock_time() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let report = record(&scene, &[], "stall", &[]);
    let pause = &report.finding("stall")["figures"]["pauses"][0];
    assert_eq!(pause["garbage_collection"], true, "{}", report.head());

    let said = report.job.stdout.trim().strip_prefix("Collected for ").unwrap();
    let (seconds, start) = said.split_once(" s from ").unwrap();
    let [seconds, start] = [seconds, start].map(|number| number.parse::<f64>().unwrap());
    let clock = humantime::parse_rfc3339(pause["wall_clock"].as_str().unwrap()).unwrap();
    let clock = clock.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    // The pause starts at the last launch, a step's 40 ms before the collection.
    assert_near("its start", clock, start - 0.04, 0.02);
    assert_near("its length", pause["seconds"].as_f64().unwrap(), seconds + 0.04, 0.02);
    let twin = record(&scene, &[], "stall", &["--repaired"]);
    twin.assert_repaired("stall");
    // Loading its rows idles the GPU, but its waits at each step have no part in that.
    twin.assert_repaired("frequent-sync");
}

#[test]
fn out_of_memory_says_whether_a_retry_succeeded() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let neighbour = scene.start(&Python::system(), &["load.py", "0", "0", "1"]);
    for (arguments, retries) in [(&[][..], false), (&["--retry"], true)] {
        let report = record(&scene, &[], "out-of-memory", arguments);
        let finding = report.finding("out-of-memory");
        assert_eq!(report.job.status.success(), retries);
        assert_eq!(finding["figures"]["retry_succeeded"], retries);
        assert_eq!(finding["figures"]["bytes"], 2048 * MIB);
        assert_eq!(finding["figures"]["other_pids"], json!([neighbour.pid()]));
        assert!(finding["evidence"].to_string().contains("to 14.0 GiB"), "{finding:#}");
    }
    record(&scene, &[], "out-of-memory", &["--repaired"]).assert_repaired("out-of-memory");
}

#[test]
fn a_healthy_job_has_no_finding() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for flags in [&[], MEASURED] {
        let report = record(&scene, flags, "healthy", &[]);
        report.assert_verdict("gpu-bound");
        assert_eq!(report.json["verdict"]["estimated"], flags.is_empty());
        assert!(report.kinds().is_empty(), "{}", report.head());
    }
}

#[test]
fn two_ranks_that_mostly_exchange_gradients_are_communication_bound() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_cupti());
    for flags in [&[], MEASURED] {
        let report = record(&scene, flags, "communication", &[]);
        report.assert_verdict("communication-bound");
        assert_eq!(report.json["verdict"]["estimated"], flags.is_empty(), "{}", report.job.stderr);
        let kernels = report.json["kernels"].as_array().unwrap().iter();
        let kernels = Vec::from_iter(
            kernels.map(|kernel| json!([kernel["name"], kernel["collective"], kernel["launches"]])),
        );
        assert_eq!(kernels, [json!(["all_reduce", true, 240]), json!(["spin", false, 80])]);
        reset_gpus(&scene);
    }
}

#[test]
fn a_job_without_cuda_uses_no_gpu() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = scene.launch(&Python::system(), &["workers.py", "fork"]).job;
    Report::of(&scene, job).assert_verdict("no-gpu");
}

#[test]
fn a_server_that_waits_for_requests_is_neither_starved_nor_hung() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let check = |report: Report| {
        report.assert_verdict("waiting");
        assert!(report.kinds().is_empty(), "{}", report.head());
    };
    check(record(&scene, &[], "server", &[]));
    for way in ["asyncio", "accept", "input"] {
        let job = scene.start(&Python::system(), &["servers.py", way]);
        check(Report::of(&scene, scene.attach(&job, &["-d", "2s"]).succeed()));
    }
}

#[test]
fn an_event_loop_an_import_or_a_heartbeat_is_no_excuse() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    for (way, verdict) in [("asyncio", "starved"), ("import", "starved"), ("heartbeat", "hung")] {
        let mut record = scene.gpuprof(&["record", "-d", "3s", "--"]);
        record.arg(Python::system().program).args(workload_arguments(&["disguised.py", way]));
        let job = Running::start(&mut record).succeed();
        Report::of(&scene, job).assert_verdict(verdict);
    }
}

fn launch_workload(scene: &Scene, workload: &[&str]) -> Report {
    let mut record = scene.command(GPUPROF);
    record.args(["record", "--"]).arg(Python::system().program).args(workload_arguments(workload));
    Report::of(scene, Running::start(&mut record).finish())
}

#[test]
fn a_listener_makes_a_job_a_server_only_if_its_work_comes_from_there() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let ways = ["prefetches", "reads_stdin", "deadlocks", "serves"];
    let verdicts = ways
        .map(|way| launch_workload(&scene, &["listeners.py", way]).json["verdict"]["kind"].take());
    assert_eq!(verdicts, ["starved", "starved", "hung", "waiting"]);

    let job = scene.start(&Python::system(), &["listeners.py", "idles"]);
    let report = Report::of(&scene, scene.attach(&job, &["-d", "2s"]).succeed());
    report.assert_verdict("unknown");
    assert_eq!(report.kinds(), ["long-wait"], "{}", report.head());
}

#[test]
fn a_hang_is_named_however_long_the_killed_job_takes_to_end() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let stuck = frame_at("<module>", "slow_exits.py", "stuck");
    for way in ["handler", "interrupt", "memory"] {
        let report = launch_workload(&scene, &["slow_exits.py", way]);
        report.assert_verdict("hung");
        let line = report.json["findings"][0]["line"]["label"].as_str().unwrap();
        assert!(line.starts_with(&stuck), "{way}: {}", report.head());
    }
}

#[test]
fn a_job_that_is_slow_to_end_after_a_long_kernel_is_not_hung() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    launch_workload(&scene, &["slow_exits.py", "finishes"]).assert_verdict("gpu-bound");
}
