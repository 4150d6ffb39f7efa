//! The part of a recording that a command is asked about.

use std::ops::RangeInclusive;

use super::{Profile, period::Period, tower::Share};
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
}

impl Profile {
    /// Whether nothing in it is asked about, as when another file has the chosen rank.
    pub fn is_unselected(&self) -> bool {
        let is_timed = self.selection.from.or(self.selection.to).is_some();
        !self.selection.has_everyone() && self.selected_processes.is_empty()
            || is_timed && self.duration() == 0
    }

    pub fn is_process_selected(&self, key: u32) -> bool {
        self.selection.has_everyone() || self.selected_processes.contains(&key)
    }

    pub fn is_thread_selected(&self, key: u32) -> bool {
        self.selection.has_everyone() || self.selected_threads.contains(&key)
    }

    /// Drops the totals of other processes and threads. That has to wait for the end, since a thread
    /// gets its name late, and since a GPU that works for the others is not idle.
    pub(super) fn keep_selected(&mut self) {
        if self.selection.has_everyone() {
            return;
        }
        for &key in self.names.threads.keys() {
            if let Some((process, thread)) = self.names.owner(key)
                && self.selection.has_thread(process, thread)
            {
                self.selected_threads.insert(key);
                self.selected_processes.insert(process.key);
            }
        }
        let threads = &self.selected_threads;
        let processes = &self.selected_processes;
        // An estimate, or an operation whose launch was not seen, stops at the process.
        let is_kept = |process, thread| {
            processes.contains(&process) && (thread == 0 || threads.contains(&thread))
        };
        let replacement = |share: &Share| match share {
            Share::Job { process, .. } if !is_kept(*process, 0) => Some(Share::Unselected),
            Share::Work(work) if !is_kept(work.process, work.site.thread) => {
                Some(Share::Unselected)
            }
            Share::Queued(work) if !is_kept(work.process, work.site.thread) => {
                Some(Share::Idle(None))
            }
            Share::Idle(Some(site)) if !threads.contains(&site.thread) => Some(Share::Idle(None)),
            _ => None,
        };
        for gpu in self.estimator.gpus.values_mut() {
            gpu.estimate.replace(replacement);
            gpu.keep_users(|key| processes.contains(key));
        }
        for lane in self.meter.lanes.values_mut() {
            lane.tower.replace(replacement);
            lane.unfed.replace(replacement);
            lane.sums.retain(|work, _| is_kept(work.process, work.site.thread));
        }
        self.by_site.retain(|(site, _), _| threads.contains(&site.thread));
        self.memory.processes.retain(|key, _| processes.contains(key));
    }
}
