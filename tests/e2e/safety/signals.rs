//! A launched command gets the signals, and ends with the status, that it does without gpuprof.

use std::{fs, os::unix::process::ExitStatusExt, process::ExitStatus};

use libc::*;
use procfs::process::Process;

use super::login::{create_user, shell, terminal};
use crate::support::*;

const JOB: &str = "venv-python workloads/counts_signals.py";
const WITHOUT_ROOT: &str = "gpuprof record --no-sudo";
const ASKING_SUDO: &str = "gpuprof record";
const UNDER_SUDO: &str = "sudo venv/bin/gpuprof record";
/// The only ones that sudo lets through.
const COMMON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM];

#[derive(Clone, Copy, Debug)]
enum Delivery {
    /// As `docker run --init` and most supervisors send it.
    Alone,
    Group,
    /// As Slurm and systemd do.
    EachProcess,
}

impl Delivery {
    fn send(self, pid: i32, signal: i32) {
        let targets = match self {
            Self::Alone => vec![pid],
            Self::Group => vec![-pid],
            Self::EachProcess => tree(pid),
        };
        for target in targets {
            // SAFETY: it takes no pointer.
            unsafe { kill(target, signal) };
        }
    }
}

fn tree(pid: i32) -> Vec<i32> {
    let children = Process::new(pid).and_then(|parent| parent.task_main_thread()?.children());
    let below = children.unwrap_or_default().into_iter().flat_map(|child| tree(child as i32));
    [pid].into_iter().chain(below).collect()
}

fn user_scene() -> Option<Scene> {
    let scene = Scene::as_root()?;
    create_user(&scene, "(root) NOPASSWD: ALL").map(|()| scene)
}

/// Sends all `signals`, and then a fatal one. Returns what the job counted, and the status.
fn outcome(scene: &Scene, script: &str, way: Delivery, signals: &[i32]) -> (String, ExitStatus) {
    let mut job = Running::start(&mut shell(scene, &format!("exec {script}")));
    job.wait_for_stdout("ready");
    signals.iter().for_each(|&signal| way.send(job.pid() as i32, signal));
    signals.iter().for_each(|_| job.wait_for_stdout("got"));
    job.go();
    job.wait_for_stdout("tally");
    let fatal = signals[signals.len() - 1];
    let pid = job.pid();
    way.send(pid as i32, fatal);
    wait_until("its end", || !job.is_alive());
    let finished = job.finish();
    (finished.reports("tally")[0].join(" "), finished.status)
}

#[track_caller]
fn assert_as_alone(scene: &Scene, start: &str, job: &str, way: Delivery, signals: &[i32]) {
    let alone = outcome(scene, job, way, signals);
    assert_eq!(alone.0.matches("x1").count(), signals.len(), "{alone:?}");
    assert_eq!(alone.1.signal(), signals.last().copied());
    assert_eq!(outcome(scene, &format!("{start} {job}"), way, signals), alone, "{start}, {way:?}");
    let export = Running::start(&mut scene.gpuprof(&["export", "out.gpuprof"])).succeed();
    assert!(!export.stderr.contains("cut short"), "{start}, {way:?}: {}", export.stderr);
}

#[test]
fn each_signal_arrives_once_however_it_is_sent() {
    share_cpus(Load::Light);
    let scene = need!(user_scene());
    let is_counted = |signal: &i32| ![SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU].contains(signal);
    let all = Vec::from_iter((1..32).chain(SIGRTMIN()..=SIGRTMAX()).filter(is_counted));
    for way in [Delivery::Alone, Delivery::Group, Delivery::EachProcess] {
        assert_as_alone(&scene, WITHOUT_ROOT, JOB, way, &all);
        assert_as_alone(&scene, WITHOUT_ROOT, &format!("{JOB} apart"), way, &COMMON);
    }
}

#[test]
fn sudo_changes_nothing() {
    share_cpus(Load::Light);
    let scene = need!(user_scene());
    for start in [ASKING_SUDO, UNDER_SUDO] {
        for way in [Delivery::Alone, Delivery::Group, Delivery::EachProcess] {
            assert_as_alone(&scene, start, JOB, way, &COMMON);
        }
    }
}

#[test]
fn the_terminals_keys_act_once() {
    share_cpus(Load::Light);
    let scene = need!(user_scene());
    let session = |start: &str| {
        let script = format!(
            "set -m; trap : INT; {start} {JOB}; echo \"paused\t$?\"; fg; echo \"status\t$?\""
        );
        let mut terminal = Running::start(&mut terminal(&scene, &script));
        terminal.wait_for_stdout("ready");
        for (key, answer) in [
            (b"\x1a", "got\t18"),
            (b"\x1c", "got\t3"),
            (b"\x03", "got\t2"),
            (b"\x03", "got\t2"),
            (b"\n", "tally"),
            (b"\x03", "status\t"),
        ] {
            terminal.send(key);
            terminal.wait_for_stdout(answer);
        }
        let screen = terminal.finish().stdout;
        ["paused\t", "tally\t", "status\t"].map(|label| {
            screen.split_once(label).expect(&screen).1.lines().next().unwrap().to_owned()
        })
    };
    let alone = session("");
    assert_eq!(alone, ["148", "2x2 3x1 18x1", "130"]);
    for start in [WITHOUT_ROOT, ASKING_SUDO, UNDER_SUDO] {
        assert_eq!(session(start), alone, "{start}");
    }
}

