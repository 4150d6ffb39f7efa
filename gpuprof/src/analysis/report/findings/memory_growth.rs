//! A process's GPU memory keeps rising after start-up.

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{
        Levels, Period,
        report::{hotspot::Hotspot, idle_breakdown::IdleBreakdown},
    },
    recording::{DataKind, Process, SECOND},
    units::{bytes, rough_time, seconds, time},
};

/// Memory must rise in each quarter of at least this time, and by this much in all.
const MIN_DURATION: u64 = SECOND;
const MIN_RISE: u64 = 32 << 20;
/// Each quarter must have over one part in so many of the rise, so that one step up is no leak.
const QUARTER_SHARE: u64 = 12;

const ADVICE: &str = "Look for results that are kept: a list or a running sum of tensors that still \
    have their autograd graphs (use .detach() or .item()), or a cache with no limit. With a caching \
    allocator such as PyTorch's, the line shown made its pool grow, and may not be the one that keeps \
    the tensors.";

/// Its line is where memory still grows.
#[derive(Serialize)]
pub struct MemoryGrowth {
    /// The process.
    pub pid: u32,
    /// The mean rise.
    pub bytes_per_second: u64,
}

impl Rule for MemoryGrowth {
    const KIND: &'static str = "memory-growth";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        breakdown
            .profile
            .memory
            .processes
            .keys()
            .filter_map(|&key| finding(breakdown, key))
            .collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

fn finding(breakdown: &IdleBreakdown<'_>, key: u32) -> Option<Finding<MemoryGrowth>> {
    let profile = breakdown.profile;
    let process = profile.names.processes.get(&key)?;
    let memory = profile.memory.processes.get(&key)?;
    let span = after_startup(breakdown, process)?;
    let rise = |levels| steady_rise(levels, span.since(profile.period().start));
    let ((from, to), what) = match rise(&memory.traced) {
        Some(rise) => (rise, "The driver allocations"),
        None => (memory.used.values().find_map(rise)?, "According to NVML, the GPU memory"),
    };

    // From the end of the first quarter to the end of the last.
    let duration = span.length() / 4 * 3;
    let rate = ((to - from) as f64 / seconds(duration)) as u64;
    let growth = format!(
        "{what} of pid {} rose from {} to {} in {}, about {} a second, and had not levelled off.",
        process.pid,
        bytes(from),
        bytes(to),
        time(duration),
        bytes(rate)
    );
    let gpus = profile.gpus().filter(|gpu| gpu.is_used_by(key));
    let free = gpus.filter_map(|gpu| gpu.device.memory_bytes?.checked_sub(gpu.peak_used_bytes?));
    let outlook = free.min().filter(|_| process.end.is_none()).map(|free| {
        format!("At that rate the GPU will be full in about {}.", rough_time(free / rate.max(1)))
    });
    let growing = memory.hoarders(span.start.midpoint(span.end));
    let stacks = growing.map(|(origin, bytes)| (&origin.stack, bytes));
    let figures = MemoryGrowth { pid: process.pid, bytes_per_second: rate };
    let finding = Finding::new(figures, "GPU memory keeps growing", ADVICE)
        .at(Hotspot::among(stacks, &profile.ownership))
        .with_evidence([growth])
        .with_evidence(outlook);
    Some(finding)
}

/// From the end of its first step, until which it is still loading, to its last launch.
fn after_startup(breakdown: &IdleBreakdown<'_>, process: &Process) -> Option<Period> {
    let profile = breakdown.profile;
    let history = profile.symptoms.pauses.processes.get(&process.key);
    let start = (breakdown.causes.startup.end(process.key))
        .or(history.and_then(|history| history.first_launch))
        .or((!profile.can_hold(DataKind::DriverCalls)).then_some(process.start))?;
    let end = process.end.and(history.and_then(|history| history.last_launch)).or(process.end);
    Some(Period { start, end: end.unwrap_or(u64::MAX) }.clip(profile.period()))
}

/// The peaks of the first and the last quarter of `span`, if each lies well above the one before.
pub(super) fn steady_rise(levels: &Levels, span: Period) -> Option<(u64, u64)> {
    let quarter = |index: u64| {
        let start = span.start + span.length() / 4 * index;
        levels.during(Period { start, end: start + span.length() / 4 })
    };
    let quarters = [quarter(0)?, quarter(1)?, quarter(2)?, quarter(3)?];
    let from = *quarters[0].end();
    let to = *quarters[3].end();
    let step = to.saturating_sub(from) / QUARTER_SHARE;
    let rises = quarters.windows(2).all(|pair| {
        pair[1].end().saturating_sub(*pair[0].end()) > step && pair[1].start() > pair[0].start()
    });
    (span.length() >= MIN_DURATION && rises && to - from >= MIN_RISE).then_some((from, to))
}
