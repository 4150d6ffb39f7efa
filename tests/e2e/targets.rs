//! The ways to name a job: several PIDs, a cgroup, a container.

use std::{fs, os::unix::fs::symlink, path::PathBuf, thread::sleep, time::Duration};

use crate::support::*;

/// A cgroup of the test's own, with a group inside it.
struct Group(PathBuf);

impl Group {
    fn create() -> Option<Self> {
        let name = format!("gpuprof-test-{}", nix::unistd::gettid());
        let mounts =
            ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/pids"].map(PathBuf::from);
        let mount = mounts.into_iter().find(|mount| mount.join("cgroup.procs").exists());
        let group = mount
            .map(|mount| mount.join(name))
            .filter(|group| fs::create_dir_all(group.join("step")).is_ok());
        if group.is_none() {
            skip("no cgroup can be made");
        }
        group.map(Self)
    }

    fn add(&self, folder: &str, job: &Running) {
        fs::write(self.0.join(folder).join("cgroup.procs"), job.pid().to_string()).unwrap();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("step")).and_then(|()| fs::remove_dir(&self.0));
    }
}

fn busy(scene: &Scene) -> Running {
    scene.start(&Python::system(), &["busy.py", "0.2"])
}

/// Lets the jobs run, and checks that they alone were recorded.
fn assert_records(scene: &Scene, recorder: Running, jobs: Vec<Running>) -> String {
    let pids: Vec<_> =
        jobs.into_iter().map(|job| (job.pid().to_string(), job.succeed()).0).collect();
    let messages = recorder.succeed().stderr;
    let cpu = scene.view("cpu");
    let wall = scene.view("wall");
    for pid in &pids {
        assert_near(pid, cpu.of_thread(pid, "burn"), 0.2 * SECOND, 0.06 * SECOND);
    }
    assert_eq!(wall.weight_where(|row| !pids.iter().any(|pid| row.id("pid") == Some(pid))), 0.0);
    messages
}

fn start_recording(scene: &Scene, flags: &[&str]) -> Running {
    let mut recorder = Running::start(scene.gpuprof(&["record"]).args(flags));
    recorder.wait_for_stderr(UNDER_WAY);
    recorder
}

#[test]
fn several_pids_are_recorded_and_listed_first() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let jobs = vec![busy(&scene), busy(&scene)];
    let pids = [jobs[0].pid(), jobs[1].pid()];
    let recorder = start_recording(&scene, &["-p", &format!("{},{},{0}", pids[0], pids[1])]);
    let messages = assert_records(&scene, recorder, jobs);

    let lines: Vec<_> = messages.lines().collect();
    assert_eq!(lines[0], "Attached to 2 processes:");
    for (line, pid) in lines[1..].iter().zip(pids) {
        assert!(
            line.starts_with(&format!("  pid {pid}: python"))
                && line.contains("busy.py (Python 3."),
            "{line}"
        );
    }
}

#[test]
fn a_cgroup_is_recorded_with_what_is_inside_it_and_what_joins_it() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let group = need!(Group::create());
    let name = format!("/{}", group.0.file_name().unwrap().display());
    scene.run(&["record", "--cgroup", &name]).assert_error(&["it has no processes"]);
    scene.run(&["record", "--cgroup", "/no/such"]).assert_error(&["no such cgroup"]);

    for path in [name.as_str(), group.0.to_str().unwrap()] {
        let jobs = vec![busy(&scene), busy(&scene), busy(&scene)];
        let _bystander = busy(&scene);
        group.add("", &jobs[0]);
        group.add("step", &jobs[1]);
        let recorder = start_recording(&scene, &["--cgroup", path]);
        group.add("step", &jobs[2]);
        sleep(Duration::from_millis(300));
        assert_records(&scene, recorder, jobs);
    }
}

#[test]
fn a_job_whose_name_is_cut_inside_a_character_is_recorded() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    // The kernel keeps 15 bytes of the program's name, and each of these letters takes two.
    let program = scene.path("обучение");
    symlink(Python::system().program, &program).unwrap();
    let job = scene.start(&Python::at(program), &["busy.py", "0.2"]);
    assert!(String::from_utf8(fs::read(format!("/proc/{}/comm", job.pid())).unwrap()).is_err());

    let pid = job.pid().to_string();
    let dump = scene.run(&["dump", "-p", &pid]);
    assert!(dump.stdout.contains("wait_for_test (harness.py:"), "{}", dump.stderr);
    assert_records(&scene, start_recording(&scene, &["-p", &pid]), vec![job]);
}

#[test]
fn a_cgroup_is_found_beside_a_mount_whose_path_is_not_utf8() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let group = need!(Group::create());
    let name = format!("/{}", group.0.file_name().unwrap().display());
    let job = busy(&scene);
    group.add("", &job);

    let mount = r#"odd=$(printf 'caf\351'); mkdir "$odd"; mount -t tmpfs none "$odd""#;
    let mut record = scene.after_mounts(mount, GPUPROF);
    let mut recorder = Running::start(record.args(["record", "--cgroup", &name]));
    recorder.wait_for_stderr(UNDER_WAY);
    assert_records(&scene, recorder, vec![job]);
}

/// Puts a stand-in for a container engine on the scene's path. It knows one container, `trainer`.
fn install_engine(scene: &mut Scene, engine: &str, pid: u32) {
    let script = format!(
        "#!/bin/sh
        case \"$*\" in
            'container inspect --format {{{{.State.Pid}}}} -- trainer') echo {pid} ;;
            *) echo 'Error: No such container' >&2; exit 1 ;;
        esac"
    );
    scene.write_program(engine, script);
    scene.set("PATH", scene.path(""));
}

#[test]
fn a_container_is_recorded_by_name_with_what_was_execed_into_it() {
    share_cpus(Load::Light);
    for engine in ["docker", "podman"] {
        let mut scene = need!(Scene::as_root());
        let group = need!(Group::create());
        let jobs = vec![busy(&scene), busy(&scene)];
        jobs.iter().for_each(|job| group.add("", job));
        scene.set("PATH", scene.path(""));
        scene
            .run(&["record", "--container", "trainer"])
            .assert_error(&["neither docker nor podman"]);
        install_engine(&mut scene, engine, 0);
        scene.run(&["record", "--container", "trainer"]).assert_error(&["it is not running"]);
        install_engine(&mut scene, engine, jobs[0].pid());
        scene.run(&["record", "--container", "other"]).assert_error(&[engine, "No such container"]);
        assert_records(&scene, start_recording(&scene, &["--container", "trainer"]), jobs);
    }
}

#[test]
fn a_container_client_gets_a_warning() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    scene.copy_program("/bin/sh", "docker");
    fs::write(scene.path("run"), "echo ready; read line").unwrap();
    let mut client = Running::start(scene.command(scene.path("docker")).arg("run"));
    client.wait_for_stdout("ready");

    let attached = scene.attach(&client, &["-d", "0.1s"]).succeed();
    for messages in [attached.stderr, scene.run(&["record", "--", "./docker", "run"]).stderr] {
        assert!(
            messages.contains("docker is only a client") && messages.contains("--container"),
            "{messages}"
        );
    }
}
