//! What a set of files holds, so that a selection which matches nothing in any can be refused.

use std::collections::BTreeSet;

use crate::analysis::{Profile, own_choices_in_use};

#[derive(Default)]
pub struct Inventory {
    pub pids: BTreeSet<u32>,
    pub ranks: BTreeSet<u32>,
    /// The ids and names of the selected processes' threads.
    pub threads: BTreeSet<(u32, String)>,
    /// The `--own` values that match some frame.
    pub own_choices: BTreeSet<String>,
    /// On the common clock.
    pub start: Option<u64>,
    pub end: u64,
}

impl Inventory {
    pub(super) fn of(profile: &Profile) -> Self {
        let names = &profile.names;
        let processes = || names.processes.values();
        let threads = names.threads.keys().filter_map(|&key| names.owner(key));
        let start = profile.first_segment.as_ref().map_or(0, |segment| segment.start);
        let offset = profile.selection.offset;
        Self {
            pids: processes().map(|process| process.pid).collect(),
            ranks: processes().filter_map(|process| Some(process.rank.as_ref()?.number)).collect(),
            threads: threads
                .filter(|(process, _)| profile.selection.has_process(process))
                .map(|(process, thread)| (thread.tid, thread.shown_name(process).into()))
                .collect(),
            own_choices: own_choices_in_use(profile).collect(),
            start: Some(start.saturating_add(offset)),
            end: profile.last_checkpoint.time.saturating_add(offset),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.pids.extend(other.pids);
        self.ranks.extend(other.ranks);
        self.threads.extend(other.threads);
        self.own_choices.extend(other.own_choices);
        self.start = self.start.into_iter().chain(other.start).min();
        self.end = self.end.max(other.end);
    }
}
