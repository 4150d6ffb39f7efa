//! A mount that stops answering. A gpuprof that waits for it ends only when the server gives up,
//! after a minute, which is what these tests would see.

use std::{fs, thread::sleep, time::Duration};

use nix::sys::signal::Signal;

use super::{Fuse, PYTHON, output_of};
use crate::support::*;

const WORKLOAD: &str = "hung_library.py";

impl Fuse {
    /// Starts a job with libcuda and one more library on the mount. Returns that and its pid.
    fn with_job(scene: &Scene) -> Option<(Self, String, String)> {
        let mut fuse = Self::mount(scene, "shared")?;
        // As in a real library, its unwind tables are too far from its headers to be read with them.
        let padding = "const char before[1 << 17] = {1}; char after[1 << 17] = {1};";
        fs::write(scene.path("padding.c"), padding).unwrap();
        scene.compile("layers.c", &["padding.c", "-O2", "-shared", "-fPIC", "-o", "liblayers.so"]);
        fs::write(scene.path("liblayers.so.uncached"), "text").unwrap();
        let library = fuse.path(scene.path("liblayers.so"));
        let script = source("tests/workloads").join(WORKLOAD);
        let pid = fuse.start(scene, &[PYTHON, script.to_str().unwrap(), &library]);
        Some((fuse, library, pid))
    }

    fn order(&mut self, order: &str) {
        self.server.send(format!("{order}\n").as_bytes());
        self.server.wait_for_stdout(order);
    }

    fn work(&mut self) {
        self.job().send(b"work\n");
        self.job().wait_for_stdout("done");
    }

    #[track_caller]
    fn assert_still_hung(&mut self) {
        assert!(self.server.is_alive(), "gpuprof waited for the file system");
    }
}

fn unanswered(library: &str) -> String {
    format!("frames in {library} lack names or callers: the file system did not answer")
}

#[test]
fn every_command_ends_and_names_a_library_that_hangs_from_the_start() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let (mut fuse, library, pid) = need!(Fuse::with_job(&scene));
    fuse.order("hang");

    for flags in [&[][..], &["--no-ebpf"]] {
        let summary = output_of(&scene, &[&["record", "-d", "0.3", "-p", &pid], flags].concat());
        assert_says(&summary, &[&unanswered(&library)]);
        assert!(scene.view("wall").weight(&["<module> (hung_library.py:"]) > 0.0, "{summary}");
    }
    let dump = output_of(&scene, &["dump", "-p", &pid]);
    assert_says(&dump, &["<module> (hung_library.py:"]);
    assert_says(&dump, &[&unanswered(&library)]);
    let doctor = output_of(&scene, &["doctor", "-p", &pid]);
    for words in [&library, "the file system did not answer", "bring back the server"] {
        assert_says(&doctor, &[words]);
    }

    // Without CAP_SYS_ADMIN, files are found by their names.
    let mut by_name = scene.command("setpriv");
    by_name.args(["--bounding-set", "-sys_admin,-checkpoint_restore", GPUPROF, "dump", "-p", &pid]);
    let Finished { stdout, stderr, .. } = Running::start(&mut by_name).succeed();
    assert_says(&(stdout + &stderr), &["the file system did not answer"]);
    fuse.assert_still_hung();
}

#[test]
fn a_hang_after_the_attach_costs_only_the_names_in_its_libraries() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let (mut fuse, library, _) = need!(Fuse::with_job(&scene));
    let recorder = scene.attach(fuse.job(), &[]);
    fuse.order("hang");
    fuse.work();
    recorder.signal(Signal::SIGINT);
    recorder.succeed();
    fuse.assert_still_hung();

    let notes = scene.contents().notes;
    assert!(notes.contains(&unanswered(&library)), "{notes:#?}");
    assert_eq!(scene.view("launches").counts(), scene.truth().counts("launch"));
    assert!(scene.view("wall").weight(&[&frame_at("work", WORKLOAD, "naps")]) > 0.09 * SECOND);
}

#[test]
fn files_are_read_and_probed_once_their_file_system_is_back() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let (mut fuse, ..) = need!(Fuse::with_job(&scene));
    fuse.order("hang");
    let mut recorder = scene.attach(fuse.job(), &["-v"]);
    fuse.order("resume");
    recorder.wait_for_stderr("functions of libcuda");
    // That line comes just before the probes go on.
    sleep(Duration::from_millis(500));
    fuse.work();
    fuse.finish_job();
    recorder.succeed();

    assert_eq!(scene.view("launches").counts(), scene.truth().counts("launch"));
    let wall = scene.native_view("wall");
    assert!(wall.weight(&["[native] nap (liblayers.so)"]) > 0.09 * SECOND, "{wall}");
}

#[test]
fn a_process_that_is_stuck_in_a_page_fault_holds_up_no_other() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let (mut fuse, _, pid) = need!(Fuse::with_job(&scene));
    let other = scene.start(&Python::system(), &["busy.py"]);
    let both = ["-p", &pid, "-p", &other.pid().to_string()];
    let mut early =
        Running::start(scene.gpuprof(&["record", "--no-ebpf", "-o", "early"]).args(both));
    early.wait_for_stderr(UNDER_WAY);
    fuse.order("hang");
    fuse.job().send(b"stick\n");
    let is_stuck =
        |task: fs::DirEntry| fs::read_to_string(task.path().join("stat")).unwrap().contains(") D ");
    let tasks = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    while tasks().map(is_stuck).filter(|&is_stuck| is_stuck).count() < 2 {
        sleep(Duration::from_millis(20));
        fuse.assert_still_hung();
    }

    let note = format!("the memory of pid {pid} could not be read");
    assert_says(&output_of(&scene, &[&["record", "-d", "0.3"], &both[..]].concat()), &[&note]);
    assert!(scene.view("wall").weight(&["wait_for_test (harness.py:"]) > 0.0);
    assert_says(
        &output_of(&scene, &[&["dump"], &both[..]].concat()),
        &["wait_for_test (harness.py:"],
    );
    assert_says(
        &output_of(&scene, &["doctor", "-p", &pid]),
        &["stuck on a file system that hangs"],
    );
    early.signal(Signal::SIGINT);
    assert_says(&early.succeed().stderr, &[&note]);
    fuse.assert_still_hung();
}
