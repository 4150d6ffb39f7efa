//! A process's GPU memory keeps rising while it works.

use super::{Finding, Hotspot, IdleBreakdown};
use crate::{
    analysis::{Levels, Period},
    recording::SECOND,
    units::{bytes, rough_time, seconds, time},
};

const ADVICE: &str = "Look for results that are kept: a list or a running sum of tensors that still \
    have their graphs (use .detach() or .item()), or a cache with no limit. A caching allocator shows \
    where its pool grew, which may not be the line that keeps them.";
const SHORTEST: u64 = SECOND;
const LEAST: u64 = 32 << 20;

pub fn find(account: &IdleBreakdown<'_>) -> Vec<Finding> {
    let profile = account.profile;
    let mut findings = Vec::new();
    let window = profile.period();
    for (key, memory) in &profile.memory.processes {
        let Some(process) = profile.names.processes.get(key) else { continue };
        // Until its first step has ended, it is still loading.
        let pacing = profile.symptoms.pauses.processes.get(key);
        let start = account
            .causes
            .set_up
            .end(*key)
            .or(pacing.and_then(|it| it.first_launch))
            .or(profile.lacks_ebpf().then_some(process.start));
        let Some(start) = start else { continue };
        let end = process.end.and(pacing.and_then(|it| it.last_launch)).or(process.end);
        let span = Period { start, end: end.unwrap_or(u64::MAX) }.clip(window);
        let rise = |levels| steady_rise(levels, span.since(window.start));
        let by_nvml = || memory.used.values().find_map(rise).map(|rise| (rise, "By NVML, memory"));
        let Some(((from, to), what)) =
            rise(&memory.traced).map(|it| (it, "Traced memory")).or_else(by_nvml)
        else {
            continue;
        };

        let rate = ((to - from) as f64 / seconds(span.length() / 4 * 3)) as u64;
        let gpus = profile.gpus().filter(|gpu| gpu.is_used_by(*key));
        let room =
            gpus.filter_map(|gpu| gpu.device.memory_bytes?.checked_sub(gpu.peak_used_bytes?)).min();
        let outlook = room.filter(|_| process.end.is_none()).map(|room| {
            format!("At that rate the GPU is full in about {}.", rough_time(room / rate.max(1)))
        });
        let hoarders = memory.hoarders(span.start.midpoint(span.end));
        let finding = Finding::new("memory-growth", "GPU memory keeps growing", ADVICE)
            .at(Hotspot::focus(hoarders.map(|(origin, bytes)| (&origin.stack, bytes)), account.ownership()))
            .saying([format!(
                "{what} of pid {} rose from {} to {} in {}, about {} a second, and had not levelled off.",
                process.pid,
                bytes(from),
                bytes(to),
                time(span.length() / 4 * 3),
                bytes(rate)
            )])
            .saying(outlook)
            .with("pid", process.pid)
            .with("bytes_per_second", rate);
        findings.push(finding);
    }
    findings
}

/// The peaks of the first and the last quarter of `span`, if each quarter lies well above the one before.
pub(super) fn steady_rise(levels: &Levels, span: Period) -> Option<(u64, u64)> {
    let quarter = |index: u64| {
        let start = span.start + span.length() / 4 * index;
        levels.during(Period { start, end: start + span.length() / 4 })
    };
    let quarters = [quarter(0)?, quarter(1)?, quarter(2)?, quarter(3)?];
    let from = *quarters[0].end();
    let to = *quarters[3].end();
    let step = to.saturating_sub(from) / 12;
    let rises = quarters
        .windows(2)
        .all(|it| it[1].end().saturating_sub(*it[0].end()) > step && it[1].start() > it[0].start());
    (span.length() >= SHORTEST && rises && to - from >= LEAST).then_some((from, to))
}
