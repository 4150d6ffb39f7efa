//! Assertions, and ways to get at what they check.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

#[track_caller]
pub fn assert_near(what: &str, found: f64, truth: f64, tolerance: f64) {
    assert!((found - truth).abs() <= tolerance, "{what}: {found}, not {truth} ± {tolerance}");
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} is in:\n{text}");
    }
}

/// The number that ends just before `after`.
#[track_caller]
pub fn number_before(text: &str, after: &str) -> f64 {
    let Some((before, _)) = text.split_once(after) else { panic!("no {after:?} in:\n{text}") };
    before.rsplit([' ', '\n']).next().unwrap().replace(',', "").parse().unwrap()
}

/// Polls until `condition` holds. The time limit only turns a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out waiting for {what}");
        sleep(Duration::from_millis(20));
    }
}
