//! The part of a recording that a command is asked about.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::{
    gpu_time::{Share, Work},
    names::Names,
    period::Period,
};
use crate::recording::{Process, Rank, Thread};

#[derive(Clone, Default)]
pub struct Selection {
    /// Empty for all.
    pub pids: Vec<u32>,
    /// Ids or names. Empty for all.
    pub threads: Vec<String>,
    /// Empty for all, and for processes that have none.
    pub ranks: Vec<RangeInclusive<u32>>,
    /// On the clock that all files have in common.
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// What that clock reads at this file's time zero.
    pub offset: u64,
}

impl Selection {
    /// For a recording that starts at `start`.
    pub fn window(&self, start: u64) -> Period {
        let [from, to] = [self.from, self.to].map(|time| Some(time?.saturating_sub(self.offset)));
        let start = from.unwrap_or(0).max(start);
        Period { start, end: to.unwrap_or(u64::MAX).max(start) }
    }

    pub fn has_process(&self, process: &Process) -> bool {
        let is_listed = |rank: &Rank| self.ranks.iter().any(|range| range.contains(&rank.number));
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && (self.ranks.is_empty() || process.rank.as_ref().is_some_and(is_listed))
    }

    pub fn has_thread(&self, process: &Process, thread: &Thread) -> bool {
        let is_meant =
            |word: &String| word.parse() == Ok(thread.tid) || word == thread.shown_name(process);
        self.has_process(process) && (self.threads.is_empty() || self.threads.iter().any(is_meant))
    }

    pub fn has_everyone(&self) -> bool {
        self.pids.is_empty() && self.threads.is_empty() && self.ranks.is_empty()
    }

    pub(super) fn resolve(&self, names: &Names) -> SelectedKeys {
        let mut selected = SelectedKeys::default();
        for &key in names.threads.keys() {
            if let Some((process, thread)) = names.owner(key)
                && self.has_thread(process, thread)
            {
                selected.threads.insert(key);
                selected.processes.insert(process.key);
            }
        }
        selected
    }
}

/// The keys of the processes and threads that a [`Selection`] matches.
#[derive(Default)]
pub struct SelectedKeys {
    pub processes: FxHashSet<u32>,
    pub threads: FxHashSet<u32>,
}

impl SelectedKeys {
    /// An operation whose launch was not seen has no thread, and goes with its process.
    pub fn has_work(&self, work: &Work) -> bool {
        let thread = work.site.thread;
        self.processes.contains(&work.process) && (thread == 0 || self.threads.contains(&thread))
    }

    /// What a share of GPU time becomes, if it lies outside the selection.
    pub fn replacement(&self, share: &Share) -> Option<Share> {
        match share {
            Share::Job { process, .. } if !self.processes.contains(process) => {
                Some(Share::Unselected)
            }
            Share::Work(work) if !self.has_work(work) => Some(Share::Unselected),
            Share::Queued(work) if !self.has_work(work) => Some(Share::Idle(None)),
            Share::Idle(Some(site)) if !self.threads.contains(&site.thread) => {
                Some(Share::Idle(None))
            }
            _ => None,
        }
    }
}
