//! `-o` with placeholders, recorders that share a stem, and gpuprof as a container's first process.

use std::{collections::BTreeSet, fs};

use nix::sys::signal::Signal;

use crate::support::*;

fn recordings_in(scene: &Scene, folder: &str) -> BTreeSet<String> {
    let names = fs::read_dir(scene.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.contains(".gpuprof")).collect()
}

fn record(scene: &Scene, stem: &str, variables: &[(&str, &str)], command: &[&str]) -> Running {
    let mut record = scene.gpuprof(&["record", "--no-ebpf", "-o", stem, "--"]);
    Running::start(record.args(command).envs(variables.iter().copied()))
}

#[test]
fn placeholders_are_filled_in_from_each_launchers_variables() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let slurm = [("SLURM_JOB_ID", "81"), ("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
    let torchrun = [("RANK", "5"), ("WORLD_SIZE", "8"), ("TORCHELASTIC_RUN_ID", "../run 7")];
    let mpi =
        [("OMPI_COMM_WORLD_RANK", "3"), ("OMPI_COMM_WORLD_SIZE", "4"), ("PMIX_NAMESPACE", "m@1")];
    let host = nix::sys::utsname::uname().unwrap().nodename().to_str().unwrap().to_owned();
    for (variables, job, rank) in [
        (slurm.to_vec(), "81", "1"),
        (torchrun.to_vec(), "_._run_7", "5"),
        (mpi.to_vec(), "m@1", "3"),
        ([slurm, torchrun].concat(), "81", "5"),
        (slurm[..2].to_vec(), "81", "none"),
    ] {
        let recorder = record(&scene, "%j/%r-%h-%p-100%%", &variables, &["true"]);
        let name = format!("{job}/{rank}-{host}-{}-100%.gpuprof", recorder.pid());
        let said = recorder.succeed().stderr;
        assert!(scene.path(&name).is_file(), "no {name}: {said}");
        assert_eq!(said.contains("so %r is `none`"), rank == "none", "{said}");
    }
    record(&scene, "out-%x", &[], &["touch", "ran"])
        .finish()
        .assert_error(&["%x stands for nothing", "%h (host)"]);
    assert!(!scene.path("ran").exists());

    // When attaching, they are the job's.
    let mut job = Python::system().run(&scene);
    let mut job = Running::start(job.args(workload_arguments(&["graceful.py"])).envs(slurm));
    job.wait_for_stdout("ready");
    scene.attach(&job, &["--no-ebpf", "-d", "0.1s", "-o", "%j.%r.%p"]).succeed();
    assert!(scene.path(&format!("81.1.{}.gpuprof", job.pid())).is_file());
}

#[test]
fn recorders_that_start_together_or_in_turn_never_overwrite_each_other() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::create_dir(scene.path("plain")).unwrap();
    let rank = [("RANK", "0"), ("WORLD_SIZE", "8")];
    for (stem, variables) in [("plain/out", &[][..]), ("shared/%r", &rank)] {
        let mut recorders = [(); 8].map(|()| record(&scene, stem, variables, &["cat"]));
        recorders.iter_mut().for_each(|recorder| recorder.wait_for_stderr("Recording cat"));
        drop(recorders.map(Running::succeed));
        let folder = stem.split('/').next().unwrap();
        assert_eq!(report(&scene, &[folder])["recordings"].as_array().unwrap().len(), 8);
        assert_eq!(recordings_in(&scene, folder).len(), 8);
    }
    let before = fs::read(scene.path("shared/0.gpuprof")).unwrap();
    let said = record(&scene, "shared/0", &rank, &["true"]).succeed().stderr;
    assert!(said.contains("this one takes shared/0.9."), "{said}");
    assert_eq!(fs::read(scene.path("shared/0.gpuprof")).unwrap(), before);
}

#[test]
fn as_a_containers_first_process_it_passes_the_stop_on_and_waits() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut container = scene.command("unshare");
    container.args(["--pid", "--mount-proc", "--kill-child", GPUPROF, "record", "--"]);
    let mut container = Running::start(
        container.arg(Python::system().program).args(workload_arguments(&["graceful.py"])),
    );
    container.wait_for_stdout("ready");
    let first =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.pid())).unwrap();
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(first.trim().parse().unwrap()),
        Signal::SIGTERM,
    )
    .unwrap();
    assert_eq!(container.finish().status.code(), Some(7));
    assert_eq!(scene.read("saved"), "saved\n");
    assert!(scene.view("wall").weight(&["<module> (graceful.py"]) > 0.0);
}

#[test]
fn in_a_launchers_job_it_ends_with_its_command_and_not_with_an_orphan() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let mut task = scene.command("setsid");
    task.args([
        "--wait",
        GPUPROF,
        "record",
        "--no-ebpf",
        "--",
        "sh",
        "-c",
        "exec 3<&0; cat <&3 & sleep 0.3; exit 5",
    ]);
    let mut task = Running::start(task.env("SLURM_JOB_ID", "81"));
    task.wait_for_stderr("are not recorded further");
    task.wait_for_stderr("Wrote out.gpuprof");
    assert_eq!(task.finish().status.code(), Some(5));
}
