//! Each libcuda gets one set of probes, however many files it seems to be, and whatever it looks like.

use crate::support::*;

const TWO_OVERLAYS: &str = "
    mkdir empty one two
    mount -t overlay -o lowerdir=driver:empty overlay one
    mount -t overlay -o lowerdir=driver:empty overlay two
    [ $(stat -c %d one/libcuda.so.1) != $(stat -c %d two/libcuda.so.1) ]";

/// Records a process on the libcuda in each of `folders`. Returns how many libraries were probed.
fn record_exactly(scene: &Scene, script: &str, folders: &[&str]) -> usize {
    let mut command = scene.after_mounts(script, Python::system().program);
    command.args(workload_arguments(&["mounted.py"]));
    command.args(folders.iter().map(|folder| scene.path(folder).join("libcuda.so.1")));
    let mut job = Running::start(&mut command);
    job.wait_for_stdout("ready");
    let recorder = scene.attach(&job, &["-v"]);
    job.succeed();
    let log = recorder.succeed().stderr;

    let truth = scene.truth();
    assert!(truth.of_kind("launch").count() >= 100 * folders.len());
    assert_eq!(scene.view("launches").counts(), truth.counts("launch"), "{log}");
    let calls = scene.calls();
    calls.assert_equal(&truth, "launch", &["kernel", "grid", "block", "gpu"]);
    calls.assert_equal(&truth, "allocate", &["bytes"]);
    calls.assert_equal(&truth, "copy", &["bytes"]);
    log.matches(" functions of libcuda").count()
}

#[test]
fn one_libcuda_through_two_overlays_and_without_is_probed_once() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    assert_eq!(record_exactly(&scene, TWO_OVERLAYS, &["one", "two", "driver"]), 1);
}

#[test]
fn libcudas_with_the_same_inode_number_are_each_probed_and_read_rightly() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    // The functions that the job calls are then where the plain one has others.
    scene.build_gpu("shifted", &["-DPADDING=544"]);
    let script = "
        for pair in driver:one driver:two shifted:three; do
            from=${pair%:*} to=${pair#*:}
            mkdir $to
            mount -t tmpfs none $to
            cp $from/libcuda.so.1 $to
        done
        [ $(stat -c %i one/* two/* three/* | uniq | wc -l) = 1 ]";
    assert_eq!(record_exactly(&scene, script, &["one", "two", "three"]), 3);
}

/// gpuprof finds the library through one overlay, and the job through the other, with a new date.
#[test]
fn the_budget_holds_for_a_libcuda_that_is_met_again_as_another_file() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::with_gpu());
    scene.stop_logging();
    let mut command = scene.after_mounts(TWO_OVERLAYS, GPUPROF);
    command.env("LD_LIBRARY_PATH", scene.path("one"));
    command.args(["record", "--budget", "0.5%", "--", "sh", "-c"]);
    command.args(["touch driver/libcuda.so.1; LD_LIBRARY_PATH=$PWD/two exec \"$@\"", "sh"]);
    command.arg(Python::system().program).args(workload_arguments(&["thick.py", "copies"]));
    let job = Running::start(&mut command).succeed();

    assert!(job.stderr.contains("calls were counted without their stacks"), "{}", job.stderr);
    let made = |line| job.reports(line)[0][0].parse::<f64>().unwrap();
    let bytes = f64::from(10 << 20) + 8.0 * (made("often") + made("seldom"));
    assert_eq!(scene.view("copies").weight(&[]), bytes, "{}", job.stderr);
}
