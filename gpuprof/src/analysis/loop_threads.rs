//! The threads that run a job's main loop: those that launch work from Python code of their own.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    frameworks::backward::is_autograd_thread,
    recording::{FrameKind, Sum, Thread},
};

/// With this many in one process, those that have ended are forgotten.
const MAX_THREADS: usize = 16;
/// A thread with this many times fewer launches than the busiest has only set things up.
const SET_UP_RATIO: u64 = 100;

#[derive(Default)]
pub struct LoopThreads {
    /// Each thread's key with its count of launches, the busiest first.
    by_process: FxHashMap<u32, Vec<(u32, u64)>>,
}

impl LoopThreads {
    /// `threads` are all of the job's, by key.
    pub fn add_launches(&mut self, sum: &Sum, threads: &FxHashMap<u32, Thread>) {
        let Some(thread) = threads.get(&sum.site.thread) else { return };
        let line = sum.site.stack.to_python_line().split();
        if line.is_none_or(|(frame, _)| frame.kind == FrameKind::Inferred)
            || is_autograd_thread(&thread.name)
        {
            return;
        }
        let loops = self.by_process.entry(thread.process).or_default();
        match loops.iter_mut().find(|(key, _)| *key == thread.key) {
            Some((_, count)) => *count = count.saturating_add(sum.weighted_count()),
            None => {
                if loops.len() >= MAX_THREADS {
                    loops.retain(|(key, _)| threads[key].end.is_none());
                    loops.truncate(MAX_THREADS);
                }
                loops.push((thread.key, sum.weighted_count()));
            }
        }
        loops.sort_by_key(|&(_, count)| Reverse(count));
    }

    /// The busiest first.
    pub fn of_process(&self, process: u32) -> impl Iterator<Item = u32> {
        let threads = self.by_process.get(&process).map_or(&[][..], Vec::as_slice);
        let least = threads.first().map_or(0, |&(_, most)| most / SET_UP_RATIO);
        threads.iter().take_while(move |&&(_, count)| count > least).map(|&(thread, _)| thread)
    }

    /// The keys of the processes that have any.
    pub fn processes(&self) -> impl Iterator<Item = &u32> {
        self.by_process.keys()
    }
}
