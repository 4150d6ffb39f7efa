//! Real sudo, started by gpuprof and by the user.

use std::{fs, os::unix::fs::MetadataExt};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::login::{PASSWORD, PYTHON, USER, create_user, shell, terminal};
use crate::support::*;

const WITHOUT_PASSWORD: &str = "(root) NOPASSWD: ALL";
const WITH_PASSWORD: &str = "(root) ALL";
const FACTS: &str = "venv-python workloads/inherited.py";

fn run(scene: &Scene, script: &str) -> Finished {
    Running::start(&mut shell(scene, script)).finish()
}

#[track_caller]
fn assert_files_are_the_users(scene: &Scene) {
    for file in ["out.gpuprof", "out.folded"] {
        let about = scene.path(file).metadata().unwrap();
        assert_eq!((about.uid(), about.gid(), about.mode() & 0o007), (USER, USER, 0), "{file}");
    }
}

/// The processes that run the user's copy of gpuprof.
fn gpuprofs(scene: &Scene) -> usize {
    let all = procfs::process::all_processes().unwrap().flatten();
    all.filter(|process| process.exe().is_ok_and(|path| path == scene.path("venv/bin/gpuprof")))
        .count()
}

#[test]
fn a_launched_command_cannot_tell_that_sudo_was_there() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let truth = run(&scene, &format!("{FACTS}; exit")).stdout;
    assert!(truth.contains("61235") && truth.contains("LD_LIBRARY_PATH="), "{truth}");

    for (start, asks) in [
        ("gpuprof", true),
        ("sudo \"$(command -v gpuprof)\"", false),
        ("sudo flock sudo.lock \"$(command -v gpuprof)\"", false),
    ] {
        let job = run(&scene, &format!("{start} record --budget off -- {FACTS}; exit"));
        assert_eq!(job.stdout, truth, "{start}: {}", job.stderr);
        assert_eq!(job.status.code(), Some(3), "{}", job.stderr);
        let notice = format!("`sudo {}`", scene.path("venv/bin/gpuprof").display());
        assert_eq!(job.stderr.contains(&notice), asks, "{}", job.stderr);
        assert_files_are_the_users(&scene);
        // The user's libcuda is probed from its first call, but root does not load the user's NVML.
        assert_eq!(scene.view("launches").weight(&["launch (", "[cuda]"]), 7.0);
        assert!(!job.stderr.contains("Simulated GPU"), "{}", job.stderr);
    }

    let changed =
        run(&scene, &format!("sudo env PYTHONPATH=/typed venv/bin/gpuprof record {FACTS}"));
    assert!(changed.stdout.contains("PYTHONPATH=/typed\n"), "{}", changed.stdout);
    let argument = run(&scene, &format!("sudo venv/bin/gpuprof record {FACTS} PATH=x; exit"));
    assert_eq!(argument.stdout, truth, "{}", argument.stderr);
}

#[test]
fn a_command_that_gpuprof_launches_keeps_its_files_secrets_and_status() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let job =
        run(&scene, "gpuprof record sh -c 'echo fifth >&5; kill -KILL $$' --token=hunter2 5>&1");
    assert_eq!((job.stdout.as_str(), job.status.code()), ("fifth\n", Some(137)), "{}", job.stderr);
    let log = scene.read("sudo.log");
    assert!(log.contains("gpuprof record") && !log.contains("hunter2"), "{log}");

    let mut lasting =
        Running::start(&mut shell(&scene, "gpuprof record -d 0.2 sh -c 'read word; exit 5'"));
    lasting.wait_for_stderr("Waiting for the command");
    assert!(scene.folded().weight(&["[wait]"]) > 0.0);
    assert_eq!(lasting.finish().status.code(), Some(5));

    let missing = run(&scene, "gpuprof record no-such-command");
    missing.assert_error(&["command not found"]);
    assert_eq!(missing.status.code(), Some(127));
    let refused = run(&scene, "gpuprof record -o /out echo started");
    refused.assert_error(&["permission denied to tester"]);
    assert_eq!(refused.stdout, "");
}

