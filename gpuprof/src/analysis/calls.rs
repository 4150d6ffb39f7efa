//! The driver calls of a profile, grouped in the ways that people ask about them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    attribution::Place,
    gpu_usage::{Location, locate},
    profile::Profile,
    tally::{Tally, Total},
};
use crate::recording::{Activity, Detail, Frame, FrameKind, Process, Site, Thread};

/// One thread's calls from one stack, with equal arguments.
pub struct Calls<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    pub site: &'a Site,
    pub detail: &'a Detail,
    pub total: Total,
}

impl<'a> Calls<'a> {
    pub fn function(&self) -> &'a str {
        let kind =
            if self.site.activity == Activity::Ioctl { FrameKind::Ioctl } else { FrameKind::Cuda };
        self.site.stack.inner(kind).map_or("", |frame| &frame.name)
    }

    pub fn location(&self, profile: &'a Profile) -> Option<Location<'a>> {
        let is_placed = self.site.activity != Activity::Ioctl
            && (self.detail.context != 0 || self.site.activity != Activity::SetUp);
        locate(profile, self.process.key, (self.detail.context, None)).filter(|_| is_placed)
    }
}

/// One line's waits in one function, or its copies of one kind.
pub struct Transfer<'a> {
    pub place: Option<Place<'a>>,
    pub function: &'a str,
    /// Only its direction and its kind of host memory, and only for a copy.
    pub copy: Option<Detail>,
    /// Whether this is all the calls, and not only the times that they waited.
    pub is_whole: bool,
    pub total: Total,
}

fn is_listed_whole(function: &str) -> bool {
    function.contains("Memcpy") || function.contains("Synchronize")
}

/// All the profile's calls, in groups.
pub fn driver_calls(profile: &Profile) -> impl Iterator<Item = Calls<'_>> {
    profile.by_site.iter().filter(|((site, _), _)| !site.activity.is_state()).filter_map(
        |((site, detail), &Tally { total, .. })| {
            let (process, thread) = profile.names.owner(site.thread)?;
            Some(Calls { process, thread, site, detail, total })
        },
    )
}

/// How often each kernel was launched, most often first.
pub fn launches_by_kernel(profile: &Profile) -> Vec<(&Frame, u64)> {
    let mut kernels = FxHashMap::default();
    for Calls { site, detail, total, .. } in driver_calls(profile) {
        let has_run = site.activity == Activity::Launch && detail.status == 0;
        if let Some(kernel) = site.stack.inner(FrameKind::Kernel).filter(|_| has_run) {
            let name = if kernel.name.is_empty() { &kernel.file } else { &kernel.name };
            let (_, count) = kernels.entry(name).or_insert((kernel, 0_u64));
            *count = count.saturating_add(total.count);
        }
    }
    let mut kernels = Vec::from_iter(kernels.into_values());
    kernels.sort_by_key(|&(kernel, count)| (Reverse(count), &kernel.name));
    kernels
}

/// Synchronisations and copies, and the waits in all other calls.
pub fn transfers(profile: &Profile) -> Vec<Transfer<'_>> {
    let mut transfers = FxHashMap::<_, Total>::default();
    for ((site, detail), Tally { total, .. }) in &profile.by_site {
        let function = site.stack.inner(FrameKind::Cuda).map_or("", |frame| &frame.name);
        let copy = match site.activity {
            _ if detail.status != 0 => continue,
            Activity::Copy => {
                Some(Detail { direction: detail.direction, host: detail.host, ..Detail::default() })
            }
            Activity::Synchronize => None,
            Activity::WaitingForGpu if !is_listed_whole(function) => None,
            _ => continue,
        };
        transfers
            .entry((Place::of(&site.stack, &profile.ownership), function, copy))
            .or_default()
            .add(*total);
    }
    let transfer = |((place, function, copy), total)| Transfer {
        place,
        function,
        copy,
        is_whole: is_listed_whole(function),
        total,
    };
    transfers.into_iter().map(transfer).collect()
}

/// The measured time of each kernel, by its short name, longest first.
pub fn time_by_kernel(profile: &Profile) -> Vec<(&Frame, Total)> {
    let mut kernels = FxHashMap::<&str, (&Frame, Total)>::default();
    for (_, work, total) in profile.operations() {
        if let Some(kernel) = work.site.stack.inner(FrameKind::Kernel) {
            kernels.entry(&kernel.name).or_insert((kernel, Total::default())).1.add(total);
        }
    }
    let mut kernels = Vec::from_iter(kernels.into_values());
    kernels.sort_by_key(|(kernel, total)| (Reverse(total.duration), &kernel.name));
    kernels
}
