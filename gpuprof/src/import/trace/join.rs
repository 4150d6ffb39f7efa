//! Joins GPU work to the calls that queued it.
//!
//! Each process counts its correlation ids from the same start, so they repeat in merged traces.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    events::{Events, GpuEvent, Span},
    names::Kind,
};
use crate::recording::MILLISECOND;

/// The link of work whose call is not known.
pub const NO_CALL: u32 = u32::MAX;
/// The GPU's clock may make work seem to start this long before its call.
const MAX_CLOCK_SKEW: i64 = MILLISECOND as i64;
/// Bounds the time for a trace in which everything has one id.
const MAX_PROCESSES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    id: u32,
    pid: u32,
    /// An index into the spans.
    span: u32,
}

struct Calls<'a> {
    spans: &'a [Span],
    /// Sorted.
    all: Vec<Call>,
    /// By PID: from the start of its first call to the end of its last.
    active_periods: BTreeMap<u32, (i64, i64)>,
    /// By PID: the GPUs on which work is known to be its own.
    devices: BTreeMap<u32, BTreeSet<u32>>,
}

/// Links each GPU event to its call, and sorts them by that. The spans must be sorted.
pub fn link_to_calls(events: &mut Events) {
    let mut calls = Calls::new(events);
    if calls.active_periods.len() > 1 {
        // Knowing one process's GPU can settle another's, so there is a second round.
        for _ in 0..2 {
            calls.devices = calls.learn_devices(&events.work);
        }
    }
    let links = Vec::from_iter(events.work.iter().map(|work| match calls.candidates(work)[..] {
        [] => Some(NO_CALL),
        [only] => Some(only.span),
        _ => None,
    }));
    for (work, link) in events.work.iter_mut().zip(links) {
        events.ambiguous += u64::from(link.is_none());
        work.link = link.unwrap_or(NO_CALL);
    }
    events.work.sort_unstable_by_key(|work| (work.link, work.start));
}

impl<'a> Calls<'a> {
    fn new(events: &'a Events) -> Self {
        let spans = &events.spans[..];
        let mut all = Vec::new();
        let mut active_periods = BTreeMap::new();
        for (span, index) in spans.iter().zip(0..) {
            if span.kind == Kind::Call && span.link != 0 {
                let pid = events.threads[usize::from(span.thread)].pid;
                let (_, end) = active_periods.entry(pid).or_insert((span.start, span.end));
                *end = span.end.max(*end);
                all.push(Call { id: span.link, pid, span: index });
            }
        }
        all.sort_unstable();
        // The runtime's call into the driver may share its id.
        all.dedup_by(|inner, outer| {
            (inner.id, inner.pid) == (outer.id, outer.pid)
                && spans[inner.span as usize].start < spans[outer.span as usize].end
        });
        Self { spans, all, active_periods, devices: BTreeMap::new() }
    }

    fn learn_devices(&self, work: &[GpuEvent]) -> BTreeMap<u32, BTreeSet<u32>> {
        let mut devices = BTreeMap::<_, BTreeSet<_>>::new();
        for work in work {
            if let [only] = self.candidates(work)[..] {
                devices.entry(only.pid).or_default().insert(work.device);
            }
        }
        devices
    }

    /// The call of each process that may have queued `work`.
    fn candidates(&self, work: &GpuEvent) -> Vec<Call> {
        let mut calls = self.latest_of_each_process(work);
        narrow(&mut calls, |call| self.start_of(call) <= work.start.saturating_add(MAX_CLOCK_SKEW));
        // Traces that were taken one after the other.
        let newest = calls.iter().map(|call| self.active_periods[&call.pid].0).max().unwrap_or(0);
        narrow(&mut calls, |call| {
            self.active_periods[&call.pid].1.saturating_add(MAX_CLOCK_SKEW) >= newest
        });
        narrow(&mut calls, |call| {
            self.devices.get(&call.pid).is_none_or(|devices| devices.contains(&work.device))
        });
        calls
    }

    /// Of each process's calls with the id of `work`: the last one before it, or else the first.
    fn latest_of_each_process(&self, work: &GpuEvent) -> Vec<Call> {
        let mut rest = &self.all[self.all.partition_point(|call| call.id < work.link)..];
        let mut latest = Vec::new();
        while let Some(&Call { id, pid, .. }) = rest.first().filter(|call| call.id == work.link)
            && latest.len() < MAX_PROCESSES
        {
            let own;
            (own, rest) =
                rest.split_at(rest.partition_point(|call| (call.id, call.pid) == (id, pid)));
            let earlier = own.partition_point(|call| self.start_of(call) <= work.start);
            latest.push(own[earlier.saturating_sub(1)]);
        }
        latest
    }

    fn start_of(&self, call: &Call) -> i64 {
        self.spans[call.span as usize].start
    }
}

/// Keeps the calls that fit, unless none does.
fn narrow(calls: &mut Vec<Call>, fits: impl Fn(&Call) -> bool) {
    if calls.len() > 1 && calls.iter().any(&fits) {
        calls.retain(fits);
    }
}
