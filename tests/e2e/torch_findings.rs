//! Does real PyTorch, under default flags, get the findings and the lines that its author would expect?

use std::fs;

use serde_json::Value;

use crate::support::*;

const FAULTS: &str = "pytorch/faults.py";
const HEALTHY: &str = "pytorch/healthy.py";
const LOOKALIKES: &str = "pytorch/lookalikes.py";
const RANKS: &str = "pytorch/late_rank.py";

struct Report {
    json: Value,
    /// For messages.
    text: String,
}

impl Report {
    fn of(scene: &Scene) -> Self {
        let text = scene.run(&["report", "out.gpuprof"]).stdout;
        Self { json: report(scene, &["out.gpuprof"]), text }
    }

    fn findings(&self) -> &[Value] {
        self.json["findings"].as_array().unwrap()
    }

    fn lines(&self) -> &[Value] {
        self.json["lines"].as_array().unwrap()
    }

    /// The finding of this kind, which must be on the line of `workload` that has this mark.
    #[track_caller]
    fn finding(&self, kind: &str, workload: &str, mark: &str) -> &Value {
        let finding = self.findings().iter().find(|finding| finding["kind"] == kind);
        let finding = finding.unwrap_or_else(|| panic!("{mark}: no {kind} in\n{}", self.text));
        assert!(is_marked(&finding["line"], workload, mark), "not at {mark}:\n{}", self.text);
        finding
    }

    #[track_caller]
    fn assert_healthy(&self, name: &str) {
        let verdict = &self.json["verdict"];
        assert!(self.findings().is_empty(), "{name}:\n{}", self.text);
        assert_eq!(verdict["kind"], "gpu-bound", "{name}:\n{}", self.text);
        let sentence = verdict["text"].as_str().unwrap().split('%').next().unwrap();
        let figure: f64 = sentence.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(figure >= 70.0, "{name}:\n{}", self.text);
    }
}

fn is_marked(line: &Value, workload: &str, mark: &str) -> bool {
    let path = source("tests/workloads").join(workload);
    let text = fs::read_to_string(&path).unwrap();
    let index = text.lines().position(|line| line.ends_with(&format!("# {mark}"))).unwrap();
    line["file"] == path.to_str().unwrap() && line["line"] == index + 1
}

/// A process that has imported PyTorch, and runs each case that it is asked for in a child.
struct Cases {
    server: Running,
    scene: Scene,
}

impl Cases {
    fn start(workload: &str) -> Option<Self> {
        let (scene, python) = quiet_scene()?;
        Some(Self { server: scene.start(&python, &[workload]), scene })
    }

    fn attach_late(&mut self, case: &str) -> Report {
        self.server.send(format!("{case}\n").as_bytes());
        self.server.wait_for_stdout(&format!("ready: {case}."));
        let child = self.scene.read("case.pid");
        let mut record = self.scene.gpuprof(&["record", "-d", "2.5s", "-p", &child]);
        let mut recorder = Running::start(&mut record);
        recorder.wait_for_stderr(UNDER_WAY);
        fs::write(self.scene.path(&format!("recording-{child}")), "").unwrap();
        recorder.succeed();
        Report::of(&self.scene)
    }

    /// Checks a case's finding and its advice, and that following the advice repairs the job.
    #[track_caller]
    fn check_fault(&mut self, case: &str, kind: &str, advice: &str) -> Report {
        let faulty = self.attach_late(&format!("{case} faulty"));
        let given = faulty.finding(kind, FAULTS, case)["advice"].as_str().unwrap();
        assert!(given.contains(advice), "{case}:\n{}", faulty.text);
        self.attach_late(&format!("{case} repaired")).assert_healthy(case);
        faulty
    }
}

/// The simulator's log would slow each call, and take the GIL.
fn quiet_scene() -> Option<(Scene, Python)> {
    let (mut scene, python) = Scene::with_torch()?;
    scene.stop_logging();
    Some((scene, python))
}

