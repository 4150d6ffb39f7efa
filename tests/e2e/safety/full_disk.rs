//! Disks that take no more, for a while or for good.

use std::fs;

use crate::support::*;

/// Runs `script` with a file system of these `options` on `disk`, and gpuprof as `$0`.
fn with_disk(scene: &Scene, options: &str, script: &str) -> Finished {
    let script = format!("mkdir -p disk; mount -t tmpfs -o {options} disk disk; {script}");
    let mut command = scene.command("unshare");
    Running::start(command.args(["--mount", "sh", "-c", &script, GPUPROF])).finish()
}

#[test]
fn a_read_only_or_full_disk_is_refused_before_the_command_starts() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    for (options, before, cause) in [
        ("ro", "", "read-only file system"),
        ("size=16k", "head -c 16k /dev/zero > disk/filler;", "no space left"),
    ] {
        let script = format!("{before} \"$0\" record -o disk/out echo started");
        let finished = with_disk(&scene, options, &script);
        finished.assert_error(&["cannot write disk/out.gpuprof", cause]);
        assert_eq!(finished.stdout, "");
    }
}

/// Runs `job` on a small disk, and returns gpuprof's status and messages. The shell function
/// `fill` returns once the recording has run out of room, and `mark` leaves a process of that name.
fn record_on_small_disk(scene: &Scene, flags: &str, job: &str) -> Finished {
    let functions = "mark() { cp /bin/sleep $1; ./$1 0.1; }
        fill() { cat /dev/zero > disk/filler; until grep -q 'in memory' said; do /bin/true; done; }";
    fs::write(scene.path("job.sh"), format!("{functions}\n{job}")).unwrap();
    let script = format!(
        "mkdir -p tmp; TMPDIR=$PWD/tmp \"$0\" record {flags} -o disk/out sh job.sh 2> said; status=$?
        cp disk/out.* .; cat said >&2; exit $status"
    );
    with_disk(scene, "size=1m", &script)
}

/// Which of these marks the whole recording in `file` has.
fn marks<const N: usize>(scene: &Scene, file: &str, names: [&str; N]) -> [bool; N] {
    let export = Running::start(&mut scene.gpuprof(&["export", file, "--view", "wall"])).succeed();
    assert!(!export.stderr.contains("warning"), "{}", export.stderr);
    names.map(|name| Folded::parse(&export.stdout).weight(&[name, "[wait] sleep"]) > 0.0)
}

#[test]
fn a_disk_that_is_full_for_a_while_costs_nothing() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = "mark before; fill; mark during; sleep 1; rm disk/filler
        until grep -q 'written again' said; do sleep 0.1; done; mark after";
    let finished = record_on_small_disk(&scene, "", job);
    assert!(
        finished.status.success() && !finished.stderr.contains("cause:"),
        "{}",
        finished.stderr
    );
    assert_eq!(marks(&scene, "out.gpuprof", ["before", "during", "after"]), [true; 3]);
    assert_eq!(scene.run(&["export", "out.gpuprof"]).stdout, scene.read("out.folded"));
}

#[test]
fn a_flight_recorder_keeps_the_last_seconds_while_its_disk_is_full_and_afterwards() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = "mark before; fill; sleep 3; mark during; sleep 2; cp disk/out.gpuprof full.gpuprof
        rm disk/filler; mark after; exit 5";
    let finished = record_on_small_disk(&scene, "--keep 3s", job);
    assert_eq!(finished.status.code(), Some(5), "{}", finished.stderr);
    assert!(finished.stderr.contains("Wrote disk/out.gpuprof"), "{}", finished.stderr);
    assert_eq!(marks(&scene, "out.gpuprof", ["before", "during", "after"]), [false, true, true]);
    let while_full = scene.run(&["export", "full.gpuprof", "--view", "wall"]);
    assert!(while_full.stdout.contains("during"), "{}", while_full.stderr);
}

#[test]
fn if_the_disk_is_still_full_at_the_end_the_recording_goes_elsewhere() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let finished = record_on_small_disk(&scene, "", "mark before; fill; mark during");
    assert!(finished.status.success(), "{}", finished.stderr);
    let rescued = finished.stderr.split_once("then mv ").expect(&finished.stderr).1;
    let rescued = rescued.split(' ').next().unwrap();
    assert!(finished.stderr.contains("no space left") && !finished.stderr.contains("Wrote"));
    assert_eq!(marks(&scene, rescued, ["before", "during"]), [true; 2]);
    assert!(scene.run(&["export", "out.gpuprof"]).stderr.contains("cut short"));
}

#[test]
fn what_a_server_refuses_only_at_the_sync_or_the_close_is_not_called_written() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::as_root());
    scene.compile("late_quota.c", &["-shared", "-fPIC", "-o", "quota.so"]);
    scene.set("TMPDIR", scene.path(""));
    let refusing = |call, arguments: &[&str]| {
        let mut gpuprof = scene.gpuprof(arguments);
        Running::start(gpuprof.env("LD_PRELOAD", scene.path("quota.so")).env("REFUSES", call))
            .finish()
    };
    for call in ["sync", "close"] {
        let finished = refusing(call, &["record", "-o", "on-server", "sleep", "0.1"]);
        let said = finished.stderr;
        assert!(finished.status.success() && !said.contains("Wrote"), "{said}");
        assert!(
            said.contains("cannot write on-server.gpuprof") && said.contains("quota"),
            "{said}"
        );
        let rescued = said.split_once("then mv ").expect(&said).1.split(' ').next().unwrap();
        assert_eq!(marks(&scene, rescued, ["sleep"]), [true]);

        fs::write(scene.path("earlier.txt"), "whole").unwrap();
        refusing(call, &["export", rescued, "-o", "earlier.txt"]).assert_error(&["quota"]);
        assert_eq!(scene.read("earlier.txt"), "whole");
    }
}
