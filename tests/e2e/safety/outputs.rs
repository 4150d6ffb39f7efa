//! Files that must not be replaced, written through, or read by others.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
};

use crate::support::*;

#[test]
fn root_writes_through_no_link_that_another_user_made() {
    share_cpus(Load::Light);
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

#[test]
fn every_earlier_recording_is_kept() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let read = |suffix: &str| {
        ["gpuprof", "folded"]
            .map(|kind| fs::read(scene.path(&format!("out.{kind}{suffix}"))).unwrap())
    };
    let record = || {
        Running::start(&mut scene.gpuprof(&["record", "sleep", "0.05"])).succeed();
        read("")
    };
    let runs = [(); 4].map(|()| record());
    assert_eq!([".old.1", ".old.2", ".old", ""].map(read), runs);

    // A higher number is always a later run.
    fs::remove_file(scene.path("out.gpuprof.old.1")).unwrap();
    fs::remove_file(scene.path("out.folded.old.1")).unwrap();
    record();
    assert_eq!([".old.2", ".old.3", ".old"].map(read), runs[1..]);
}

#[test]
fn only_the_owner_may_read_a_recording_or_what_is_made_from_it() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    fs::write(scene.path("again.txt"), "earlier").unwrap();
    fs::set_permissions(scene.path("again.txt"), fs::Permissions::from_mode(0o666)).unwrap();
    symlink("again.txt", scene.path("link.txt")).unwrap();
    let script = "umask 0; $0 record sleep 0.1; $0 record --keep 1s -o '%p' sleep 3.5
        $0 flamegraph out.folded; $0 report out.gpuprof --html; $0 diff out.folded out.folded
        for format in folded pprof perfetto calls; do $0 export out.gpuprof --format $format -o to-$format; done
        $0 export out.gpuprof -o link.txt; rm link.txt";
    Running::start(scene.command("sh").args(["-ec", script, GPUPROF])).succeed();
    let files = Vec::from_iter(fs::read_dir(scene.path("")).unwrap().map(Result::unwrap));
    assert_eq!(files.len(), 12, "{files:?}");
    for file in files {
        assert_eq!(file.metadata().unwrap().mode() & 0o7777, 0o600, "{file:?}");
    }
}

#[test]
fn no_output_replaces_a_recording_a_trace_or_another_programs_file() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::copy(source("tests/fixtures/format-1.gpuprof"), scene.path("run.gpuprof")).unwrap();
    fs::write(scene.path("trace.json"), r#"{"traceEvents": []}"#).unwrap();
    Running::start(scene.command("gzip").args(["--keep", "run.gpuprof", "trace.json"])).succeed();
    for name in ["run.gpuprof.gz", "trace.json", "trace.json.gz"] {
        let before = fs::read(scene.path(name)).unwrap();
        scene.run(&["export", "run.gpuprof", "-o", name]).assert_error(&["would overwrite"]);
        assert_eq!(fs::read(scene.path(name)).unwrap(), before);
    }

    for (name, command) in [
        ("run.svg", &["flamegraph", "run.gpuprof"][..]),
        ("diff.svg", &["diff", "run.gpuprof", "run.gpuprof.gz"]),
        ("report.html", &["report", "run.gpuprof", "--html"]),
    ] {
        fs::write(scene.path(name), "someone else's").unwrap();
        let said = [(); 2].map(|()| Running::start(&mut scene.gpuprof(command)).succeed().stderr);
        assert_eq!(said.map(|text| text.contains("did not make")), [true, false]);
        assert_eq!(scene.read(&format!("{name}.old")), "someone else's");
    }
}
