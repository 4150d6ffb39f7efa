//! All that depends on the processor, beyond what every machine is asked.

use crate::{
    kernel_times::assert_all_measured, machines::guest::Guest, native::outline, support::*,
};

pub const STEPS: [&str; 10] = [
    "doctor",
    "layers",
    "bare_layers",
    "twins",
    "states",
    "gpu_wait",
    "stubs",
    "kernel_times",
    "offsets",
    "jetson",
];

pub fn check(guest: &Guest) {
    assert!(guest.open("doctor").contains("calls and returns arrive"));
    a_sleeper_has_native_frames(guest);
    native_frames_stand_in_their_true_order(guest);
    like_stacks_are_told_apart(guest);
    each_wait_has_its_kind(guest);
    a_wait_for_the_gpu_is_timed(guest);
    kernels_are_named_by_their_stubs(guest);
    assert_all_measured(guest.scene, &guest.open_probed("kernel_times"));
    pythons_offsets_are_those_of_x86_64(guest);
    a_jetson_with_no_btf_and_no_nvml_has_stacks_and_load(guest);
}

fn a_sleeper_has_native_frames(guest: &Guest) {
    guest.open("attach");
    let wall = guest.scene.native_view("wall");
    let row = wall.heaviest(|row| row.has("wait_for_lock"));
    assert!(row.has("[native] __libc_start_main") && row.has("[linux] futex_wait"), "{wall}");
}

fn native_frames_stand_in_their_true_order(guest: &Guest) {
    for step in ["layers", "bare_layers"] {
        guest.open_probed(step);
        let wall = guest.scene.native_view("wall");
        let under = |thread: bool, function: &str| {
            let leaf = format!("[native] {function} ");
            outline(wall.heaviest(|row| row.has("MainThread") == thread && row.has(&leaf)))
        };
        let chain = "<module> outer call_back demo::Layer<>::run callback innermost";
        assert_eq!(under(true, "spin"), format!("{chain} spin"));
        assert_eq!(under(true, "nap"), format!("{chain} nap"));
        let searched = "call_back demo::Layer<>::run [caller inferred] handwritten";
        assert_eq!(under(true, "handwritten"), format!("{chain} {searched}"));
        assert_eq!(under(false, "spin"), "native_worker spin");
        assert!(wall.weight(&["[native] nap", "[linux] do_nanosleep", "[wait] sleep"]) > 0.0);
    }
}

fn like_stacks_are_told_apart(guest: &Guest) {
    guest.open_probed("twins");
    let wall = guest.scene.native_view("wall");
    let [short, long] = ["short", "long"]
        .map(|twin| wall.weight(&[&format!("[native] {twin}_twin"), "[wait] sleep"]));
    assert!(short > 0.025 * SECOND && long > 0.3 * SECOND, "{wall}");
}

fn each_wait_has_its_kind(guest: &Guest) {
    guest.open_probed("states");
    let wall = guest.scene.view("wall");
    for (work, kind) in [
        ("sleeps (", "[wait] sleep"),
        ("locks (", "[wait] lock"),
        ("reads_pipe (", "[wait] pipe or socket"),
        ("polls_socket (", "[wait] pipe or socket"),
        ("awaits_child (", "[wait] child process"),
    ] {
        assert!(wall.weight(&[work, kind]) > SECOND, "{work}: {wall}");
    }
    assert!(wall.weight(&["bursts (", "[wait] gil"]) > 0.0, "{wall}");
}

/// Its samples find the kernel's address in the place of the probed function's return address.
fn a_wait_for_the_gpu_is_timed(guest: &Guest) {
    guest.open_probed("gpu_wait");
    let wall = guest.scene.view("wall");
    let truth = guest.scene.truth().time("wait");
    let line = frame_at("<module>", "waits.py", "waits");
    let waited = wall.weight(&[&line, "[cuda] cuStreamSynchronize", "[wait] gpu"]);
    assert_near("the wait", waited, truth, 0.1 * truth + 0.1 * SECOND);
}

fn kernels_are_named_by_their_stubs(guest: &Guest) {
    const ASSUMED: &str = "[native frames assumed]";
    guest.open_probed("stubs");
    let launches = guest.scene.native_view("launches");
    let truth = guest.scene.truth();
    let line = frame_at("<module>", "stubs.py", "launches");
    let logged = |symbol: &str| {
        let late =
            truth.of_kind("launch").filter(|launch| launch.stack == as_logged([line.as_str()]));
        late.filter(|entry| entry.get("kernel").contains(symbol)).count() as f64
    };
    let under = |function: &str, kernel: &str| {
        let frames = [format!("[native] {function}"), format!("[kernel] {kernel}")];
        let frames = [&line, "[native] forward", &frames[0], "[native] submit", &frames[1]];
        launches.weight(&frames) - launches.weight(&[&frames[..], &[ASSUMED]].concat())
    };
    assert_eq!(launches.weight(&[&line]), 800.0, "{launches}");
    // While the agent lags, some stacks are not copied.
    let lost =
        launches.weight(&[&line, "[native frames missing]"]) + launches.weight(&[&line, ASSUMED]);
    // `dispatch` launches saxpy as well, from a call that could launch another.
    let unnamed = "(name unknown, from libmodel.so)";
    for (function, kernel, truth) in [
        ("nn::scale", "scale<float>", logged("scale") - 100.0),
        ("through_helper", "scale<float>", 100.0),
        ("relu", "relu", logged("relu")),
        ("__device_stub_", "saxpy", logged("saxpy") - 200.0),
        ("inlined", "saxpy", 100.0),
        ("dispatch", unnamed, 100.0),
    ] {
        let found = under(function, kernel);
        assert!(found > 0.0 && (truth - lost..=truth).contains(&found), "{function}: {launches}");
    }
}

fn pythons_offsets_are_those_of_x86_64(guest: &Guest) {
    guest.open("offsets");
    let scene = guest.scene;
    for version in VERSIONS {
        let own = Running::start(&mut scene.command(scene.path(&format!("own-offsets-{version}"))));
        assert_eq!(scene.read(&format!("offsets-{version}")), own.succeed().stdout, "{version}");
    }
}

fn a_jetson_with_no_btf_and_no_nvml_has_stacks_and_load(guest: &Guest) {
    let log = guest.open("jetson");
    assert!(log.contains("no eBPF (the kernel offers no BTF"));
    assert!(log.contains("GPU 0: Jetson: 73% busy"));
    let folded = guest.scene.folded();
    let line = |mark| frame_at("<module>", "waits.py", mark);
    assert!(folded.weight(&["MainThread", &line("waits")]) > 0.0, "{folded}");
    assert!(folded.weight(&["MainThread", &line("starves"), "burn ("]) > 0.0, "{folded}");
    assert!(folded.weight(&["GPU 0: Jetson"]) > SECOND, "{folded}");
}
