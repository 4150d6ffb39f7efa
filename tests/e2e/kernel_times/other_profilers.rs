//! The job's own profiler, and its own libcupti, work as they would without gpuprof.

use std::fs;

use super::*;

#[test]
fn the_jobs_own_profiler_gets_all_its_kernels_on_its_own_clock() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    for (flags, style) in [(&[][..], "silent"), (&["--no-ebpf"], "subscribes")] {
        let job = finish(&mut record(&scene, flags, &["timed.py", "profiles_itself", style]));
        assert_eq!(job.stdout, "own\t300\nthreads\tTrue\nlent\t0\ndone\n");
        assert_estimated(&scene, &job.stderr, 1.0, "another profiler");
        assert_eq!(scene.view("kernels").weight(&[]), 0.1 * SECOND);
    }
}

#[test]
fn torch_profiler_gets_all_its_kernels_and_what_came_before_is_kept() {
    share_cpus(Load::Busy);
    let (scene, python) = need!(Scene::with_torch());
    for start in ["queued", "first"] {
        let mut command = scene.gpuprof(&["record", "--kernel-times"]);
        let job = workload_arguments(&["pytorch/profiles_itself.py", start]);
        let job = finish(command.arg(&python.program).args(job));
        assert_eq!(job.stdout, "50 True\n50 True\ndone\n", "{}", job.stderr);
        assert_says(&job.stderr, &["another profiler"]);
        assert!(!job.stderr.contains("unknown buffer"), "{}", job.stderr);
        assert!(start == "first" || scene.view("kernels").weight(&[]) >= 0.1 * SECOND);
    }
}

#[test]
fn a_package_that_is_imported_later_gets_its_own_libcupti() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_cupti());
    fs::create_dir(scene.path("package")).unwrap();
    let newer = "int cuptiNewer(void) { return 0; }";
    let own = "package/libcupti.so.12";
    build_library(&scene, own, newer, &["-Wl,-soname,libcupti.so.12"]);
    let user = "int cuptiNewer(void); int use_cupti(void) { return cuptiNewer(); }";
    let user = build_library(&scene, "package/user.so", user, &[own, "-Wl,-rpath,$ORIGIN"]);
    let job = finish(&mut record(&scene, &[], &["timed.py", "imports_late", &user]));
    assert_says(&job.stderr, &["it loaded a libcupti of its own"]);
}
