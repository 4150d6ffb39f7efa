//! NVML's PIDs, as each generation of drivers gives them inside a container.

use serde_json::json;

use super::*;

/// A PID namespace, with its own `/proc`. Everything in it ends when this is dropped.
struct Container {
    _first: Running,
    first_pid: u32,
}

fn only_child(parent: &Running) -> u32 {
    fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.pid()))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

impl Container {
    fn start(scene: &Scene) -> Self {
        let mut command = scene.command("unshare");
        let mut first = Running::start(command.args([
            "--pid",
            "--fork",
            "--mount-proc",
            "sh",
            "-c",
            "echo ready; read line",
        ]));
        first.wait_for_stdout("ready");
        Self { first_pid: only_child(&first), _first: first }
    }

    fn command(&self, scene: &Scene, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = scene.command("nsenter");
        command.args(["--target", &self.first_pid.to_string(), "--pid", "--mount"]);
        command.arg(format!("--wd={}", scene.path("").display())).arg(program);
        command
    }

    /// The process, and its PID inside.
    fn tenant(&self, scene: &Scene, arguments: &[&str]) -> (Running, u32) {
        let mut command = self.command(scene, Python::system().program);
        let mut job =
            Running::start(command.args(workload_arguments(&[&["tenant.py"], arguments].concat())));
        job.wait_for_stdout("ready");
        let status = fs::read_to_string(format!("/proc/{}/status", only_child(&job))).unwrap();
        let pids = status.lines().find(|line| line.starts_with("NSpid")).unwrap();
        (job, pids.split_whitespace().last().unwrap().parse().unwrap())
    }

    fn listing(&self, scene: &Scene) -> Value {
        json(&succeed(self.command(scene, GPUPROF).args(["ps", "--json"])))
    }

    fn summary(&self, scene: &Scene, pid: u32) -> String {
        succeed(self.command(scene, GPUPROF).args(briefly(pid))).stderr
    }
}

/// Makes the host's PID of one process equal the inner PID of another.
fn confuse(scene: &mut Scene, driver: &str, pid: u32, with: u32) {
    scene.set("SIMULATED_DRIVER_VERSION", driver);
    scene.set("SIMULATED_NVML_PID_SHIFT", (i64::from(with) - i64::from(pid)).to_string());
}

#[test]
fn a_host_pid_is_never_taken_for_the_inner_process_of_that_number() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let container = Container::start(&scene);
    let (_worker, worker) = container.tenant(&scene, &[BUSY_ON_0]);
    let (_bystander, bystander) = container.tenant(&scene, &[]);

    // The last of these says that it translates PIDs, and does not.
    for driver in ["535.104.05", "junk", "575.57.08"] {
        confuse(&mut scene, driver, worker, bystander);
        let listing = container.listing(&scene);
        assert_eq!(column(&listing, 0, "host_pid"), json!([bystander]), "{driver}");
        for field in ["pid", "command", "user"] {
            assert_eq!(column(&listing, 0, field), json!([null]), "{driver}");
        }
        let summary = container.summary(&scene, bystander);
        assert_says(&summary, &["No GPU data: "]);
        assert_eq!(scene.view("gpu").weight(&[]), 0.0);
    }

    confuse(&mut scene, "535.104.05", worker, bystander);
    let why = ["this driver gives the host's PIDs inside a container", "--pid=host"];
    assert_says(&container.summary(&scene, worker), &why);
    let gpu = scene.view("gpu");
    assert!(
        gpu.weight(&["GPU 0", "[may include other processes]", "keep_busy"]) > 0.6 * SECOND,
        "{gpu}"
    );
    assert_eq!(gpu.weight(&["[other processes]"]), 0.0, "{gpu}");

    let run = |arguments: &[&str]| {
        Running::start(container.command(&scene, GPUPROF).args(arguments)).finish()
    };
    assert_says(&run(&["ps"]).stdout, &["cannot tell which process", why[0]]);
    assert_says(
        &run(&["doctor", "-p", &worker.to_string()]).stdout,
        &["cannot tell whose they are", why[1]],
    );
    run(&["record", "--all-gpu"]).assert_error(&why);
}

