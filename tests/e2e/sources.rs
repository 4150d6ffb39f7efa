//! Does a recording hold the right lines, and none that the job or its user could not read?

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::{signal::Signal, stat::Mode};

use crate::support::*;

const GROUP: u32 = 4242;

/// Writes a file that fits what `names_files.py` runs, with `remark` on its second line.
fn write(scene: &Scene, name: &str, remark: &str, mode: u32) {
    let path = scene.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("def work():\n    {remark}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn naming(scene: &Scene, flags: &[&str], steps: &[&str]) -> Command {
    let mut command = scene.gpuprof(&[&["record"], flags, &["--"]].concat());
    command.arg(Python::system().program).args(workload_arguments(&["names_files.py"])).args(steps);
    command
}

fn record(scene: &Scene, command: &mut Command) -> Contents {
    Running::start(command).succeed();
    scene.contents()
}

#[track_caller]
fn assert_shown(contents: &Contents, file: &str, remark: &str) {
    let line = contents.sources.get(file).and_then(|lines| lines.get(&2));
    assert_eq!(line.map(|line| line.trim()), Some(remark), "{file}: {:#?}", contents.notes);
}

#[track_caller]
fn assert_refused(contents: &Contents, file: &str, why: &str) {
    assert_eq!(contents.sources.get(file), None);
    let says_why = |note: &String| note.contains(file) && note.contains(why);
    assert!(contents.notes.iter().any(says_why), "{file}: {:#?}", contents.notes);
}

#[test]
fn no_source_keeps_every_line_out_of_the_recording() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    scene.record(&Python::system(), &["workers.py", "spawn"], &["--no-source"]);
    assert!(scene.view("wall").0.iter().flat_map(Row::python_frames).next().is_some());
    assert_eq!(scene.contents().sources.len(), 0);
}

#[test]
fn each_own_line_of_a_stack_comes_with_context_and_libraries_only_where_heavy() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    for flags in [&[][..], &["--no-ebpf"]] {
        let flags = [flags, &["--source", "full"]].concat();
        scene.record(&Python::system(), &["workers.py", "spawn"], &flags);
        let Contents { sources, notes, .. } = scene.contents();
        assert!(!notes.iter().any(|note| note.contains("source")), "{notes:?}");
        for (file, lines) in &sources {
            let text = fs::read_to_string(file).unwrap();
            let truth = Vec::from_iter(text.lines());
            lines.iter().for_each(|(number, line)| assert_eq!(line, truth[number - 1], "{file}"));
        }
        let lines_of =
            |name: &str| sources.iter().find(|file| file.0.ends_with(name)).map(|file| file.1);
        let wall = scene.view("wall");
        let own = lines_of("/workers.py").unwrap();
        for frame in wall.0.iter().flat_map(Row::python_frames) {
            if let Some((_, line)) = frame.split_once("(workers.py:") {
                let line: usize = line.trim_end_matches(')').parse().unwrap();
                assert!(
                    line == 0 || own.contains_key(&line) && own.contains_key(&(line.max(6) - 5)),
                    "{frame}"
                );
            }
        }
        let waiting = lines_of("/multiprocessing/connection.py").unwrap();
        assert!(waiting.values().any(|line| line.contains("read(handle")) && waiting.len() < 40);
        assert!(
            wall.weight(&["run (multiprocessing/process.py"]) > 0.0
                && lines_of("/process.py").is_none()
        );
    }
}

