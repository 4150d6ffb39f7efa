//! PyTorch's pool has much memory that is unused, in pieces too small for the tensors that are wanted.
//!
//! Memory that is merely cached is no fault. So this takes a tensor that the unused bytes would have
//! held, and for which the pool had to grow or the allocator failed.

use std::collections::BTreeSet;

use serde_derive::Serialize;

use super::rule::{Finding, Rule};
use crate::{
    analysis::{DeviceTensors, Profile, report::idle_breakdown::IdleBreakdown},
    recording::MemoryKind,
    units::{bytes, percent},
};

/// So much must be unused even at the peak, and one part in so many of the pool.
const MIN_UNUSED: u64 = 512 << 20;
const MIN_SHARE: u64 = 4;
/// Where that has ended in an error, less will do.
const MIN_SHARE_AT_FAILURE: u64 = 20;

const ADVICE: &str = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the pool's \
    pieces join. Sizes that vary less help too: pad them to a few, or run the largest batch first. \
    So do fewer streams, since each has a pool of its own.";
const ADVICE_IF_EXPANDABLE: &str = "The pool already has expandable segments. Use fewer streams, since \
    each has a pool of its own, or sizes that vary less.";

/// It has no line.
#[derive(Serialize)]
pub struct Fragmentation {
    /// The process.
    pub pid: u32,
    /// The pool's size, at its largest or at the failure.
    pub reserved_bytes: u64,
    /// The part of that which tensors could not use.
    pub unused_bytes: u64,
}

impl Rule for Fragmentation {
    const KIND: &'static str = "fragmentation";

    fn detect(breakdown: &IdleBreakdown<'_>) -> Vec<Finding<Self>> {
        let profile = breakdown.profile;
        // Refusals are recorded even where tensors are not.
        let events = profile.symptoms.oom_events.all.iter();
        let refused = events
            .filter(|event| profile.is_thread_selected(event.site.thread))
            .filter_map(|event| Some((event.process, event.refusal.as_ref()?.ordinal)));
        let devices = BTreeSet::from_iter(profile.tensors.devices.keys().copied().chain(refused));
        devices.into_iter().filter_map(|device| finding(profile, device)).collect()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

fn finding(profile: &Profile, (process, ordinal): (u32, u32)) -> Option<Finding<Fragmentation>> {
    let (reserved, unused, sentence) = at_failure(profile, process, ordinal)
        .or_else(|| at_peak(profile.tensors.devices.get(&(process, ordinal))?))?;
    let pid = profile.names.processes.get(&process)?.pid;
    let mut origins =
        profile.memory.processes.get(&process).into_iter().flat_map(|memory| memory.origins());
    let is_expandable = origins.any(|(origin, ..)| origin.kind == MemoryKind::Virtual);
    let figures = Fragmentation { pid, reserved_bytes: reserved, unused_bytes: unused };
    let title = format!("{} of reserved GPU memory cannot be used", bytes(unused));
    let size = format!(
        "That is {} of the {} that PyTorch has reserved in pid {pid}, on cuda:{ordinal}.",
        percent(unused, reserved),
        bytes(reserved)
    );
    let advice = if is_expandable { ADVICE_IF_EXPANDABLE } else { ADVICE };
    Some(Finding::new(figures, title, advice).with_evidence([size, sentence]))
}

/// This and [`at_peak`] give the reserved bytes, the unused ones, and the evidence.
fn at_failure(profile: &Profile, process: u32, ordinal: u32) -> Option<(u64, u64, String)> {
    let events = profile.symptoms.oom_events.all.iter().filter(|event| event.process == process);
    events.rev().find_map(|event| {
        let pool = event.refusal.as_ref().filter(|refusal| refusal.ordinal == ordinal)?.pool;
        let unused = pool.reserved.saturating_sub(pool.allocated);
        let wanted = event.bytes.filter(|&wanted| wanted <= unused)?;
        let sentence =
            format!("A tensor of {} failed, as no free piece was that large.", bytes(wanted));
        (unused >= pool.reserved / MIN_SHARE_AT_FAILURE).then_some((
            pool.reserved,
            unused,
            sentence,
        ))
    })
}

fn at_peak(tensors: &DeviceTensors) -> Option<(u64, u64, String)> {
    let reserved = tensors.peak_reserved;
    let unused = reserved.saturating_sub(tensors.peak_allocated);
    let sentence = format!(
        "Tensors never took over {}. The pool still grew by {} for tensors that its free bytes would \
         have held, had they been in one piece and on the same stream.",
        bytes(tensors.peak_allocated),
        bytes(tensors.fragmented_growth)
    );
    let is_much = unused >= MIN_UNUSED.max(reserved / MIN_SHARE);
    (is_much && tensors.fragmented_growth >= unused / 2).then_some((reserved, unused, sentence))
}
