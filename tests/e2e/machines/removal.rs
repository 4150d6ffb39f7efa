//! Before Linux 6.6 probes come off one by one. Those that a job hits most must go first.

use super::guest::Guest;

/// The trial of return probes, the question for libcuda's inode, and the calls and returns of the two
/// functions that time traps.
const OWN_PROBES: usize = 6;
const LAUNCHES: [&str; 2] = ["cuLaunchKernel", "cuLaunchCooperativeKernel"];
const WITHOUT_RETURNS: [&str; 4] =
    ["cuLaunchHostFunc", "cuStreamAddCallback", "cuCtxPopCurrent", "cuStreamEndCapture"];

fn is_among(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

pub fn check(guest: &Guest, step: &str) {
    guest.open(step);
    let said = guest.scene.read("said");
    let probed = said.lines().find_map(|line| line.strip_prefix("probed\t")).expect(&said);
    let probed = Vec::from_iter(probed.split('\t'));
    // The first look that found it without its breakpoint. The job leaves before most are gone.
    let look_at = |name: &str| {
        let start = format!("gone\t{name}\t");
        let look = said.lines().find_map(|line| line.strip_prefix(&start)?.split('\t').next());
        look.map_or(u32::MAX, |look| look.parse().unwrap())
    };
    let (launches, others): (Vec<&str>, Vec<_>) =
        probed.iter().partition(|name| is_among(name, &LAUNCHES));
    let last_launch = launches.into_iter().map(look_at).max().expect(&said);
    assert!(others.into_iter().all(|name| look_at(name) >= last_launch), "{said}");
    assert!(look_at("cuEventQuery") < look_at("cuMemAlloc_v2"), "{said}");

    let without_returns = probed.iter().filter(|name| is_among(name, &WITHOUT_RETURNS)).count();
    // From 5.15, the timer of each CPU is held by a BPF link.
    let timers = if guest.version == "5.10" { 2 } else { 0 };
    let events: usize = guest.scene.read("perf_events").trim().parse().unwrap();
    assert_eq!(events, timers + OWN_PROBES + 2 * probed.len() - without_returns, "{said}");
}
