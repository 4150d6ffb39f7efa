//! A process that runs no exit handlers still hands over its records, or the loss is marked.

use super::*;

#[test]
fn forked_workers_lose_nothing() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    assert_all_measured(&scene, &run(&scene, "workers").stderr);

    let summary = finish(&mut record(&scene, &["--no-ebpf"], &["timed.py", "workers"])).stderr;
    assert_eq!(scene.view("kernels").weight(&[]), 0.3 * SECOND, "{summary}");
    assert!(!summary.contains("kernels were measured"), "{summary}");
}

#[test]
fn exit_without_handlers_and_exec_lose_nothing_and_keep_the_status() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    // The handler is `_Exit` itself, so the status is the signal's number.
    for (how, status) in [("exit", 7), ("handler", libc::SIGUSR1), ("exec", 0)] {
        let job = Running::start(&mut record(&scene, &[], &["timed.py", "ends", how])).finish();
        assert_eq!((job.status.code(), &*job.stdout), (Some(status), "done\n"), "{}", job.stderr);
        assert_eq!(recorded_totals(&scene), true_totals(&scene), "{}", job.stderr);
        assert!(!job.stderr.contains("CUPTI"), "{}", job.stderr);
    }
}

#[test]
fn the_exit_goes_on_if_the_flush_hangs() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    let job = Running::start(&mut record(&scene, &[], &["timed.py", "ends_while_cupti_hangs"]));
    let job = job.finish();
    assert_eq!(job.status.code(), Some(7), "{}", job.stderr);
    assert_says(&job.stderr, &["kernels were measured"]);
}

#[test]
fn a_kernel_that_is_cut_off_is_marked_as_missing() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for (how, words) in [
        ("exit", &["Lost: 1 "][..]),
        ("signal", &["Lost: 1 launch got no record", "last records may be missing"]),
        ("unseen", &["last records may be missing"]),
    ] {
        let job = Running::start(&mut record(&scene, &[], &["timed.py", "dies", how])).finish();
        assert_near("busy", scene.view("gpu").weight(&["[kernel] add"]), 0.5 * SECOND, 2.0);
        assert_says(&job.stderr, words);
    }
}
