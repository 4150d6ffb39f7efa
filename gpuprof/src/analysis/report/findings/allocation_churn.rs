//! GPU memory is taken from the driver and given back all the time.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        Calls, Total, driver_calls,
        report::{
            hotspot::{Hotspot, group_by_own_line, total_of},
            idle_breakdown::IdleBreakdown,
        },
    },
    recording::{Activity, FrameKind, Stack},
    units::{bytes, grouped, time},
};

/// The allocations that must be made and freed again, in all and each second.
const MIN_CYCLES: u64 = 50;
const MIN_CYCLES_PER_SECOND: u64 = 10;
/// Cycles beyond the most allocations that were live at once. Loading a model and dropping it also
/// frees all that it allocated, but holds it all at once.
const MIN_CYCLES_BEYOND_LIVE: u64 = 25;

const ADVICE: &str = "Allocate once and reuse the buffer, or use a memory pool. In PyTorch, look for \
    empty_cache() in a loop, or for a GPU so full that the caching allocator keeps freeing its cache.";

/// Its line is where most allocations are made.
#[derive(Serialize)]
pub struct AllocationChurn {
    /// At that line.
    pub allocations: u64,
}

impl Rule for AllocationChurn {
    const KIND: &'static str = "allocation-churn";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let allocations = unpooled_calls(breakdown, Activity::Allocate);
        let allocated = total_of(&allocations);
        let freed = total_of(&unpooled_calls(breakdown, Activity::Free));
        let processes = breakdown.profile.memory.processes.values();
        let most_live: usize = processes.map(|memory| memory.most_allocations).sum();
        let cycles = allocated.count.min(freed.count);
        if cycles < MIN_CYCLES
            || breakdown.per_second(cycles) < MIN_CYCLES_PER_SECOND
            || cycles < most_live as u64 + MIN_CYCLES_BEYOND_LIVE
        {
            return Vec::new();
        }

        let ownership = breakdown.ownership();
        let line =
            group_by_own_line(allocations, ownership, |calls| total_of(calls).count).swap_remove(0);
        let here = total_of(&line);
        // A free waits for queued work, which would have taken that time anyway.
        let waited = gpu_wait_in_frees(breakdown);
        let spent = allocated.duration.saturating_add(freed.duration).saturating_sub(waited);
        let size = (here.bytes > 0).then(|| format!(", {} in all", bytes(here.bytes)));
        let counts = format!(
            "This line made {} allocations{}. The job's {} allocations and {} frees took {}.",
            grouped(here.count),
            size.unwrap_or_default(),
            grouped(allocated.count),
            grouped(freed.count),
            time(spent)
        );
        let drain = (waited > 0).then(|| {
            format!("The frees also waited {} for the GPU to empty its queue.", time(waited))
        });
        let title = "GPU memory is allocated and freed repeatedly";
        let stacks = line.iter().map(|(stack, total)| (*stack, total.count));
        let finding = Finding::new(Self { allocations: here.count }, title, ADVICE)
            .with_stake(spent / breakdown.parallelism)
            .at(Hotspot::among(stacks, ownership))
            .with_evidence([counts])
            .with_evidence(drain);
        vec![finding]
    }
}

/// Without `Async` calls, which use one of the driver's pools and are meant to be frequent.
fn unpooled_calls<'a>(
    breakdown: &IdleBreakdown<'a>,
    activity: Activity,
) -> Vec<(&'a Stack, Total)> {
    let is_wanted = |calls: &Calls<'_>| {
        calls.site.activity == activity
            && calls.detail.status == 0
            && !calls.function().ends_with("Async")
    };
    let calls = driver_calls(breakdown.profile).filter(is_wanted);
    calls.map(|calls| (&calls.site.stack, calls.total)).collect()
}

fn gpu_wait_in_frees(breakdown: &IdleBreakdown<'_>) -> u64 {
    let waits = breakdown.times_in(Activity::WaitingForGpu).filter(|(site, _)| {
        site.stack.inner(FrameKind::Cuda).is_some_and(|call| call.name.contains("MemFree"))
    });
    waits.map(|(_, waited)| waited).fold(0, u64::saturating_add)
}