#[test]
fn a_driver_that_translates_only_its_lists_gives_memory_but_no_wrong_load() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let container = Container::start(&scene);
    let (_worker, worker) = container.tenant(&scene, &[BUSY_ON_0]);
    let (_idler, idler) = container.tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_QUIRKS", "lists-own-pids");
    confuse(&mut scene, "550.54.15", worker, idler);

    let listing = container.listing(&scene);
    assert_eq!(column(&listing, 0, "pid"), json!([worker, idler]));
    assert_eq!(column(&listing, 0, "used_bytes"), json!([400 << 20, 300 << 20]));
    assert_eq!(column(&listing, 0, "estimated_busy_percent"), json!([null, null]));
    assert_says(
        &container.summary(&scene, idler),
        &["this job up to ", "owner unknown", "(this job 300 MiB)", "--pid=host"],
    );
}

#[test]
fn a_hidden_outsider_is_neither_credited_to_the_job_nor_passed_over_in_silence() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let container = Container::start(&scene);
    let (_outsider, outsider) = container.tenant(&scene, &[BUSY_ON_0]);
    scene.set("SIMULATED_NVML_OUTSIDER", outsider.to_string());
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetProcessUtilization");
    let why = ["NVML gives no processes outside this container", "--pid=host"];
    let all_gpu = |arguments: &[&str]| {
        Running::start(container.command(&scene, GPUPROF).args(arguments).arg("--all-gpu")).finish()
    };
    all_gpu(&["record"]).assert_error(&why);

    let (_worker, worker) = container.tenant(&scene, &[BUSY_ON_0]);
    assert_says(&container.summary(&scene, worker), &["this job up to ", why[0]]);
    let gpu = scene.view("gpu");
    assert!(gpu.weight(&["keep_busy"]) > 0.0, "{gpu}");
    assert_eq!(
        gpu.weight(&["[may include other processes]", "keep_busy"]),
        gpu.weight(&["keep_busy"])
    );
    assert_says(&all_gpu(&["dump"]).stderr, &["--all-gpu may miss processes on GPU 0, 1", why[0]]);
}

#[test]
fn the_drivers_version_is_waited_for_and_not_guessed() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let container = Container::start(&scene);
    let (_worker, worker) = container.tenant(&scene, &["0:0"]);
    scene.set("SIMULATED_NVML_SLOW", "nvmlSystemGetDriverVersion");
    scene.set("SIMULATED_NVML_DELAY", "500");
    assert_eq!(column(&container.listing(&scene), 0, "pid"), json!([worker]));

    scene.set("SIMULATED_NVML_FAILING", "nvmlSystemGetDriverVersion");
    let notes = container.listing(&scene)["notes"].to_string();
    assert_says(&notes, &["the driver's version is unknown"]);
    assert_lacks(&notes, &["this driver gives"]);
}

#[test]
fn a_new_driver_names_our_processes_and_an_outsider_stays_one() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    let container = Container::start(&scene);
    let (_outsider, outsider) = container.tenant(&scene, &[BUSY_ON_0]);
    let (_worker, worker) = container.tenant(&scene, &[BUSY_ON_1]);
    scene.set("SIMULATED_NVML_OUTSIDER", outsider.to_string());
    confuse(&mut scene, "570.86.10", outsider, worker);

    let listing = container.listing(&scene);
    assert_eq!(
        (column(&listing, 0, "pid"), column(&listing, 1, "pid")),
        (json!([]), json!([worker]))
    );
    assert_says(
        &succeed(container.command(&scene, GPUPROF).arg("ps")).stdout,
        &["no processes of this container"],
    );
    assert_lacks(&container.summary(&scene, worker), &["GPU 0", "NVML gives no"]);
    let gpu = scene.view("gpu");
    assert!(gpu.weight(&["GPU 1", "keep_busy"]) > 0.6 * SECOND, "{gpu}");
    assert_eq!(gpu.weight(&["[may include other processes]"]), 0.0, "{gpu}");
}
