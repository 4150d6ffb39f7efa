//! Groups the threads of one moment's dump by state and stack.

use rustc_hash::FxHashMap;

use super::profile::Profile;
use crate::recording::{Activity, Process, Site, Stack, Thread};

/// Threads that are in one state, at one stack.
pub struct Group<'a> {
    pub activity: Activity,
    pub stack: Stack,
    pub threads: Vec<(&'a Process, &'a Thread)>,
}

/// Groups in the order of their first threads, those with Python frames first.
pub fn group_alike<'a>(profile: &'a Profile, sites: &[Site]) -> Vec<Group<'a>> {
    let mut sites: Vec<_> = sites.iter().map(|site| profile.as_shown(site)).collect();
    sites.sort_by_key(|site| (site.stack.to_plain_line().depth() == 0, site.thread));
    let mut groups = Vec::new();
    let mut indices = FxHashMap::default();
    for Site { thread, stack, activity } in sites {
        let index = *indices.entry((activity, stack.clone())).or_insert_with(|| {
            groups.push(Group { activity, stack, threads: Vec::new() });
            groups.len() - 1
        });
        groups[index].threads.extend(profile.names.owner(thread));
    }
    groups
}
