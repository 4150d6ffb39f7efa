//! A thread that the job depends on waits for the GIL, which other threads hold.

use rustc_hash::FxHashMap;
use serde_derive::Serialize;

use super::rule::{Evidence, Finding, Rule};
use crate::{
    analysis::report::{hotspot::Hotspot, idle_breakdown::IdleBreakdown},
    recording::Activity,
    units::{seconds, time},
};

/// The time that the GPU is idle while a launching thread waits for the GIL. With no GPU, the time
/// that any one thread waits for it.
const MIN_PERCENT: u64 = 10;
/// Native code may have released the GIL, so its time counts for this much less than the
/// interpreter's in finding who holds it.
const NATIVE_DISCOUNT: u64 = 8;

const ADVICE: &str = "Move this work to another process, or into code that releases the GIL. \
    A lower sys.setswitchinterval() shortens each wait.";

/// Its line is what the other threads ran most.
#[derive(Serialize)]
pub struct GilContention {
    /// The thread that waited longest.
    pub tid: u32,
    /// How long it waited.
    pub wait_seconds: f64,
}

impl Rule for GilContention {
    const KIND: &'static str = "gil-contention";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let Some((waiter, waited)) = longest_waiter(breakdown) else { return Vec::new() };
        // A wait costs nothing while the GPU has work queued.
        let is_by_idle_time = breakdown.launches > 0 && breakdown.load.is_some();
        let stake = if is_by_idle_time { breakdown.idle.gil } else { waited };
        let owner = breakdown.profile.names.owner(waiter);
        let Some((process, thread)) = owner.filter(|_| breakdown.is_at_least(stake, MIN_PERCENT))
        else {
            return Vec::new();
        };

        let waits = breakdown.times_in(Activity::WaitingForGil);
        let waits = waits.filter(|(site, _)| site.thread == waiter);
        let waiting_line = Hotspot::among_sites(waits, breakdown.ownership());
        let holding_line = holding_line(breakdown, process.key, waiter);
        let wait = format!(
            "{} (tid {}) waited {} for the GIL{}",
            thread.shown_name(process),
            thread.tid,
            time(waited),
            if waiting_line.is_some() { " at" } else { "." }
        );
        let holder = "The other threads ran mostly at this line.";
        let figures = Self { tid: thread.tid, wait_seconds: seconds(waited) };
        let finding = Finding::new(figures, "Threads contend for the GIL", ADVICE)
            .with_stake(stake)
            .estimated_if(is_by_idle_time && breakdown.is_estimated())
            .with_evidence(holding_line.is_some().then_some(holder))
            .at(holding_line.or(waiting_line.clone()))
            .with_evidence([Evidence::at(wait, waiting_line)]);
        vec![finding]
    }
}

/// A thread's key and its wait. In a job that launches, only the threads that launch count.
fn longest_waiter(breakdown: &IdleBreakdown<'_>) -> Option<(u32, u64)> {
    let mut threads = FxHashMap::<u32, u64>::default();
    for (site, waited) in breakdown.times_in(Activity::WaitingForGil) {
        if breakdown.launches == 0 || breakdown.launch_threads.contains(&site.thread) {
            let total = threads.entry(site.thread).or_default();
            *total = total.saturating_add(waited);
        }
    }
    threads.into_iter().max_by_key(|&(thread, waited)| (waited, thread))
}

fn holding_line(breakdown: &IdleBreakdown<'_>, process: u32, waiter: u32) -> Option<Hotspot> {
    let profile = breakdown.profile;
    let is_other_thread = |key| {
        key != waiter
            && profile.names.threads.get(&key).is_some_and(|thread| thread.process == process)
    };
    let running = profile
        .by_site
        .iter()
        .filter(|((site, _), _)| site.activity == Activity::Running && is_other_thread(site.thread))
        .map(|((site, _), tally)| {
            (site, tally.cpu.python.max(tally.total.duration / NATIVE_DISCOUNT))
        });
    Hotspot::among_sites(running, breakdown.ownership())
}