#[test]
fn files_are_read_with_the_rights_that_the_process_had_even_if_it_is_gone() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    for (name, mode) in [("roots.py", 0o600), ("groups.py", 0o640), ("open.py", 0o644)] {
        write(&scene, name, name, mode);
    }
    write(&scene, "before.py", "before", 0o600);
    write(&scene, "closed/inner.py", "inner", 0o644);
    fs::set_permissions(scene.path("closed"), fs::Permissions::from_mode(0o700)).unwrap();
    chown(scene.path("groups.py"), None, Some(GROUP)).unwrap();
    let user = format!("@user={NOBODY},{GROUP}");
    let steps = [
        "@sleep",
        "before.py",
        "@fork",
        &user,
        "roots.py",
        "groups.py",
        "closed/inner.py",
        "open.py",
    ];

    for (flags, seconds) in [(&[][..], "0.1"), (&["--no-ebpf"], "0.1"), (&[], "0.0002")] {
        let mut command = naming(&scene, flags, &steps);
        let contents = record(&scene, command.env("SECONDS_EACH", seconds));
        assert_refused(&contents, "roots.py", "the job's user may not read it");
        assert_refused(&contents, "closed/inner.py", "the job's user may not read it");
        assert_shown(&contents, "open.py", "open.py");
        // The groups of a process that has ended are unknown.
        if seconds == "0.1" {
            assert_shown(&contents, "groups.py", "groups.py");
            assert_shown(&contents, "before.py", "before");
        }
    }
}

#[test]
fn the_user_behind_sudo_gets_only_what_they_could_read() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    write(&scene, "roots.py", "hidden", 0o600);
    write(&scene, "open.py", "shown", 0o644);
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    let job = scene.start(&Python::system(), &["names_files.py", "@wait", "roots.py", "open.py"]);
    let mut command = scene.gpuprof(&["record", "-p", &job.pid().to_string()]);
    let mut recorder = Running::start(command.env("SUDO_UID", NOBODY.to_string()));
    recorder.wait_for_stderr(UNDER_WAY);
    job.succeed();
    recorder.succeed();
    assert_refused(&scene.contents(), "roots.py", "who gets the recording, may not read it");
    assert_shown(&scene.contents(), "open.py", "shown");
}

#[test]
fn a_user_without_root_gets_their_own_source() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    scene.copy_gpuprof();
    fs::write(scene.path("job.py"), "import time\ntime.sleep(0.4)\n").unwrap();
    chown(scene.path(""), Some(NOBODY), None).unwrap();
    let mut command = scene.command(scene.path("gpuprof"));
    command
        .args(["record", "--no-sudo", "--", "/usr/bin/python3", "job.py"])
        .uid(NOBODY)
        .gid(NOBODY);
    let file = scene.path("job.py");
    assert_shown(&record(&scene, &mut command), file.to_str().unwrap(), "time.sleep(0.4)");
}

#[test]
fn names_and_links_are_resolved_inside_the_processs_root() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let host = scene.path("host.py").to_str().unwrap().to_owned();
    write(&scene, "host.py", "outside", 0o644);
    write(&scene, &format!("jail{host}"), "inside", 0o644);
    write(&scene, "jail/app/main.py", "main", 0o644);
    symlink(&host, scene.path("jail/app/link.py")).unwrap();
    let steps = ["<start>", "@root=jail", "main.py", "link.py", &host, "../../host.py"];
    let contents = record(&scene, &mut naming(&scene, &[], &steps));
    assert_shown(&contents, "main.py", "main");
    assert_shown(&contents, "link.py", "inside");
    assert_shown(&contents, &host, "inside");
    assert_refused(&contents, "../../host.py", "no such file");
}

#[test]
fn a_containers_volume_is_read_after_its_last_process_has_ended() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    write(&scene, "app/main.py", "host", 0o644);
    write(&scene, "volume/main.py", "container", 0o644);
    let mut command = scene.gpuprof(&["record", "--", "unshare", "--mount", "sh", "-c"]);
    command.args(["mount --bind volume app && exec \"$@\"", "sh"]).arg(Python::system().program);
    command.args(workload_arguments(&["names_files.py", "app/main.py"]));
    assert_shown(&record(&scene, &mut command), "app/main.py", "container");
}

