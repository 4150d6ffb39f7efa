//! Splits the time of each thread of each rank into waits for others and its own work.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    analysis::report::{idle_breakdown::IdleBreakdown, idle_cause::IdleCause},
    frameworks::{collective_kernels::is_collective, collectives::is_in_rendezvous},
    recording::{Activity, FrameKind, Site},
};

#[derive(Default)]
pub struct ThreadTime<'a> {
    pub rank_wait: u64,
    pub gpu_wait: u64,
    pub own: Vec<(&'a Site, u64)>,
    pub launches: u64,
    pub has_collective_kernels: bool,
}

impl ThreadTime<'_> {
    /// Whether it uses a GPU or meets the other ranks.
    pub fn takes_part(&self) -> bool {
        self.rank_wait > 0 || self.gpu_wait > 0 || self.launches > 0
    }
}

/// By process, and by thread.
pub type ThreadTimes<'a> = FxHashMap<u32, BTreeMap<u32, ThreadTime<'a>>>;

/// Of the processes that have a rank's variables.
pub fn thread_times<'a>(breakdown: &IdleBreakdown<'a>) -> ThreadTimes<'a> {
    let IdleBreakdown { profile, causes, .. } = breakdown;
    let mut all = ThreadTimes::default();
    for ((site, detail), tally) in &profile.by_site {
        let owner = profile.names.owner(site.thread);
        let Some((process, _)) = owner.filter(|(process, _)| process.rank.is_some()) else {
            continue;
        };
        let thread = all.entry(process.key).or_default().entry(site.thread).or_default();
        let time = tally.total.duration;
        if site.activity == Activity::Launch && detail.status == 0 {
            thread.launches = thread.launches.saturating_add(tally.total.count);
            thread.has_collective_kernels = thread.has_collective_kernels
                || site.stack.inner(FrameKind::Kernel).is_some_and(is_collective);
        } else if site.activity.is_state() && site.activity != Activity::Unknown {
            match causes.of(site) {
                IdleCause::Gpu => thread.gpu_wait = thread.gpu_wait.saturating_add(time),
                IdleCause::OtherRanks if is_in_rendezvous(&site.stack) => {}
                IdleCause::OtherRanks => thread.rank_wait = thread.rank_wait.saturating_add(time),
                IdleCause::Startup | IdleCause::Unknown => {}
                IdleCause::Request if causes.requests.listens(site) => {}
                IdleCause::Host | IdleCause::Gil | IdleCause::Request => {
                    let wait = profile.symptoms.inferred_rank_waits.time_at(site, time);
                    thread.rank_wait = thread.rank_wait.saturating_add(wait);
                    thread.own.push((site, time - wait));
                }
            }
        }
    }
    all
}
