//! Finds where in each thread's timeline events were dropped.
//!
//! Every event carries its thread's count of drops, so the next one shows the gap. A thread whose last
//! events were dropped may send no more. For that the counts are also read directly.

use anyhow::Result;
use gpuprof_common::maps::Dropped;

use super::job::Job;
use crate::{native::Task, recording::LossCause};

impl Job {
    /// Returns whether events of the thread have been dropped since its last.
    pub(super) fn check_drops(&mut self, task: Task, drops: u32, time: u64) -> bool {
        let (thread, ledger) = self.thread(task, time);
        let has_dropped = thread.is_behind_on(drops);
        if has_dropped {
            thread.timeline.lost_events(time, ledger);
        }
        if has_dropped || thread.drops.is_none() {
            thread.drops = Some(drops);
        }
        if has_dropped {
            self.doubt_calls(task, time);
        }
        has_dropped
    }

    /// Counts what was dropped, and notes whose events may be among it.
    ///
    /// The counts are the present ones. The ring may still hold events from before those drops.
    pub(super) fn count_drops(&mut self) -> Result<()> {
        let Some(bpf) = &mut self.bpf else { return Ok(()) };
        self.ledger.lose(LossCause::TooManyProcesses, bpf.take_dropped(Dropped::TooManyProcesses)?);
        let dropped = bpf.take_dropped(Dropped::RingFull)?;
        self.ledger.lose(LossCause::RingFull, dropped);
        for (&pid, process) in self.processes.iter_mut().filter(|_| dropped > 0) {
            for (&tid, thread) in &mut process.threads {
                let drops = bpf.drops_of(tid)?;
                if thread.is_behind_on(drops) {
                    self.unplaced_drops.insert(Task { pid, tid }, drops);
                }
                thread.drops.get_or_insert(drops);
            }
        }
        Ok(())
    }

    /// Marks the gaps that no event has shown. Call once all events sent before the count are read.
    pub(super) fn place_drops(&mut self, now: u64) {
        for (task, drops) in std::mem::take(&mut self.unplaced_drops) {
            if self.has(task) && self.check_drops(task, drops, now) {
                self.take_up_if_asleep(task, now);
            }
        }
    }
}
