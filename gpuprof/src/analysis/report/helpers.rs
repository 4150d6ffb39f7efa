//! How much of a helper's time, and of a wait for helpers, should rank its line.

use rustc_hash::FxHashMap;

use super::loaders::awaits_workers;
use crate::{
    analysis::Profile,
    frameworks::{Rest, Role},
    recording::{Activity, Process, Site},
};

pub struct Helpers<'a> {
    profile: &'a Profile,
    /// Whether anything but helpers is being reported on.
    has_principal: bool,
    /// The share of the time of loaders' helpers for which the loop waited.
    awaited: f64,
    /// The time that they ran, or were ready to, by thread and in all.
    cpu: FxHashMap<u32, u64>,
    all_cpu: u64,
}

impl<'a> Helpers<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut cpu = FxHashMap::<u32, u64>::default();
        let mut has_principal = false;
        let mut loading = 0u64;
        let mut waited = 0u64;
        for ((site, _), tally) in &profile.by_site {
            let time = tally.total.duration;
            let role = profile.role_of(site.thread);
            has_principal |= role.is_none();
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
        Self { profile, has_principal, awaited, cpu, all_cpu }
    }

    /// The role of a thread that works for another in the report.
    pub fn role_of(&self, thread: u32) -> Option<Role> {
        self.profile.role_of(thread).filter(|_| self.has_principal)
    }

    /// The part of `time` at `site` that cannot have held the job up.
    pub fn unranked(&self, site: &Site, time: u64) -> u64 {
        match (self.role_of(site.thread), self.profile.names.rest_at(site)) {
            (_, Some(Rest::Idle)) => time,
            (Some(role), _) if role.loads_data() => (time as f64 * (1.0 - self.awaited)) as u64,
            (Some(_), _) => time,
            // The lines that did the work which was waited for stand for that time.
            (None, Some(_)) => {
                let own = self.cpu.get(&site.thread).copied().unwrap_or(0);
                time.min(self.all_cpu.saturating_sub(own))
            }
            (None, None) if site.activity.is_blocked() && self.is_beside_loop(site.thread) => time,
            (None, None) => 0,
        }
    }

    /// Whether it is of a process that the job's loop has started, and that has no loop itself.
    fn is_beside_loop(&self, thread: u32) -> bool {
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
