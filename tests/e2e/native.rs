//! Are native frames named, and in their places?

use nix::sys::signal::Signal;

use crate::support::*;

/// The Python functions, and the frames of the workload's library, in their order.
pub fn outline(row: &Row) -> String {
    let own = row.frames.iter().filter_map(|frame| match frame.strip_suffix(" (liblayers.so)") {
        Some(native) => native.strip_prefix("[native] "),
        None if frame.contains("(layers.py:") => frame.split(' ').next(),
        None => ["[caller inferred]", "[native frames missing]"]
            .contains(&frame.as_str())
            .then_some(frame.as_str()),
    });
    Vec::from_iter(own).join(" ")
}

fn build_layers(scene: &Scene, name: &str) {
    scene.compile(
        "layers.c",
        &["-O2", "-fomit-frame-pointer", "-shared", "-fPIC", "-pthread", "-o", name],
    );
}

#[test]
fn waits_under_like_native_frames_are_told_apart() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    build_layers(&scene, "liblayers.so");
    scene.record(&Python::system(), &["twins.py"], &[]);
    let wall = scene.native_view("wall");
    for (function, truth) in [("[native] short_twin", 50_000.0), ("[native] long_twin", 450_000.0)]
    {
        assert_near(function, wall.weight(&[function, "[wait] sleep"]), truth, 30_000.0);
    }
}

#[test]
fn samples_leave_room_for_the_native_frames_of_a_wait() {
    share_cpus(Load::Timed);
    let scene = need!(Scene::as_root());
    let mut job = scene.start(&Python::system(), &["backlog.py"]);
    let recorder = scene.attach(&job, &["--rate", "499"]);
    recorder.signal(Signal::SIGSTOP);
    job.go();
    job.wait_for_stdout("slept");
    recorder.signal(Signal::SIGCONT);
    job.succeed();
    let summary = recorder.succeed().stderr;
    assert!(summary.contains("could not be copied"), "{summary}");

    let wall = scene.native_view("wall");
    let line = frame_at("<module>", "backlog.py", "sleeps");
    let slept = |frame: &str| wall.weight(&[&line, "[wait] sleep", frame]) / SECOND;
    assert_eq!(slept("[native frames missing]"), 0.0);
    // No one was there to say how to check the second sleep against the first.
    let assumed = slept("[native frames assumed]");
    let copied = slept("[native] ") - assumed;
    assert!(assumed > 0.15 && copied > 0.15, "{assumed} and {copied}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_thread_that_has_just_been_made_has_a_whole_stack() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    scene.record(&Python::system(), &["births.py"], &["-r", "1999"]);
    let wall = scene.native_view("wall");
    let newborn = |frame: &str| wall.weight(&["[linux] ret_from_fork", frame]);
    assert!(newborn("[native] ") > 0.0, "{wall}");
    assert_eq!(newborn("[native frames missing]"), 0.0, "{wall}");
}

#[test]
fn native_frames_stand_in_their_true_order_among_pythons() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let mut pythons = some_pythons(&["3.7", "3.10", "3.15"]);
    pythons.extend(Python::shared(&scene, "3.13t"));
    assert_frames_are_interleaved(&scene, pythons);
}

#[test]
#[ignore = "long: every build of Python"]
fn native_frames_stand_in_their_true_order_in_every_python() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    assert_frames_are_interleaved(&scene, all_pythons(&scene));
}

fn assert_frames_are_interleaved(scene: &Scene, pythons: Vec<Python>) {
    build_layers(scene, "built.so");
    for python in pythons {
        std::fs::copy(scene.path("built.so"), scene.path("liblayers.so")).unwrap();
        scene.record(&python, &["layers.py"], &["-r", "499"]);
        let wall = scene.native_view("wall");
        let plain = scene.view("wall");
        let in_main = |function: &str| {
            wall.heaviest(|row| row.has("MainThread") && row.has(&format!("[native] {function} ")))
        };

        let chain = "<module> outer call_back demo::Layer<>::run callback innermost";
        assert_eq!(outline(in_main("spin")), format!("{chain} spin"), "{python:?}");
        assert_eq!(outline(in_main("nap")), format!("{chain} nap"), "{python:?}");
        let searched =
            format!("{chain} call_back demo::Layer<>::run [caller inferred] handwritten");
        assert_eq!(outline(in_main("handwritten")), searched, "{python:?}");

        let asleep = &in_main("nap").frames;
        let kernel = asleep.iter().position(|frame| frame.starts_with("[linux] ")).unwrap();
        assert!(asleep[kernel - 1].contains("nanosleep (libc.so"), "{asleep:?}");
        assert!(asleep[kernel..].iter().any(|frame| frame.contains("_nanosleep")), "{asleep:?}");
        assert_eq!(wall.weight(&["innermost", "[native] _PyEval"]), 0.0, "{python:?}");

        assert_eq!(
            plain.weight(&["innermost", "[native"]) + plain.weight(&["innermost", "[linux"]),
            0.0
        );
        let worker = plain.heaviest(|row| row.has("[native] spin"));
        assert_eq!(outline(worker), "native_worker spin", "{python:?}");
        assert_near("the two views", wall.weight(&[]), plain.weight(&[]), 1000.0);
    }
}

#[test]
fn a_thread_asleep_since_before_the_attach_has_native_frames() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["locked.py"]);
    scene.attach(&job, &["-d", "0.2s", "--native"]).succeed();
    let folded = scene.folded();
    let row = folded.heaviest(|row| row.has("wait_for_lock"));
    assert!(row.has("[native] __libc_start_main") && row.has("[linux] futex_wait"), "{folded}");
}
