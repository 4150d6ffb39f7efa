//! Separates the pauses in launching that stand out from those that come with every step.

use std::cmp::Reverse;

use super::idle_cause::{IdleCause, IdleCauses};
use crate::{
    analysis::{
        Period, Profile,
        symptoms::{LaunchHistory, LongPause},
    },
    frameworks::is_loading,
    recording::{FrameKind, MILLISECOND, Site, Stack},
};

/// The time in a pause that must be the job's own doing.
const MIN_STALL: u64 = 100 * MILLISECOND;
/// Pauses are alike if neither is more than this many times as long as the other.
const ALIKE_RATIO: u64 = 3;
/// So many like pauses are routine, if they are in a data loader or take one part in so many of the
/// time. Garbage collection is never routine.
const ROUTINE_COUNT: usize = 3;
const ROUTINE_SHARE: u64 = 4;
/// Only the longest pauses are kept, so with this many there may be far more.
const ALWAYS_ROUTINE_COUNT: usize = 100;

pub struct StalledPause<'a> {
    pub period: Period,
    /// The time in it that is the job's own doing, and where that went.
    pub time: u64,
    pub sites: Vec<(&'a Site, u64)>,
}

impl<'a> StalledPause<'a> {
    fn new(pause: &'a LongPause, profile: &Profile, causes: &IdleCauses<'_>) -> Self {
        let sites = pause.sites.iter().map(|(site, time)| (site, *time));
        let (sites, excused): (Vec<_>, Vec<_>) = sites.partition(|(site, _)| {
            profile.is_thread_selected(site.thread) && causes.of(site) == IdleCause::Host
        });
        let excused = excused.iter().map(|&(_, time)| time).fold(0, u64::saturating_add);
        Self { period: pause.period, time: pause.on_host.saturating_sub(excused), sites }
    }

    pub fn is_garbage_collection(&self) -> bool {
        self.is_mostly_in(|stack| stack.frames().any(|frame| frame.kind == FrameKind::Collector))
    }

    fn is_mostly_in(&self, is_wanted: fn(&Stack) -> bool) -> bool {
        let sites = self.sites.iter().filter(|(site, _)| is_wanted(&site.stack));
        sites.map(|&(_, time)| time).fold(0, u64::saturating_add) > self.time / 2
    }

    /// `times` are those of all its process's pauses.
    fn is_routine(&self, times: &[u64], duration: u64) -> bool {
        let is_alike =
            |time: &u64| time / ALIKE_RATIO <= self.time && self.time / ALIKE_RATIO <= *time;
        let alike = || times.iter().copied().filter(is_alike);
        let count = alike().count();
        !self.is_garbage_collection()
            && count >= ROUTINE_COUNT
            && (count >= ALWAYS_ROUTINE_COUNT
                || alike().fold(0, u64::saturating_add) >= duration / ROUTINE_SHARE
                || self.is_mostly_in(is_loading))
    }
}

/// The longest first.
pub fn find<'a>(
    profile: &Profile,
    histories: &[(u32, &'a LaunchHistory)],
    causes: &IdleCauses<'_>,
) -> Vec<StalledPause<'a>> {
    let mut stalls = Vec::new();
    for (_, history) in histories {
        let pauses =
            history.long_pauses.iter().map(|pause| StalledPause::new(pause, profile, causes));
        let pauses = Vec::from_iter(pauses.filter(|pause| !pause.sites.is_empty()));
        let times = Vec::from_iter(pauses.iter().map(|pause| pause.time));
        stalls.extend((pauses.into_iter()).filter(|pause| {
            pause.time >= MIN_STALL && !pause.is_routine(&times, profile.duration())
        }));
    }
    stalls.sort_by_key(|stall| Reverse(stall.time));
    stalls
}
