//! Places that cannot, or must not, be written to.

use std::{
    fs,
    os::unix::fs::{lchown, symlink},
};

use crate::support::*;

/// Runs `script` with a file system of these `options` on `disk`, and gpuprof as `$0`.
fn with_disk(scene: &Scene, options: &str, script: &str) -> Finished {
    let script = format!("mkdir -p disk; mount -t tmpfs -o {options} disk disk; {script}");
    let mut command = scene.command("unshare");
    Running::start(command.args(["--mount", "sh", "-c", &script, GPUPROF])).finish()
}

#[test]
fn a_read_only_or_full_disk_is_refused_before_the_command_starts() {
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

#[test]
fn when_the_disk_fills_the_job_runs_on_and_what_was_written_opens() {
    let scene = need!(Scene::as_root());
    // It fills the disk once it has been recorded, and then makes work until the recording fails.
    let job = "sleep 1.5; cat /dev/zero > disk/filler; until grep -q cause: said; do /bin/true; done; echo whole";
    let script = format!(
        "\"$0\" record -o disk/out sh -c '{job}' 2> said; status=$?; cp disk/out.gpuprof .; cat said >&2; exit $status"
    );
    let finished = with_disk(&scene, "size=256k", &script);
    finished.assert_error(&["cannot write disk/out.gpuprof", "no space left", "free some space"]);
    assert_eq!(finished.stdout, "whole\n");

    let export = scene.run(&["export", "out.gpuprof"]);
    assert!(export.stderr.contains("cut short"), "{}", export.stderr);
    assert!(Folded::parse(&export.stdout).weight(&["sleep (pid", "[wait] sleep"]) > 0.0);
}

#[test]
fn root_writes_through_no_link_that_another_user_made() {
    let scene = need!(Scene::as_root());
    fs::create_dir(scene.path("roots")).unwrap();
    fs::write(scene.path("roots/file"), "untouched").unwrap();
    fs::write(scene.path("in.folded"), "a;b 1\n").unwrap();
    for (link, to) in [("out.gpuprof", "roots/file"), ("in.svg", "roots/file"), ("folder", "roots")]
    {
        symlink(to, scene.path(link)).unwrap();
        lchown(scene.path(link), Some(NOBODY), None).unwrap();
    }
    for arguments in [
        &["record", "echo", "started"][..],
        &["record", "-o", "folder/out", "echo", "started"],
        &["flamegraph", "in.folded"],
        &["flamegraph", "in.folded", "-o", "folder/file"],
    ] {
        let finished = scene.run(arguments);
        finished.assert_error(&["a link that another user made"]);
        assert_eq!(finished.stdout, "");
    }
    assert_eq!(scene.read("roots/file"), "untouched");
    assert_eq!(fs::read_dir(scene.path("roots")).unwrap().count(), 1);

    lchown(scene.path("in.svg"), Some(0), None).unwrap();
    assert!(scene.run(&["flamegraph", "in.folded"]).status.success());
    assert!(scene.read("roots/file").contains("<svg"));
}
