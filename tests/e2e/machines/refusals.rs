//! A kernel that cannot run the program gets one line, and a recording all the same.

use super::{essentials::assert_sleeper_is_seen, guest::Guest};

/// Each step, and the cause that it must be given.
const CAUSES: [(&str, &str); 4] = [
    ("no_btf", "the kernel offers no BTF"),
    ("old_kernel", "is older than 5.10"),
    ("lockdown", "the kernel is locked down for confidentiality"),
    ("unseen_lockdown", "the kernel is locked down for confidentiality"),
];

/// Checks those of `steps` that are refusals.
pub fn check(guest: &Guest, steps: &[&str]) {
    for (step, cause) in CAUSES.iter().filter(|(step, _)| steps.contains(step)) {
        let log = guest.open(step);
        let warnings = Vec::from_iter(log.lines().filter(|line| line.starts_with("warning: ")));
        let [warning] = warnings[..] else { panic!("not one line: {warnings:?}") };
        assert!(warning.starts_with("warning: no eBPF (") && warning.contains(cause));
        assert!(warning.contains("--no-ebpf") && warning.len() < 400);
        assert!(log.lines().count() < 40 && !log.contains("insns"), "the verifier's log is there");
        assert_sleeper_is_seen(guest.scene);
    }
}