#[test]
fn what_is_no_source_file_is_refused_by_name_and_holds_nothing_up() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    nix::unistd::mkfifo(&scene.path("fifo"), Mode::S_IRWXU).unwrap();
    fs::create_dir(scene.path("hung")).unwrap();
    write(&scene, "huge.py", &"#".repeat(3 << 20), 0o644);
    write(&scene, "other.py", "pass", 0o644);
    write(&scene, "fine.py", "fine", 0o644);
    write(&scene, "template.yaml", "key: hunter2", 0o644);
    write(&scene, "broken.py", "'hunter2", 0o644);
    fs::write(scene.path("seven.py"), "# coding: utf-7\nwork = +ACI-hunter2+ACI\n").unwrap();
    let refusals = [
        ("hung/a.py", "did not answer"),
        ("fifo", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("huge.py", "over 2 MiB"),
        ("broken.py", "not valid Python"),
        ("template.yaml", "not a Python file"),
        ("seven.py", "its encoding"),
        ("/proc/self/maps", "changed after"),
        ("other.py=absent", "the code that ran is not in it"),
    ];
    let steps = [
        &["@hang=hung", "<string>", "fine.py"][..],
        &refusals.map(|refusal| refusal.0),
        &["@wait"],
    ];
    let mut job =
        scene.start(&Python::system(), &[&["names_files.py", "@wait"], &*steps.concat()].concat());
    let recorder = scene.attach(&job, &[]);
    job.go();
    job.wait_for_stdout("ready");
    sleep(Duration::from_millis(1200));
    let asked = Instant::now();
    recorder.signal(Signal::SIGINT);
    recorder.succeed();
    assert!(asked.elapsed() < Duration::from_secs(5));

    let contents = scene.contents();
    for (name, why) in refusals {
        assert_refused(&contents, name.split('=').next().unwrap(), why);
    }
    assert_shown(&contents, "fine.py", "fine");
    assert!(!contents.notes.concat().contains("<string>"));
}

#[test]
fn a_file_that_changed_after_the_start_is_left_out_and_a_killed_recorder_keeps_the_rest() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    write(&scene, "edited.py", "old", 0o644);
    write(&scene, "kept.py", "kept", 0o644);
    let steps = ["names_files.py", "@wait", "edited.py", "kept.py", "@wait"];
    let mut job = scene.start(&Python::system(), &steps);
    sleep(Duration::from_millis(50));
    write(&scene, "edited.py", "new", 0o644);
    let recorder = scene.attach(&job, &[]);
    job.go();
    job.wait_for_stdout("ready");
    sleep(Duration::from_millis(2200));
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    assert_refused(&scene.contents(), "edited.py", "changed after its process started");
    assert_shown(&scene.contents(), "kept.py", "kept");
}

#[test]
fn lines_are_decoded_masked_and_cut() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let files: [(&[u8], &[u8]); 3] = [
        (b"latin\xff.py", b"# -*- coding: latin-1 -*- work\r\n'caf\xe9'\r\n"),
        (b"russian.py", b"# work coding=cp1251\n'\xe4\xe0'\n"),
        (b"marked.py", b"\xef\xbb\xbfdef work():\r    '\xc3\xa9'"),
    ];
    for (name, bytes) in files {
        fs::write(scene.path("").join(OsStr::from_bytes(name)), bytes).unwrap();
    }
    write(&scene, "secret.py", "login(api_key='hunter2', user='me')", 0o644);
    write(&scene, "long.py", &"é".repeat(1000), 0o644);
    let mut command = naming(&scene, &["--source", "full"], &["secret.py", "long.py"]);
    let contents = record(&scene, command.args(files.map(|file| OsStr::from_bytes(file.0))));
    assert_shown(&contents, "latin\\xff.py", "'café'");
    assert_shown(&contents, "russian.py", "'да'");
    assert_shown(&contents, "marked.py", "'é'");
    assert_eq!(contents.sources["marked.py"][&1], "def work():");
    assert_shown(&contents, "secret.py", "login(api_key='***', user='me')");
    assert_shown(&contents, "long.py", &format!("{}…", "é".repeat(198)));
}
