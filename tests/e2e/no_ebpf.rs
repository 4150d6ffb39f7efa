//! Recording by polling, asked for or not.

use std::os::unix::{fs::chown, process::CommandExt};

use crate::{stacks::impossible_weight, support::*};

#[test]
fn polling_gives_stacks_waits_and_workers_and_says_what_it_lacks() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    for method in ["fork", "spawn"] {
        let outcome = scene.record(&Python::system(), &["workers.py", method], &["--no-ebpf"]);
        crate::processes::assert_workers_were_seen(&scene, &outcome, method);
        let wall = scene.view("wall");
        assert!(wall.weight(&["_recv (", "[wait] pipe or socket"]) > 0.9 * SECOND, "{wall}");
        assert!(
            outcome.summary.contains("no eBPF (--no-ebpf)")
                && outcome.summary.contains("Missing are CUDA calls")
        );
    }
    let launches = scene.run(&["export", "out.gpuprof", "--view", "launches"]).stderr;
    assert!(launches.contains("recorded without eBPF"), "{launches}");
}

#[test]
fn polling_still_has_nvmls_readings() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    scene.record(&Python::system(), &["load.py", "1", "1.5", "10000"], &["--no-ebpf"]);
    let busy = scene.view("gpu").weight(&["GPU 1: ", "python", "[lines unknown without eBPF]"]);
    assert_near("busy", busy, 1.5 * SECOND, 0.4 * SECOND);
}

python_matrix!(
    polling_drops_and_counts_what_changed_while_it_was_read,
    Load::Exclusive,
    sample: ["3.10"]
);

fn polling_drops_and_counts_what_changed_while_it_was_read(python: Python) {
    let scene = need!(Scene::as_root());
    let own = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| own.is_set(cpu)).collect();
    if cpus.len() < 2 {
        return skip("on one CPU, the job cannot run while it is read");
    }
    let job = scene.start(&python, &["alternate.py", "1"]);
    let recorder = scene.attach(&job, &["--no-ebpf", "-r", "999"]);
    for (process, cpu) in [&job, &recorder].into_iter().zip(&cpus) {
        let pin = ["--pid", "--cpu-list", &cpu.to_string(), &process.pid().to_string()];
        Running::start(scene.command("taskset").args(pin)).succeed();
    }
    job.succeed();
    let summary = recorder.succeed().stderr;

    let cpu = scene.view("cpu");
    let kept = cpu.weight_where(|row| !row.has("[changing]"));
    assert!(impossible_weight(&cpu) < 0.02 * kept, "{python:?}: {cpu}");
    assert_near("CPU time", cpu.weight(&["MainThread"]), SECOND, 0.15 * SECOND);
    assert!(summary.contains("stacks changed while being read"), "{summary}");
}

#[test]
fn without_the_right_to_ebpf_polling_is_chosen_and_the_fix_is_named() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let mut command = scene.command("setpriv");
    command.args(["--bounding-set=-bpf,-perfmon,-sys_admin", GPUPROF, "record", "--"]);
    command.arg(Python::system().program).args(workload_arguments(&["busy.py", "0.5"]));
    let messages = Running::start(&mut command).succeed().stderr;
    assert!(
        messages.contains("warning: no eBPF (no permission") && messages.contains("--privileged"),
        "{messages}"
    );
    assert_near("CPU time", scene.view("cpu").weight(&["burn"]), 0.5 * SECOND, 0.12 * SECOND);
}

#[test]
fn an_ordinary_user_can_record_their_own_command_but_not_anothers_job() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    scene.copy_gpuprof();
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    let as_user = |arguments: &[&str]| {
        let mut command = scene.command(scene.path("gpuprof"));
        Running::start(command.args(arguments).uid(NOBODY).gid(NOBODY)).finish()
    };
    let fix = format!("sudo {}", scene.path("gpuprof").display());

    let job = scene.start(&Python::system(), &["locked.py"]);
    for command in [&["record", "--no-sudo"][..], &["dump"]] {
        as_user(&[command, &["-p", &job.pid().to_string()]].concat())
            .assert_error(&["permission denied", &fix]);
    }
    assert!(!scene.path("out.gpuprof").exists());

    let messages = as_user(&["record", "--no-sudo", "--", "sleep", "0.3"]).stderr;
    assert!(messages.contains("warning: no eBPF") && messages.contains(&fix), "{messages}");
    assert_near("its sleep", scene.folded().weight(&["[wait] sleep"]), 0.3 * SECOND, 0.1 * SECOND);
}
