//! Is the job left as it was, and does root do nothing more than record?

mod capabilities;
mod full_disk;
mod harmless;
mod login;
mod outputs;
mod signals;
mod sudo;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Returns once it is so. The limit only turns a hang into a failure.
#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to {what}");
        sleep(Duration::from_millis(20));
    }
}
