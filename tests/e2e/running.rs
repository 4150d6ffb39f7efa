//! Starting, stopping, rights and errors.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::support::*;

/// gpuprof as sudo would start it for an ordinary user.
fn under_sudo(scene: &Scene, arguments: &[&str]) -> Finished {
    let mut command = scene.gpuprof(arguments);
    Running::start(command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string()))
        .finish()
}

#[test]
fn the_exit_status_is_the_commands_and_the_profile_is_written() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    fs::write(scene.path("data"), "").unwrap();
    for (command, status) in [
        (&["sh", "-c", "sleep 0.1"][..], 0),
        (&["sh", "-c", "sleep 0.1; exit 3"], 3),
        (&["sh", "-c", "sleep 0.1; kill -KILL $$"], 137),
        (&["no-such-command"], 127),
        (&["./data"], 126),
    ] {
        let stem = format!("status{status}");
        let finished = scene.run(&[&["record", "-o", &stem, "--"], command].concat());
        assert_eq!(finished.status.code(), Some(status), "{}", finished.stderr);

        let export = scene.run(&["export", &format!("{stem}.gpuprof")]);
        assert!(
            export.status.success() && !export.stderr.contains("cut short"),
            "{}",
            export.stderr
        );
        assert_eq!(export.stdout, scene.read(&format!("{stem}.folded")));
        if command[0] == "sh" {
            assert!(
                Folded::parse(&export.stdout).weight(&["sleep (pid", "[wait]"]) > 0.08 * SECOND
            );
        } else {
            finished.assert_error(&["cannot run", command[0]]);
        }
    }
}

#[test]
fn a_launched_command_keeps_its_streams_and_outlives_the_duration() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let command = ["record", "-d", "0.3", "--", "sh", "-c", "read word; echo \"$word\"; exit 5"];
    let mut recorder = Running::start(&mut scene.gpuprof(&command));
    recorder.wait_for_stderr("Waiting for the command");
    assert_near("its wait", scene.folded().weight(&["[wait]"]), 0.3 * SECOND, 0.15 * SECOND);

    recorder.send(b"hello\n");
    let finished = recorder.finish();
    assert_eq!((finished.stdout.as_str(), finished.status.code()), ("hello\n", Some(5)));
}

#[test]
fn a_signal_writes_everything_within_a_second_and_spares_the_job() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["load.py", "0", "600", "100"]);
    job.go();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let recorder = scene.attach(&job, &[]);
        sleep(Duration::from_millis(1400));
        let sent = Instant::now();
        recorder.signal(signal);
        let summary = recorder.succeed().stderr;
        assert!(sent.elapsed() < Duration::from_secs(1), "{signal} took {:?}", sent.elapsed());

        assert!(summary.contains("Next: gpuprof flamegraph out.folded"), "{summary}");
        assert_near(
            "recorded time",
            scene.folded().weight(&["MainThread"]),
            1.4 * SECOND,
            0.3 * SECOND,
        );
        assert_eq!(scene.run(&["export", "out.gpuprof"]).stdout, scene.read("out.folded"));
        assert!(job.is_alive());
    }
}

#[test]
fn a_killed_recorder_leaves_all_but_its_last_second() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut job = scene.start(&Python::system(), &["locked.py"]);
    let recorder = scene.attach(&job, &[]);
    sleep(Duration::from_millis(2500));
    recorder.signal(Signal::SIGKILL);
    recorder.finish();

    let export = scene.run(&["export", "out.gpuprof"]);
    assert!(export.stderr.contains("cut short"), "{}", export.stderr);
    let waited = Folded::parse(&export.stdout).weight(&["wait_for_lock", "[wait] lock"]);
    assert_near("the open wait", waited, 2.0 * SECOND, 0.5 * SECOND);
    scene.run(&["flamegraph", "out.folded"]).assert_error(&["it is empty", "out.gpuprof"]);
    assert!(job.is_alive());
}

#[test]
fn a_pid_that_cannot_be_recorded_is_refused_before_any_file_is_touched() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let mut zombie = Command::new("true").spawn().unwrap();
    let process = procfs::process::Process::new(zombie.id() as i32).unwrap();
    wait_until("its exit", || process.stat().unwrap().state == 'Z');

    scene.run(&["record", "-p", "4194305"]).assert_error(&["pid 4194305", "no such process"]);
    scene.run(&["record", "-p", &zombie.id().to_string()]).assert_error(&["has already exited"]);
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 0);
    zombie.wait().unwrap();
}

#[test]
fn a_command_that_cannot_start_leaves_the_earlier_recordings_alone() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let files = ["out.gpuprof", "out.gpuprof.old", "out.folded", "out.folded.old"];
    files.iter().for_each(|file| fs::write(scene.path(file), file).unwrap());
    scene.write_program("script", "#!/no/such/python\n");

    scene.run(&["record", "12345"]).assert_error(&["gpuprof record -p 12345"]);
    scene.run(&["record", "./script"]).assert_error(&["#! line"]);
    scene.run(&["record", "-o", "-", "true"]).assert_error(&["stdout"]);
    assert_eq!(files.map(|file| scene.read(file)), files);
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 5);
}

#[test]
fn a_command_that_signals_its_parent_ends_only_the_recording() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut terminal = Python::system().run(&scene);
    terminal.args([
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        GPUPROF,
        "record",
        "--",
        "sh",
        "-c",
    ]);
    terminal.arg("kill -TERM $PPID; read word; echo \"saved $word\"");
    let mut terminal = Running::start(&mut terminal);
    terminal.wait_for_stdout("Waiting for the command");
    terminal.send(b"all\n");
    terminal.wait_for_stdout("saved all");
}

