//! What must work on every machine. The guests are slow, so these count, and time nothing closely.

use super::guest::Guest;
use crate::support::*;

pub const STEPS: [&str; 4] = ["counts", "attach", "ioctls", "flood"];

pub fn check(guest: &Guest) {
    every_call_is_under_its_line(guest);
    guest.open_probed("attach");
    assert_sleeper_is_seen(guest.scene);
    thinned_ioctls_are_counted(guest);
    a_flood_of_launches_is_counted_or_extrapolated(guest);
}

pub fn assert_sleeper_is_seen(scene: &Scene) {
    let folded = scene.folded();
    let line = frame_at("wait_for_lock", "locked.py", "waits here");
    let waited = folded.weight(&["MainThread", &line, "[wait] lock"]);
    assert!(waited > 0.5 * SECOND && waited > 0.9 * folded.weight(&["MainThread"]), "{folded}");
}

fn every_call_is_under_its_line(guest: &Guest) {
    let summary = guest.open_probed("counts");
    let scene = guest.scene;
    assert!(summary.contains("2,016 launches") && summary.contains("GPU 1: Simulated GPU"));
    let truth = scene.truth();
    let calls = scene.calls();
    assert_eq!(scene.view("launches").counts(), truth.counts("launch"));
    assert_eq!(scene.view("ioctls").counts(), truth.counts("ioctl"));
    calls.assert_equal(&truth, "launch", &["kernel", "grid", "block", "gpu"]);
    calls.assert_equal(&truth, "allocate", &["bytes"]);
    assert!(calls.of_kind("ioctl").any(|call| call.get("object") == "video memory (0x40)"));

    // While the agent lags, some stacks are not copied. All that are must unwind to the end.
    let native = scene.native_view("launches");
    assert!(native.weight(&["variants (", "[native] _ctypes"]) > 200.0, "{native}");
    assert_eq!(native.weight(&["[native] ", "[native frames missing]"]), 0.0, "{native}");
    assert_eq!(native.weight(&["[caller inferred]"]), 0.0, "{native}");
    assert!(scene.view("cpu").weight(&["variants ("]) > 0.0);
}

/// How many events `thick.py` says that it made.
fn made(log: &str) -> f64 {
    log.lines().filter_map(|line| line.split_once('\t')?.1.parse::<f64>().ok()).sum()
}

fn thinned_ioctls_are_counted(guest: &Guest) {
    let log = guest.open_probed("ioctls");
    assert!(log.contains("calls were counted without their stacks"));
    assert_eq!(guest.scene.view("ioctls").weight(&[]), made(&log));
}

fn a_flood_of_launches_is_counted_or_extrapolated(guest: &Guest) {
    let log = guest.open_probed("flood");
    let scene = guest.scene;
    let launches = scene.view("launches").weight(&["launch (thick.py"]);
    let made = made(&log);
    let has_windows = guest.version == "6.12";
    assert_eq!(log.contains("launches were not probed"), has_windows);
    if has_windows {
        assert!((0.25 * made..4.0 * made).contains(&launches), "{launches}, not about {made}");
    } else {
        assert!(log.contains("calls were counted without their stacks"));
        assert_eq!(launches, made);
    }
    let line = frame_at("flood", "thick.py", "allocates");
    assert_eq!(scene.view("gpu-memory").weight(&[&line]), f64::from(60 << 20));
}