#[test]
fn kernels_are_measured_through_sudo() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    for start in ["gpuprof", "sudo venv/bin/gpuprof"] {
        let job = run(&scene, &format!("{start} record --kernel-times -- {FACTS}"));
        let measured =
            scene.view("gpu").weight_where(|row| row.has("[kernel] spin") && row.has("launch ("));
        assert_near(&job.stderr, measured, 7_000.0, 10.0);
    }
}

#[test]
fn the_recorder_stops_with_the_gpuprof_that_started_it() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let mut job = scene.start(&Python::system(), &["locked.py"]);
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        let mut recorder =
            Running::start(&mut shell(&scene, &format!("exec gpuprof record -p {}", job.pid())));
        recorder.wait_for_stderr(UNDER_WAY);
        recorder.signal(signal);
        let finished = recorder.finish();
        assert_eq!(finished.status.success(), signal != Signal::SIGKILL, "{}", finished.stderr);
        assert!(finished.stderr.contains("Wrote out.gpuprof"), "{}", finished.stderr);
        assert!(!finished.stderr.contains("no eBPF"), "{}", finished.stderr);
        assert!(scene.folded().weight(&["wait_for_lock", "[wait] lock"]) > 0.0);
        assert_files_are_the_users(&scene);
        wait_until("the recorder's end", || gpuprofs(&scene) == 0);
    }

    let mut top = Running::start(&mut shell(&scene, &format!("exec gpuprof top -p {}", job.pid())));
    top.wait_for_stdout("wait_for_lock (locked.py");
    top.signal(Signal::SIGKILL);
    assert!(top.finish().stderr.contains("--no-sudo declines"));
    assert!(job.is_alive());
}

#[test]
fn under_nohup_a_recording_outlasts_the_login() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let job = scene.start(&Python::system(), &["locked.py"]);
    let script = format!("exec nohup gpuprof record -d 1.5 -p {}", job.pid());
    let mut recorder = Running::start(&mut shell(&scene, &script));
    recorder.wait_for_stderr(UNDER_WAY);
    killpg(Pid::from_raw(recorder.pid() as i32), Signal::SIGHUP).unwrap();
    let messages = recorder.succeed().stderr;
    assert!(messages.contains("--no-sudo declines"), "{messages}");
    let waited = scene.folded().weight(&["wait_for_lock", "[wait] lock"]);
    assert!(waited > 1.4 * SECOND, "{messages}");
}

#[test]
fn where_sudo_is_declined_absent_or_wants_a_password_the_rest_still_works() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITH_PASSWORD));
    let sleeps = "/bin/sleep 0.3";
    for (script, words, meets_sudo) in [
        (format!("gpuprof record --no-sudo {sleeps}"), "CAP_BPF and CAP_PERFMON", false),
        (format!("gpuprof record --no-ebpf {sleeps}"), "Recording /bin/sleep", false),
        (format!("PATH=venv/bin gpuprof record {sleeps}"), "there is no sudo here", false),
        (format!("gpuprof record {sleeps}"), "Going on without root", true),
    ] {
        // Its stdin stays open, so that a question there would hang.
        let mut recorder = Running::start(&mut shell(&scene, &script));
        recorder.wait_for_stderr("Wrote out.gpuprof");
        let messages = recorder.succeed().stderr;
        assert!(messages.contains(words) && !messages.contains("Password?"), "{messages}");
        assert!(scene.folded().weight(&["[wait] sleep"]) > 0.0);
        assert_eq!(fs::exists(scene.path("sudo.log")).unwrap(), meets_sudo, "{script}");
    }

    let job = scene.start(&Python::system(), &["locked.py"]);
    run(&scene, &format!("gpuprof record -p {}", job.pid())).assert_error(&[
        "Going on without root",
        "permission denied",
        "CAP_SYS_PTRACE",
    ]);
    let mistake = run(&scene, "gpuprof record -p 4194305");
    mistake.assert_error(&["no such process"]);
    assert!(!mistake.stderr.contains("sudo"), "{}", mistake.stderr);
}

#[test]
fn sudo_is_not_asked_where_root_could_do_less_than_the_user() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let login = shell(&scene, "gpuprof record venv-python workloads/busy.py 0.3");
    let mut container = scene.command("setpriv");
    container.arg("--bounding-set=-sys_ptrace").arg(login.get_program()).args(login.get_args());
    let messages = Running::start(&mut container).succeed().stderr;
    assert!(messages.contains("sudo is not asked"), "{messages}");
    assert!(scene.view("cpu").weight(&["burn"]) > 0.0);
}