#[test]
fn an_unwritable_output_is_refused_before_the_command_starts() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    fs::write(scene.path("taken.gpuprof"), "earlier").unwrap();
    fs::create_dir(scene.path("taken.folded")).unwrap();

    let to = |stem| ["record", "-o", stem, "--", "echo", "started"];
    for (finished, cause) in [
        (scene.run(&to("missing/out")), "its folder does not exist"),
        (scene.run(&to("taken")), "is a directory"),
        (under_sudo(&scene, &to("roots")), "permission denied to nobody, who ran sudo"),
    ] {
        finished.assert_error(&["cannot write", cause]);
        assert_eq!(finished.stdout, "");
    }
    assert_eq!(scene.read("taken.gpuprof"), "earlier");
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 2);
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_users() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    fs::write(scene.path("roots"), "untouched").unwrap();
    std::os::unix::fs::symlink("roots", scene.path("out.folded")).unwrap();

    let job = under_sudo(&scene, &["record", "--", "sh", "-c", "sleep 0.1; id -u; id -ru; id -G"]);
    assert_eq!(job.stdout, format!("{NOBODY}\n").repeat(3), "{}", job.stderr);
    assert!(under_sudo(&scene, &["flamegraph", "out.folded"]).status.success());
    for file in ["out.gpuprof", "out.folded", "out.svg"] {
        let about = scene.path(file).symlink_metadata().unwrap();
        assert_eq!((about.uid(), about.gid()), (NOBODY, NOBODY), "{file}");
    }
    assert_eq!(scene.read("roots"), "untouched");
}

#[test]
fn a_terminal_shows_progress_and_ctrl_c_ends_with_a_summary() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::with_gpu());
    let mut job = scene.start(&Python::system(), &["load.py", "0", "600", "1000"]);
    job.go();
    let mut terminal = Python::system().run(&scene);
    terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", GPUPROF, "record", "-p"]);
    let mut terminal = Running::start(terminal.arg(job.pid().to_string()));
    terminal.wait_for_stdout(UNDER_WAY);
    sleep(Duration::from_millis(2500));
    terminal.send(b"\x03");
    terminal.wait_for_stdout("Next: ");

    let screen = terminal.succeed().stdout;
    let progress =
        screen.split('\r').find(|line| line.contains("[2 s, 1 process, ")).expect(&screen);
    assert!(progress.contains(" samples, ") || progress.contains(" sample, "), "{progress}");
    assert!(
        progress.ends_with(" launches, GPU 100%]") || progress.ends_with("GPU 100%]^C"),
        "{progress}"
    );
    assert!(screen.contains("GPU 0: Simulated GPU: "), "{screen}");
}

#[test]
fn verbose_prints_the_ebpf_programs_diagnostics() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let marker = "gpuprof_ebpf::hooks::lifecycle] following process";
    assert!(scene.run(&["record", "-v", "--", "true"]).stderr.contains(marker));
    assert!(!scene.run(&["record", "--", "true"]).stderr.contains(marker));
}

/// The fallback works too, so nothing else would show that it had been taken.
#[test]
fn probes_are_attached_one_by_one_only_where_the_kernel_has_no_better_way() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let log = scene.run(&["record", "-v", "--", "true"]).stderr;
    let has_links =
        fs::read_to_string("/proc/kallsyms").unwrap().contains(" bpf_uprobe_multi_link_release\n");
    assert_eq!(log.contains("attaching uprobes one by one"), !has_links, "{log}");
}

/// Records a flood of launches while gpuprof is stopped, and then a sleep. Returns the summary.
fn overflow(scene: &mut Scene) -> String {
    scene.set("LD_LIBRARY_PATH", scene.build_gpu("driver", &[]));
    let mut job = scene.start(&Python::system(), &["flood.py"]);
    let recorder = scene.attach(&job, &[]);
    recorder.signal(Signal::SIGSTOP);
    // So that a checkpoint is due while the events of the flood are still being read.
    sleep(Duration::from_secs(1));
    job.go();
    job.wait_for_stdout("ready");
    recorder.signal(Signal::SIGCONT);
    sleep(Duration::from_secs(2));
    job.succeed();
    recorder.succeed().stderr
}

/// The gap is shown as one, and not as a long call. The sleep that it hid is found again.
#[track_caller]
fn assert_shows_the_gap(scene: &Scene) {
    let wall = scene.view("wall");
    let flood = wall.weight(&["[events lost]"]);
    assert!(flood > 0.2 * SECOND && wall.weight(&["[wait] gpu"]) < 0.1 * flood, "{wall}");
    let asleep = frame_at("<module>", "flood.py", "asleep");
    assert!(wall.weight(&[&asleep, "[wait] pipe"]) > 0.5 * SECOND, "{wall}");
}

#[test]
fn an_overflow_is_a_gap_under_the_default_budget_too() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::as_root());
    scene.is_exact = false;
    overflow(&mut scene);
    assert_shows_the_gap(&scene);
}

#[test]
fn an_overflow_is_counted_and_the_recording_goes_on() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::as_root());
    let summary = overflow(&mut scene);

    let launches = scene.view("launches");
    let seen = launches.weight(&[&frame_at("<module>", "flood.py", "flood")]);
    let lost = summary.split_once("Lost: ").unwrap().1.split_once(" events came faster").unwrap().0;
    let lost: f64 = lost.replace(',', "").parse().unwrap();
    // Each call is two events, and the scheduler adds a few.
    assert!(seen < 400_000.0);
    assert_near("calls seen or counted as lost", seen + lost / 2.0, 400_000.0, 5_000.0);
    assert_eq!(launches.weight(&[&frame_at("<module>", "flood.py", "afterwards")]), 10.0);
    assert_shows_the_gap(&scene);
}
