//! Tells the pauses that stand out from those that come with every step.

use std::cmp::Reverse;

use super::cause::{Cause, Causes, is_collecting};
use crate::{
    analysis::{
        Profile,
        symptoms::{LongPause, Pacing},
    },
    frameworks::is_loading,
    recording::{MILLISECOND, Site},
};

const SHORTEST: u64 = 100 * MILLISECOND;
/// So many pauses of about one length are the job's routine, if they take one part in so many of its time.
const ROUTINE_COUNT: usize = 3;
const ROUTINE_SHARE: u64 = 4;

pub struct Stall<'a> {
    pub pause: &'a LongPause,
    /// The time in it that is the job's own doing, and where that went.
    pub time: u64,
    pub sites: Vec<(&'a Site, u64)>,
}

impl Stall<'_> {
    pub fn collecting(&self) -> u64 {
        self.time_of(is_collecting)
    }

    fn time_of(&self, wanted: fn(&Site) -> bool) -> u64 {
        self.sites
            .iter()
            .filter(|(site, _)| wanted(site))
            .map(|&(_, time)| time)
            .fold(0, u64::saturating_add)
    }
}

/// The longest first.
pub fn find<'a>(
    profile: &Profile,
    pacings: &[(u32, &'a Pacing)],
    causes: &Causes<'_>,
) -> Vec<Stall<'a>> {
    let stall = |pause: &'a LongPause| {
        let sites = pause.sites.iter().map(|(site, time)| (site, *time));
        let (sites, excused): (Vec<_>, Vec<_>) = sites.partition(|(site, _)| {
            profile.is_thread_selected(site.thread) && causes.of(site) == Cause::Host
        });
        let time = pause
            .on_host
            .saturating_sub(excused.iter().map(|&(_, time)| time).fold(0, u64::saturating_add));
        Stall { pause, time, sites }
    };
    let mut stalls = Vec::new();
    for (_, pacing) in pacings {
        let all = Vec::from_iter(pacing.long.iter().map(stall).filter(|it| !it.sites.is_empty()));
        let times = Vec::from_iter(all.iter().map(|stall| stall.time));
        let is_routine = |stall: &Stall<'_>| {
            let alike =
                || times.iter().filter(|&&time| time / 3 <= stall.time && stall.time / 3 <= time);
            let is_much =
                alike().copied().fold(0, u64::saturating_add) >= profile.duration() / ROUTINE_SHARE;
            // Only the longest are kept, so there may be many more.
            let are_countless = alike().count() >= 100;
            alike().count() >= ROUTINE_COUNT
                && (is_much
                    || are_countless
                    || stall.time_of(|site| is_loading(&site.stack)) > stall.time / 2)
        };
        let stands_out = |it: &Stall<'_>| it.collecting() > it.time / 2 || !is_routine(it);
        stalls.extend(all.into_iter().filter(|stall| stall.time >= SHORTEST && stands_out(stall)));
    }
    stalls.sort_by_key(|stall| Reverse(stall.time));
    stalls
}