fn launch(scene: &Scene, python: &Python, arguments: &[&str]) -> (Report, Finished) {
    let mut record = scene.gpuprof(&["record", "--"]);
    let job = Running::start(record.arg(&python.program).args(workload_arguments(arguments)));
    let job = job.finish();
    (Report::of(scene), job)
}

#[test]
fn faults_of_a_data_loader_and_a_synchronisation_are_named_in_pytorchs_terms() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(FAULTS));
    cases.check_fault("item", "frequent-sync", ".item()");
    cases.check_fault("no_pinning", "pageable-copy", "The DataLoader does not pin its batches");

    let report =
        cases.check_fault("few_workers", "gpu-starved", "the job had 2. Raise num_workers");
    let [waiting, loading, ..] = report.lines() else { panic!("{}", report.text) };
    assert!(is_marked(waiting, FAULTS, "few_workers"), "{}", report.text);
    assert!(is_marked(loading, FAULTS, "no_workers"), "{}", report.text);
    assert_eq!(loading["role"], "loader worker");
    // The loop waits for about half of the time. Its two workers' time is not on its line.
    assert!(waiting["blocked_seconds"].as_f64() < report.json["seconds"].as_f64(), "{waiting}");
}

#[test]
#[ignore = "long: more causes of one finding"]
fn each_other_cause_of_starvation_gets_the_advice_that_repairs_it() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(FAULTS));
    cases.check_fault("no_workers", "gpu-starved", "has num_workers=0");
    cases.check_fault("restarted_workers", "gpu-starved", "persistent_workers=True");
    let report = cases.check_fault("work_in_thread", "gpu-starved", "remove the sleep");
    assert!(!report.text.contains("join"), "{}", report.text);
}

#[test]
#[ignore = "long: more causes of one finding"]
fn each_other_kind_of_synchronisation_gets_the_advice_that_repairs_it() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(FAULTS));
    cases.check_fault("blocking_upload", "frequent-sync", "non_blocking=True");
    cases.check_fault("synchronize", "frequent-sync", "Remove this synchronize()");

    let report = cases.check_fault("grad_scaler", "frequent-sync", "fused=True");
    let advice = report.finding("frequent-sync", FAULTS, "grad_scaler")["advice"].to_string();
    assert!(advice.contains("GradScaler") && !advice.contains(".item()"), "{advice}");
}

#[test]
fn faults_of_launching_and_of_the_host_are_found_on_their_lines() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(FAULTS));
    cases.check_fault("small_kernels", "launch-bound", "a CUDA graph");
    cases.check_fault("gil", "gil-contention", "another process");
    cases.check_fault("checkpoint", "stall", "in the background");
}

#[test]
fn many_launches_a_metrics_server_or_long_steps_do_not_mislead_the_verdict() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(LOOKALIKES));
    for case in ["awaited_batches", "decoded_batches"] {
        let report = cases.attach_late(case);
        assert_eq!(report.json["verdict"]["kind"], "starved", "{case}:\n{}", report.text);
    }

    let report = cases.attach_late("metrics_server");
    assert_eq!(report.json["verdict"]["kind"], "starved", "{}", report.text);
    report.finding("gpu-starved", LOOKALIKES, "fetches");

    let report = cases.attach_late("long_steps");
    assert_eq!(report.json["verdict"]["kind"], "unknown", "{}", report.text);
    report.finding("long-wait", LOOKALIKES, "long step");
}

#[test]
fn faults_of_memory_are_found_on_their_lines() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(FAULTS));
    cases.check_fault("repeated_copy", "repeated-copy", "once");
    cases.check_fault("empty_cache", "allocation-churn", "empty_cache()");
    cases.check_fault("kept_tensors", "memory-growth", "cache that keeps");
}