#[test]
fn top_has_the_terminal_through_sudo_and_gives_it_back() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    let job = scene.start(&Python::system(), &["locked.py"]);
    let size = "stty rows 30 cols 120; export TERM=xterm";
    let script =
        format!("{size}; stty -g; gpuprof top -d 2 -p {}; echo \"status $?\"; stty -g", job.pid());
    let mut terminal = Running::start(&mut terminal(&scene, &script));
    terminal.wait_for_stdout("status 0");
    let screen = terminal.succeed().stdout;
    assert!(screen.contains("\x1b[?1049h") && screen.contains("\x1b[?1049l"), "{screen:?}");
    assert!(screen.contains("wait_for_lock (locked.py"), "{screen:?}");
    assert_eq!(screen.lines().next(), screen.lines().last(), "the terminal's modes: {screen:?}");
}

#[test]
fn on_a_terminal_sudo_asks_and_then_the_command_has_the_keys() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITH_PASSWORD));
    let job = "trap \"echo saved; exit 4\" INT; echo ask; read word; echo \"got $word\"; read word";
    let script =
        format!("trap : INT; stty -g; gpuprof record sh -c '{job}'; echo \"status $?\"; stty -g");
    let mut terminal = Running::start(&mut terminal(&scene, &script));
    terminal.wait_for_stdout("Password?");
    terminal.send(format!("{PASSWORD}\n").as_bytes());
    terminal.wait_for_stdout("ask");
    terminal.send(b"hello\n");
    terminal.wait_for_stdout("got hello");
    terminal.send(b"\x03");
    terminal.wait_for_stdout("status 4");

    let screen = terminal.succeed().stdout;
    assert!(screen.contains("saved") && screen.contains("Wrote out.gpuprof"), "{screen}");
    assert!(!screen.contains("no eBPF") && !screen.contains(PASSWORD), "{screen}");
    assert_eq!(screen.lines().next(), screen.lines().last(), "the terminal's modes: {screen}");
}

#[test]
fn ctrl_c_at_the_password_starts_nothing_and_the_background_is_never_asked() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITH_PASSWORD));
    let script = "trap : INT; stty -g; gpuprof record echo started; echo \"status $?\"
        set -m; gpuprof record echo behind & wait; set +m; stty -g";
    let mut terminal = Running::start(&mut terminal(&scene, script));
    terminal.wait_for_stdout("Password?");
    terminal.send(b"\x03");
    terminal.wait_for_stdout("status 130");
    terminal.wait_for_stdout("behind");

    let screen = terminal.succeed().stdout;
    assert!(!screen.contains("started") && screen.matches("Password?").count() == 1, "{screen}");
    assert_eq!(screen.lines().next(), screen.lines().last(), "the terminal's modes: {screen}");
}

#[test]
fn the_recorder_starts_from_a_home_that_root_may_not_read() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    need!(create_user(&scene, WITHOUT_PASSWORD));
    if !fs::exists("/dev/fuse").unwrap() {
        return skip("it needs /dev/fuse");
    }
    fs::create_dir(scene.path("home")).unwrap();
    let server = scene.start(&Python::at(PYTHON.into()), &["fuse_server.py", "squashed", "home"]);
    let run_there = |start: &str| {
        let login =
            shell(&scene, &format!("{start} \"home$PWD/venv/bin/gpuprof\" record sleep 0.1"));
        let mut command = scene.command("nsenter");
        command.args(["--mount", "--target", &server.pid().to_string(), "env", "--chdir"]);
        command.arg(scene.path("")).arg(login.get_program()).args(login.get_args());
        Running::start(&mut command).finish()
    };
    assert!(!run_there("sudo").status.success(), "root can run it");

    let messages = run_there("").stderr;
    assert!(messages.contains("a copy of gpuprof") && !messages.contains("no eBPF"), "{messages}");
    assert!(scene.folded().weight(&["sleep (pid", "[wait] sleep"]) > 0.0);
}