/// As root, with eBPF, behind `wrapper`.
fn launch(scene: &Scene, wrapper: &[&str]) -> Running {
    let mut command = scene.command("env");
    command.args(wrapper).args([GPUPROF, "record"]).arg(Python::system().program);
    let mut job = Running::start(command.args(workload_arguments(&["counts_signals.py"])));
    job.wait_for_stdout("ready");
    job
}

fn counts(mut job: Running) -> (String, Finished) {
    job.go();
    let finished = job.finish();
    (finished.reports("tally")[0].join(" "), finished)
}

#[test]
fn a_stop_and_a_continue_are_passed_on_and_gpuprof_stops_too() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut job = launch(&scene, &[]);
    let pid = job.pid() as i32;
    let stopped = || {
        let states =
            tree(pid).into_iter().map(|pid| Process::new(pid).unwrap().stat().unwrap().state);
        states.filter(|&state| state == 'T').count()
    };
    for signal in [SIGTSTP, SIGTTIN, SIGTTOU] {
        Delivery::Alone.send(pid, signal);
        wait_until("both stopped", || stopped() == 2);
        Delivery::Alone.send(pid, SIGCONT);
        job.wait_for_stdout("got\t18");
    }
    let (counts, finished) = counts(job);
    assert_eq!((counts.as_str(), finished.status.code()), ("18x3", Some(3)));
}

#[test]
fn a_signal_that_was_ignored_at_the_start_reaches_a_handler_and_timeouts_two_are_one() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let mut job = launch(&scene, &["nohup"]);
    Delivery::Alone.send(job.pid() as i32, SIGHUP);
    job.wait_for_stdout("got\t1");
    Delivery::Alone.send(job.pid() as i32, SIGTERM);
    Delivery::Group.send(job.pid() as i32, SIGTERM);
    assert_eq!(counts(job).0, "1x1 15x1");
}

#[test]
fn a_signal_to_all_that_is_called_gpuprof_ends_only_the_recording() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let mut job = launch(&scene, &[]);
    let is_named = |pid: &i32| Process::new(*pid).unwrap().stat().unwrap().comm == "gpuprof";
    let named = Vec::from_iter(tree(job.pid() as i32).into_iter().filter(is_named));
    named.into_iter().for_each(|pid| Delivery::Alone.send(pid, SIGTERM));
    job.wait_for_stderr("Wrote out.gpuprof");
    let (counts, finished) = counts(job);
    assert_eq!((counts.as_str(), finished.status.code()), ("", Some(3)));
}

#[test]
fn after_a_crash_of_gpuprofs_the_command_still_has_its_signals_and_its_status() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_CRASHING", "all");
    let mut job = launch(&scene, &[]);
    fs::write(scene.path("crash"), "").unwrap();
    job.wait_for_stderr("gpuprof crashed");
    Delivery::Alone.send(job.pid() as i32, SIGUSR1);
    job.wait_for_stdout("got");
    Delivery::Group.send(job.pid() as i32, SIGTERM);
    let (counts, finished) = counts(job);
    assert_eq!((counts.as_str(), finished.status.code()), ("10x1 15x1", Some(3)));
}

#[test]
fn a_crash_after_the_commands_end_leaves_its_status() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_CRASHING", "all");
    let job = "(sleep 0.3; touch crash; exec sleep 1) & exit 3";
    let finished = scene.run(&["record", "sh", "-c", job]);
    assert!(finished.stderr.contains("gpuprof crashed"), "{}", finished.stderr);
    assert_eq!(finished.status.code(), Some(3));
}

#[test]
fn the_command_inherits_what_was_ignored_and_blocked() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let masks = |start: &[&str]| {
        let mut command = scene.command("env");
        command
            .args(["--ignore-signal=PIPE,CHLD,USR1,RTMIN", "--block-signal=TERM,ALRM"])
            .args(start);
        Running::start(command.args(["grep", "^Sig[BI]", "/proc/self/status"])).succeed().stdout
    };
    assert_eq!(masks(&[GPUPROF, "record", "--no-ebpf"]), masks(&[]));
}

#[test]
fn a_command_that_suspends_itself_gives_the_shell_its_terminal_back() {
    share_cpus(Load::Light);
    let scene = need!(user_scene());
    let script = format!(
        "set -m; {WITHOUT_ROOT} sh -c 'kill -TSTP $$; exit 3'; echo \"paused $?\"; fg; echo \"status $?\""
    );
    let mut terminal = Running::start(&mut terminal(&scene, &script));
    terminal.wait_for_stdout("paused 148");
    terminal.wait_for_stdout("status 3");
}
