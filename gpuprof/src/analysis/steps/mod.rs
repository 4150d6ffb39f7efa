//! Finds each process's steps from its marks, and what its thread did in them.
//!
//! Each kind of mark has a clock of its own, and `choice` says at the end which one to believe. A step
//! lasts from one boundary to the next, so the first is counted but not timed.

mod boundaries;
mod choice;
mod clock;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use choice::StepSource;
use choice::ThreadSteps;
pub use clock::{LongStep, StepClock};

use super::{names::Names, period::Period, thread_states::RecentThreadStates};
use crate::recording::{Activity, Record};

/// One process's steps.
#[derive(Clone, Copy)]
pub struct ProcessSteps<'a> {
    /// The keys of the process, and of the thread that makes the steps.
    pub process: u32,
    pub thread: u32,
    pub source: StepSource,
    pub clock: &'a StepClock,
}

#[derive(Default)]
pub struct Steps {
    /// By key.
    threads: BTreeMap<u32, ThreadSteps>,
}

impl Steps {
    pub(super) fn add(&mut self, record: &Record, window: Period) {
        match record {
            Record::StepMarks(marks) => {
                let thread = self.threads.entry(marks.thread).or_default();
                marks.marks().for_each(|mark| thread.add(mark, window));
            }
            Record::Sum(sum) if sum.site.activity == Activity::Launch => {
                if let Some(thread) = self.threads.get_mut(&sum.site.thread) {
                    thread.launches.push(sum.clone());
                }
            }
            _ => {}
        }
    }

    /// Call at each checkpoint. `states` are those since the last, if what was done is wanted.
    pub(super) fn close_interval(
        &mut self,
        period: Period,
        states: Option<&RecentThreadStates>,
        names: &Names,
    ) {
        for (&key, thread) in &mut self.threads {
            let launches = std::mem::take(&mut thread.launches);
            let interval =
                states.map(|states| clock::Interval { states, names, thread: key, launches });
            thread.clocks().for_each(|clock| clock.close_interval(period, interval.as_ref()));
        }
    }

    pub(super) fn prune(&mut self) {
        self.threads.values_mut().flat_map(ThreadSteps::clocks).for_each(StepClock::prune);
    }

    pub(super) fn retain_threads(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.threads.retain(|&key, _| is_kept(key));
    }

    /// In the order of their keys. Of a process's threads, the one with the best marks counts.
    pub fn by_process(&self, names: &Names) -> Vec<ProcessSteps<'_>> {
        let mut all = Vec::from_iter(self.threads.iter().filter_map(|(&thread, steps)| {
            let (source, clock) = steps.best()?;
            Some(ProcessSteps {
                process: names.threads.get(&thread)?.process,
                thread,
                source,
                clock,
            })
        }));
        all.sort_by_key(|steps| (steps.process, steps.source, u64::MAX - steps.clock.count));
        all.dedup_by_key(|steps| steps.process);
        all
    }
}