#[test]
fn a_stray_context_and_running_out_of_memory_are_found_in_a_launched_job() {
    share_cpus(Load::Timed);
    let (scene, python) = need!(quiet_scene());
    for (case, kind) in [("stray_context", "stray-context"), ("large_batch", "out-of-memory")] {
        let (faulty, job) = launch(&scene, &python, &[FAULTS, "1.5", case, "faulty"]);
        faulty.finding(kind, FAULTS, case);
        let has_died = job.stderr.contains("torch.OutOfMemoryError");
        assert_eq!(has_died, kind == "out-of-memory", "{}", job.stderr);
        assert_eq!(faulty.json["verdict"]["kind"] == "out-of-memory", has_died, "{}", faulty.text);
        launch(&scene, &python, &[FAULTS, "1.5", case, "repaired"]).0.assert_healthy(case);
    }
}

#[track_caller]
fn assert_helpers_stay_back(scene: &Scene, report: &Report) {
    let first = &report.lines()[0];
    assert!(first["role"].is_null() && !is_marked(first, HEALTHY, "loop"), "{}", report.text);
    assert!(!report.text.contains("join"), "{}", report.text);
    let wall = scene.view("wall");
    let inherits = |row: &Row| row.has("_worker_loop") && row.has("train (");
    assert_eq!(wall.weight_where(inherits), 0.0);
}

const HEALTHY_JOBS: [&str; 5] = ["transformer", "resnet", "graph", "thread", "bursts"];

#[test]
fn healthy_jobs_have_no_finding_when_they_are_attached_to_late() {
    share_cpus(Load::Timed);
    let mut cases = need!(Cases::start(HEALTHY));
    for name in HEALTHY_JOBS {
        let report = cases.attach_late(name);
        report.assert_healthy(name);
        assert_helpers_stay_back(&cases.scene, &report);
        assert!(!report.text.contains("Start-up"), "{}", report.text);
        let has_workers = cases.scene.view("wall").weight(&["_worker_loop"]) > SECOND;
        assert_eq!(has_workers, HEALTHY_JOBS[..2].contains(&name));
    }
}

matrix!(
    healthy_jobs_have_no_finding_when_they_are_launched,
    Load::Timed,
    sample: HEALTHY_JOBS[..1].iter().copied(),
    rest: HEALTHY_JOBS[1..].iter().copied(),
);

fn healthy_jobs_have_no_finding_when_they_are_launched(name: &str) {
    let (scene, python) = need!(quiet_scene());
    let (report, job) = launch(&scene, &python, &[HEALTHY, "2", name]);
    assert!(job.status.success(), "{}", job.stderr);
    report.assert_healthy(name);
    assert_helpers_stay_back(&scene, &report);
    assert!(report.text.contains("Start-up and exit ("), "{}", report.text);
}

#[test]
fn a_late_or_stuck_rank_is_named_and_torchruns_agent_is_in_no_table() {
    let (scene, python) = need!(quiet_scene());
    let torchrun = |command: &mut std::process::Command, fault: &str| {
        // The simulator counts collectives for as long as its timeline lasts.
        let _ = fs::remove_file(scene.path("timeline"));
        command.args(["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]);
        Running::start(command.arg("--nproc-per-node=2").args(workload_arguments(&[RANKS, fault])))
    };
    let launch = |fault| {
        torchrun(scene.gpuprof(&["record", "--"]).arg(&python.program), fault).succeed();
        Report::of(&scene)
    };
    let late = launch("late");
    assert_eq!(late.finding("straggler", RANKS, "late")["rank"], 1);
    assert!(scene.view("wall").weight(&["_invoke_run"]) > SECOND);
    assert!(!late.json["lines"].to_string().contains("distributed/elastic"), "{}", late.text);
    launch("even").assert_healthy("even ranks");

    let mut job = torchrun(&mut python.run(&scene), "stuck");
    job.wait_for_stdout("ready");
    scene.attach(&job, &["-d", "2.5s"]).succeed();
    // torchrun ends its ranks, which are in sessions of their own.
    job.signal(nix::sys::signal::Signal::SIGTERM);
    job.finish();
    assert_eq!(Report::of(&scene).finding("hang", RANKS, "stuck")["rank"], 1);
}
