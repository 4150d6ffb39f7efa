//! What a profile shows of a job's data loaders.

use std::collections::BTreeMap;

use crate::{
    analysis::Profile,
    frameworks::{Loading, Role, is_loading, is_pinning},
    recording::Site,
};

/// How many loader workers one process had.
#[derive(Clone, Copy)]
pub struct Workers {
    pub at_once: usize,
    pub in_all: usize,
}

/// Those of the process that had most, if any was recorded.
pub fn workers(profile: &Profile) -> Option<Workers> {
    let mut changes = BTreeMap::<u32, Vec<(u64, isize)>>::new();
    for process in profile.names.processes.values() {
        let role = profile.names.main_thread(process.key).and_then(|main| profile.role_of(main));
        if role == Some(Role::LoaderWorker) {
            let life = [(process.start, 1), (process.end.unwrap_or(u64::MAX), -1)];
            changes.entry(process.parent).or_default().extend(life);
        }
    }
    let most = |mut changes: Vec<(u64, isize)>| {
        changes.sort_unstable();
        let in_all = changes.len() / 2;
        let counts = changes.into_iter().scan(0, |count, (_, change)| {
            *count += change;
            Some(*count)
        });
        Workers { at_once: counts.max().unwrap_or(0).max(1) as usize, in_all }
    };
    changes.into_values().map(most).max_by_key(|workers| workers.in_all)
}

/// Whether the job has a data loader, and nothing in it pins memory.
pub fn lacks_pinning(profile: &Profile) -> bool {
    let stacks = || profile.by_site.keys().map(|(site, _)| &site.stack);
    stacks().any(is_loading) && !stacks().any(is_pinning)
}

/// Whether the job's own thread waits for its loader's workers here.
pub fn awaits_workers(profile: &Profile, site: &Site) -> bool {
    site.activity.is_blocked()
        && profile.role_of(site.thread).is_none()
        && Loading::of(&site.stack) == Some(Loading::AwaitingWorkers)
}
