//! The known faults of some versions of CUPTI never reach the job.

use super::*;

const CUDA_12_8: &str = "26";

#[test]
fn only_a_cupti_that_survives_it_is_refused_a_buffer() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_cupti());
    scene.stop_logging();
    scene.set("SIMULATED_CUPTI_BUFFER_RECORDS", "1");
    let summary = run(&scene, "queues_graphs").stderr;
    assert_says(&summary, &["CUPTI records came faster"]);

    scene.set("SIMULATED_CUPTI_VERSION", CUDA_12_8);
    let summary = run(&scene, "queues_graphs").stderr;
    assert_estimated(&scene, &summary, 1.0, "before CUDA 12.9 it must then be stopped");
}

#[test]
fn an_old_cupti_gets_buffers_in_a_forked_child_and_when_memory_runs_out() {
    share_cpus(Load::Light);
    let mut scene = need!(Scene::with_cupti());
    scene.set("SIMULATED_CUPTI_VERSION", CUDA_12_8);
    assert_all_measured(&scene, &run(&scene, "forked_child_calls").stderr);

    let malloc = "_Bool refuses_buffers;
        void *__libc_malloc(unsigned long);
        void *malloc(unsigned long bytes) {
            return refuses_buffers && bytes == 64 << 10 ? 0 : __libc_malloc(bytes);
        }";
    let preload = format!("LD_PRELOAD={}", build_library(&scene, "malloc.so", malloc, &[]));
    let job = finish(&mut record(&scene, &["--", "env", &preload], &["timed.py", "lacks_memory"]));
    assert_estimated(&scene, &job.stderr, 1.0, "memory ran out");
}

#[test]
fn cupti_13_0_48_is_not_used_and_its_update_is() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_cupti());
    scene.set("SIMULATED_CUPTI_VERSION", "130000");
    // The second recording ends first, which would turn CUPTI's records off under the job.
    for flags in [&[][..], &["-d", "1.5"]] {
        let job = finish(&mut record(&scene, flags, &["timed.py", "starved"]));
        assert_estimated(&scene, &job.stderr, 0.1, "is CUPTI 13.0.48, which can crash or deadlock");
        assert_says(&job.stderr, &["nvidia-cuda-cupti==13.0.85"]);
    }
    scene.set("SIMULATED_CUPTI_VERSION", "130001");
    assert_all_measured(&scene, &run(&scene, "work").stderr);
}

/// Or else the tests above would prove nothing.
#[test]
fn the_simulated_cupti_has_those_faults() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for (version, mistake, signal) in [
        (CUDA_12_8, "refuse", libc::SIGSEGV),
        ("130000", "flush", libc::SIGSEGV),
        ("130000", "disable", libc::SIGALRM),
    ] {
        let status = |version| {
            let mut job = Python::system().run(&scene);
            job.args(workload_arguments(&["timed.py", "provokes_cupti", mistake]));
            Running::start(job.env("SIMULATED_CUPTI_VERSION", version)).finish().status
        };
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status(version)), Some(signal));
        assert!(status("27").success(), "{mistake}");
    }
}
