//! How much of the time of background threads and processes, such as a data loader's workers, counts
//! in ranking their lines: only as much as the job waited for them.

use rustc_hash::FxHashMap;

use super::data_loaders::awaits_workers;
use crate::{
    analysis::Profile,
    frameworks::{IdleReason, Role},
    recording::{Activity, Process, Site},
};

pub struct BackgroundTime<'a> {
    profile: &'a Profile,
    /// Whether the report has any thread that is not a background one.
    has_foreground: bool,
    /// The share of the data loaders' time for which the training loop waited.
    awaited: f64,
    /// The time that threads ran or were ready to, for each and in all.
    cpu: FxHashMap<u32, u64>,
    all_cpu: u64,
}

impl<'a> BackgroundTime<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut cpu = FxHashMap::<u32, u64>::default();
        let mut has_foreground = false;
        let mut loading = 0u64;
        let mut waited = 0u64;
        for ((site, _), tally) in &profile.by_site {
            let time = tally.total.duration;
            let role = profile.role_of(site.thread);
            has_foreground |= role.is_none();
            if matches!(site.activity, Activity::Running | Activity::WaitingForCpu) {
                let total = cpu.entry(site.thread).or_default();
                *total = total.saturating_add(time);
            }
            if role.is_some_and(Role::loads_data) && profile.holds_up_job(site) {
                loading = loading.saturating_add(time);
            } else if awaits_workers(profile, site) {
                waited = waited.saturating_add(time);
            }
        }
        let awaited = (waited as f64 / loading.max(1) as f64).min(1.0);
        let all_cpu = cpu.values().copied().fold(0, u64::saturating_add);
        Self { profile, has_foreground, awaited, cpu, all_cpu }
    }

    /// `None` unless it is a background thread, and the report has a thread that it may work for.
    pub fn role_of(&self, thread: u32) -> Option<Role> {
        self.profile.role_of(thread).filter(|_| self.has_foreground)
    }

    /// The part of `time` at `site` that cannot have delayed the job.
    pub fn unranked(&self, site: &Site, time: u64) -> u64 {
        match (self.role_of(site.thread), self.profile.names.rest_at(site)) {
            (_, Some(IdleReason::Idle)) => time,
            (Some(role), _) if role.loads_data() => (time as f64 * (1.0 - self.awaited)) as u64,
            (Some(_), _) => time,
            // It waits for other threads, whose own lines already have that time.
            (None, Some(_)) => {
                let own = self.cpu.get(&site.thread).copied().unwrap_or(0);
                time.min(self.all_cpu.saturating_sub(own))
            }
            (None, None) if site.activity.is_blocked() && self.is_in_side_process(site.thread) => {
                time
            }
            (None, None) => 0,
        }
    }

    /// Whether its process was started by one with a training loop, and has no such loop itself.
    fn is_in_side_process(&self, thread: u32) -> bool {
        let names = &self.profile.names;
        let has_loop = |process: &Process| names.loop_threads(process.key).next().is_some();
        names.owner(thread).is_some_and(|(process, _)| {
            !has_loop(process)
                && !self.profile.cuda_threads.contains(&thread)
                && names
                    .ancestors(process)
                    .any(|above| has_loop(above) && self.profile.is_process_selected(above.key))
        })
    }
}
