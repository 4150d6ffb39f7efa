//! The least that does instead of root.

use std::fs;

use nix::sys::{
    signal::Signal,
    statvfs::{FsFlags, statvfs},
};

use super::login::{USER, create_user, shell};
use crate::support::*;

const FOR_OWN_JOBS: &str = "cap_bpf,cap_perfmon";
const FOR_ALL_JOBS: &str = "cap_bpf,cap_perfmon,cap_sys_ptrace,cap_dac_read_search";

fn lend(scene: &Scene, capabilities: &str) -> Option<()> {
    let kernel = fs::read_to_string("/proc/kallsyms").unwrap();
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    // As docs/no-root.md says.
    let wants_admin = !kernel.contains(" bpf_uprobe_multi_link_release\n")
        || paranoia.trim().parse::<i32>().unwrap() > 2;
    let list = format!("{capabilities}{}=ep", if wants_admin { ",cap_sys_admin" } else { "" });
    let done = scene.command("setcap").args([&list, "venv/bin/gpuprof"]).output();
    let is_ignored = statvfs(&scene.path("")).unwrap().flags().contains(FsFlags::ST_NOSUID);
    if is_ignored || !done.is_ok_and(|done| done.status.success()) {
        skip("setcap is missing, or the temporary folder takes no capabilities; set TMPDIR");
        return None;
    }
    Some(())
}

#[test]
fn two_capabilities_record_a_users_own_command_which_gets_none_of_them() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    need!(create_user(&scene, "(root) ALL"));
    let run = |script: &str| Running::start(&mut shell(&scene, script)).finish();
    let truth = run("venv-python workloads/inherited.py").stdout;
    need!(lend(&scene, FOR_OWN_JOBS));

    let job = run("gpuprof record --budget off venv-python workloads/inherited.py");
    assert_eq!(job.stdout, truth, "{}", job.stderr);
    assert!(!job.stderr.contains("sudo"), "{}", job.stderr);
    let launches = scene.native_view("launches");
    assert_eq!(launches.weight(&["launch (", "[native] ffi_call"]), 7.0, "{}", job.stderr);

    for fewer in ["cap_bpf", "cap_perfmon"] {
        Running::start(scene.command("setcap").args([&format!("{fewer}=ep"), "venv/bin/gpuprof"]))
            .succeed();
        let messages = run("gpuprof record --no-sudo true").stderr;
        assert!(messages.contains("no eBPF (no permission"), "{fewer}: {messages}");
    }
}

#[test]
fn four_capabilities_record_anothers_job_and_open_no_file_for_the_user() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    need!(create_user(&scene, "(root) ALL"));
    need!(lend(&scene, FOR_ALL_JOBS));
    let mut job = scene.start(&Python::system(), &["load.py", "0", "0.1", "1000"]);
    let script = format!("exec gpuprof record --budget off -p {}", job.pid());
    let mut recorder = Running::start(&mut shell(&scene, &script));
    recorder.wait_for_stderr(UNDER_WAY);
    job.go();
    job.succeed();
    recorder.signal(Signal::SIGINT);
    let summary = recorder.succeed().stderr;
    let line = frame_at("<module>", "load.py", "launches");
    assert_eq!(
        scene.native_view("launches").weight(&[&line, "[native] ffi_call"]),
        100.0,
        "{summary}"
    );

    let closed = format!("cp out.folded closed; chmod 600 closed; chown {} closed", USER + 1);
    Running::start(scene.command("sh").args(["-ec", &closed])).succeed();
    Running::start(&mut shell(&scene, "gpuprof flamegraph closed"))
        .finish()
        .assert_error(&["permission denied"]);
}

#[test]
fn root_with_no_capabilities_is_told_what_is_lost_and_what_restores_it() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let bare = |arguments: &[&str]| {
        let mut command = scene.command("setpriv");
        command.args(["--bounding-set=-bpf,-perfmon,-sys_admin,-sys_ptrace", GPUPROF, "record"]);
        Running::start(command.args(arguments)).finish()
    };
    let job = scene.start(&Python::system(), &["locked.py"]);
    bare(&["-p", &job.pid().to_string()])
        .assert_error(&["SYS_PTRACE", "let gpuprof launch the job"]);

    let messages = bare(&["sleep", "0.3"]).stderr;
    assert!(
        messages.contains("CAP_BPF") && messages.contains("Missing are CUDA calls"),
        "{messages}"
    );
    assert!(scene.folded().weight(&["[wait] sleep"]) > 0.0);
}
