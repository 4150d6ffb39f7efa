//! Mounts that the job may read, and root may not.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{Fuse, PYTHON, output_of};
use crate::support::*;

const CALLS: &str = "50";

/// Checks a recording of `counts.py` against the driver's log, and its source against the file.
#[track_caller]
fn assert_whole(scene: &Scene, fuse: &Fuse) {
    let Contents { sources, notes, .. } = scene.contents();
    assert_eq!(scene.view("launches").counts(), scene.truth().counts("launch"), "{notes:#?}");
    assert!(!notes.iter().any(|note| note.contains("/fuse/")), "{notes:#?}");
    let lines = sources.get(&fuse.workload("counts.py")).expect("no source");
    assert!(lines.values().any(|line| line.trim() == "variants(gpu, gpu.driver, 7 * TIMES)"));
    let wall = scene.native_view("wall");
    assert!(wall.weight(&["variants (counts.py:", "[native] ffi_call (libffi"]) > 0.0, "{wall}");
}

fn assert_other_commands_work(scene: &Scene, fuse: &Fuse, pid: &str) {
    let doctor = output_of(scene, &["doctor", "-p", pid]);
    assert_says(&doctor, &["CPython 3."]);
    assert_says(&doctor, &["functions to probe"]);
    assert!(!doctor.contains("its libraries"), "{doctor}");
    let dump = output_of(scene, &["dump", "--native", "-p", pid]);
    assert_says(&dump, &["wait_for_test (harness.py:"]);
    assert_says(&dump, &["read (libc.so.6)"]);
    assert_says(&output_of(scene, &["record", "--no-ebpf", "-d", "0.3", "-p", pid]), &["Wrote"]);
    assert!(scene.view("wall").weight(&["wait_for_test (harness.py:"]) > 0.0);
    assert!(scene.contents().sources.contains_key(&fuse.workload("counts.py")));
    let mut top = Running::start(&mut scene.gpuprof(&["top", "-p", pid, "--no-ebpf"]));
    top.wait_for_stdout("wait_for_test (harness.py:");
    drop(top);
    fs::remove_file(scene.path("out.gpuprof")).unwrap();
    fs::remove_file(scene.path("out.folded")).unwrap();
}

/// `look` gets the job's pid before it is recorded.
fn assert_read_with_the_jobs_rights(kind: &'static str, look: fn(&Scene, &Fuse, &str)) {
    let scene = need!(Scene::with_gpu());
    let mut fuse = need!(Fuse::mount(&scene, kind));
    let libraries = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders =
        format!("LD_LIBRARY_PATH={}:{}", fuse.path(scene.path("driver")), fuse.path(libraries));
    let pid =
        fuse.start(&scene, &[&folders, &fuse.path(PYTHON), &fuse.workload("counts.py"), CALLS]);
    assert!(fs::File::open(format!("/proc/{pid}/exe")).is_err(), "root can read it");

    look(&scene, &fuse, &pid);

    // The user behind sudo is held to their own rights, which here reach as far as the job's.
    let mut record = scene.gpuprof(&["record", "-p", &pid]);
    let mut recorder = Running::start(record.env("SUDO_UID", NOBODY.to_string()));
    recorder.wait_for_stderr(UNDER_WAY);
    fuse.finish_job();
    recorder.succeed();
    assert_whole(&scene, &fuse);
}

#[test]
fn a_mount_for_its_mounter_alone_is_read() {
    share_cpus(Load::Light);
    assert_read_with_the_jobs_rights("private", assert_other_commands_work);
}

#[test]
fn a_mount_in_a_user_namespace_is_read() {
    share_cpus(Load::Light);
    assert_read_with_the_jobs_rights("rootless", |_, _, _| ());
}

#[test]
fn a_mount_that_squashes_root_is_read() {
    share_cpus(Load::Light);
    assert_read_with_the_jobs_rights("squashed", |_, _, _| ());
}

#[test]
fn a_launched_jobs_libcuda_is_probed_before_its_first_call() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let fuse = need!(Fuse::mount(&scene, "private"));
    let mut command = fuse.enter(&scene, "");
    command.args(["SUDO_UID=65534", "SUDO_GID=65534", GPUPROF, "record", "--budget", "off", "--"]);
    Running::start(command.args([&fuse.path(PYTHON), &fuse.workload("counts.py"), CALLS]))
        .succeed();
    assert_whole(&scene, &fuse);
}

#[test]
fn a_user_without_root_records_their_own_job_on_their_own_mount() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let fuse = need!(Fuse::mount(&scene, "private"));
    scene.copy_gpuprof();
    let mut command = fuse.enter(&scene, "--setuid 65534 --setgid 65534");
    command.args(["./gpuprof", "record", "--no-sudo", "--no-ebpf", "--", &fuse.path(PYTHON)]);
    Running::start(command.args([&fuse.workload("busy.py"), "0.5"])).succeed();
    assert!(scene.view("wall").weight(&[&frame_at("<module>", "busy.py", "burns")]) > 0.0);
    assert!(scene.contents().sources.contains_key(&fuse.workload("busy.py")));
}

#[test]
fn another_user_behind_sudo_gets_no_source_from_the_mount() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let mut fuse = need!(Fuse::mount(&scene, "rootless"));
    let pid = fuse.start(&scene, &[PYTHON, &fuse.workload("counts.py")]);
    let mut record = scene.gpuprof(&["record", "-d", "0.3", "-p", &pid]);
    let summary = Running::start(record.env("SUDO_UID", "65532")).succeed().stderr;
    assert!(!scene.contents().sources.contains_key(&fuse.workload("counts.py")));
    assert_says(&summary, &["who gets the recording, may not read it"]);
}

#[test]
fn a_shared_interpreter_is_found_and_one_that_no_one_can_read_is_named() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let library = need!(tool("python3.12/lib/libpython3.12.so"));
    let mut fuse = need!(Fuse::mount(&scene, "private"));
    let python = need!(Python::shared(&scene, "3.12"));
    fs::set_permissions(&python.program, fs::Permissions::from_mode(0o755)).unwrap();
    let home = format!("PYTHONHOME={}", fuse.path(library.parent().unwrap().join("..")));
    let library = fuse.path(library);
    let program = python.program.to_str().unwrap();
    let words = [&format!("LD_PRELOAD={library}"), &home, program, &fuse.workload("busy.py")];
    let pid = fuse.start(&scene, &words);
    assert_says(&output_of(&scene, &["dump", "-p", &pid]), &["wait_for_test (harness.py:"]);

    // This root cannot take on the job's ids.
    let without_ids = |arguments: &[&str]| {
        let mut command = scene.command("setpriv");
        command.args(["--bounding-set", "-setuid,-setgid", GPUPROF]).args(arguments);
        let Finished { stdout, stderr, .. } = Running::start(command.args(["-p", &pid])).finish();
        Vec::from_iter((stdout + &stderr).split_whitespace()).join(" ")
    };
    let doctor = without_ids(&["doctor"]);
    assert_says(&doctor, &[&format!("no Python frames: cannot read {library}: permission denied")]);
    assert_says(&doctor, &["CAP_SETUID"]);
    let summary = without_ids(&["record", "-d", "0.1"]);
    assert_says(
        &summary,
        &[&format!("frames in {library} lack names or callers: permission denied")],
    );
    assert_says(&summary, &[&format!("pid {pid} has no Python frames: cannot open {library}")]);
}
