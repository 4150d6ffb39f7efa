//! Before Linux 6.6 probes come off one by one. Those that a job hits most must go first.

use super::guest::Guest;

/// gpuprof's own: two timers, the trial of return probes, the question for libcuda's inode, and the
/// calls and returns of two functions that time traps.
const OWN_EVENTS: usize = 8;
const WITHOUT_RETURNS: [&str; 4] =
    ["cuLaunchHostFunc", "cuStreamAddCallback", "cuCtxPopCurrent", "cuStreamEndCapture"];

pub fn check(guest: &Guest, step: &str) {
    guest.open(step);
    let said = guest.scene.read("said");
    // Each function, and the first look that found it without its breakpoint.
    let gone = Vec::from_iter(said.lines().filter_map(|line| {
        let mut fields = line.strip_prefix("gone\t")?.split('\t');
        Some((fields.next()?, fields.next()?.parse::<u32>().ok()?))
    }));
    let looks = |starts: &'static [&str]| {
        let is_wanted = |name: &str| starts.iter().any(|start| name.starts_with(start));
        gone.iter().filter(move |(name, _)| is_wanted(name)).map(|&(_, look)| look)
    };
    let launches = &["cuLaunchKernel", "cuLaunchCooperativeKernel"];
    let last_launch = looks(launches).max().expect(&said);
    let earlier = gone.iter().filter(|&&(_, look)| look < last_launch).count();
    assert_eq!(earlier, looks(launches).filter(|&look| look < last_launch).count(), "{said}");
    let last_query = looks(&["cuEventQuery"]).max().expect(&said);
    let first_allocation = looks(&["cuMemAlloc"]).min().expect(&said);
    assert!(last_launch <= last_query && last_query < first_allocation, "{said}");

    let events: usize = guest.scene.read("perf_events").trim().parse().unwrap();
    assert_eq!(events, OWN_EVENTS + 2 * gone.len() - looks(&WITHOUT_RETURNS).count(), "{said}");
}
