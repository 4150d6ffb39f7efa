//! Memory is taken from the driver and given back all the time.

use super::{Finding, Hotspot, IdleBreakdown, sum};
use crate::{
    analysis::{Calls, report::spot::by_own_line},
    recording::{Activity, FrameKind},
    units::{bytes, grouped, time},
};

const ADVICE: &str = "Allocate once and reuse the buffer, or use a pool. Under PyTorch, look for \
    empty_cache() in a loop, or for memory so full that its allocator keeps emptying itself.";
const FEWEST: u64 = 50;
const FEWEST_A_SECOND: u64 = 10;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    // A pool is made for this.
    let of = |activity| {
        let is_wanted = move |calls: &Calls<'_>| {
            calls.site.activity == activity
                && calls.detail.status == 0
                && !calls.function().ends_with("Async")
        };
        let calls = account.profile.calls().filter(is_wanted);
        Vec::from_iter(calls.map(|calls| (&calls.site.stack, calls.total)))
    };
    let allocations = of(Activity::Allocate);
    let freed = sum(&of(Activity::Free));
    let made = sum(&allocations);
    // Loading a model and dropping it also frees all that it took, but holds it all at once.
    let held: usize = account.profile.memory.processes.values().map(|it| it.most_allocations).sum();
    let cycles = made.count.min(freed.count);
    if cycles < FEWEST
        || account.per_second(cycles) < FEWEST_A_SECOND
        || cycles < held as u64 + FEWEST / 2
    {
        return Vec::new();
    }
    let line =
        by_own_line(allocations, account.ownership(), |calls| sum(calls).count).swap_remove(0);
    // A free waits for the work that is queued, and that would take its time anyway.
    let own = sum(&line);
    let waited = waits_in_frees(account);
    let spent = made.duration.saturating_add(freed.duration).saturating_sub(waited);
    let drain = format!("The frees also waited {} for the GPU, and left it no work.", time(waited));
    let size =
        if own.bytes == 0 { String::new() } else { format!(", {} in all", bytes(own.bytes)) };
    let finding =
        Finding::new("allocation-churn", "Memory is allocated and freed all the time", ADVICE)
            .costing(spent / account.teams, false)
            .at(Hotspot::focus(
                line.iter().map(|(stack, total)| (*stack, total.count)),
                account.ownership(),
            ))
            .saying([format!(
                "{} allocations here{size}. The job's {} allocations and {} frees took {}.",
                grouped(own.count),
                grouped(made.count),
                grouped(freed.count),
                time(spent)
            )])
            .saying((waited > 0).then_some(drain))
            .with("allocations", own.count);
    vec![finding]
}

fn waits_in_frees(account: &IdleBreakdown<'_>) -> u64 {
    let waits = account.profile.by_site.iter().filter(|((site, _), _)| {
        site.activity == Activity::WaitingForGpu
            && site.stack.inner(FrameKind::Cuda).is_some_and(|call| call.name.contains("MemFree"))
    });
    waits.fold(0, |sum, (_, tally)| tally.total.duration.saturating_add(sum))
}
