//! What is done when a job's events come too fast: marking those that were dropped, and thinning.

use anyhow::{Result, anyhow};
use gpuprof_common::maps::Dropped;

use super::{Job, Pipeline, Probes};
use crate::{
    access::NO_ANSWER,
    capture::overhead::Edge,
    native::Task,
    recording::{LossCause, SECOND},
};

impl Job {
    /// Call with each event's count of its thread's drops, before the event is handled.
    pub(super) fn check_drops(&mut self, task: Task, count: u32, time: u64) {
        let pipeline = &mut self.pipeline;
        if !pipeline.threads.of(task).check_drops(count, time, &mut pipeline.sink) {
            return;
        }
        pipeline.record_completed(task);
        pipeline.driver.lost_events(task, time);
        pipeline.pytorch.lost_events(task, time);
        if self.processes.get(task.pid).is_some_and(|process| process.record.has_driver)
            && let Some(probes) = &mut self.probes
            && let Ok(lost @ 1..) = probes.bpf.take_dropped(Dropped::Bookkeeping)
        {
            pipeline.sink.lose(LossCause::Bookkeeping, lost);
            pipeline.driver.lost_bookkeeping();
        }
    }

    /// Counts what was dropped, and marks the gaps that no event will show. Call whenever the events up
    /// to `reached` have been handled.
    pub fn review_drops(&mut self, reached: u64) -> Result<()> {
        let Some(Probes { bpf, .. }) = &mut self.probes else { return Ok(()) };
        let Pipeline { threads, pytorch, sink, .. } = &mut self.pipeline;
        sink.lose(LossCause::TooManyProcesses, bpf.take_dropped(Dropped::TooManyProcesses)?);
        let dropped = bpf.take_dropped(Dropped::RingFull)?;
        sink.lose(LossCause::RingFull, dropped);
        if dropped > 0 {
            threads.events_were_dropped(self.clock.now());
            pytorch.tensors.last_drop = Some(self.clock.now());
        }
        pytorch.tensors.review_drops(reached, |pid| Ok(bpf.tensor_drops_of(pid)?), sink)?;
        let drops_of = |tid| Ok(bpf.drops_of(tid)?);
        for (task, count) in threads.find_silent(reached, || self.clock.now(), drops_of)? {
            self.check_drops(task, count, reached);
            self.start_wait_if_asleep(task, reached);
        }
        Ok(())
    }

    /// Call whenever the events up to `reached` have been handled.
    pub fn keep_to_budget(&mut self, reached: u64) {
        let probes = self.probes.as_mut().filter(|_| self.pipeline.overhead.has_budget());
        let Some(Probes { bpf, .. }) = probes else { return };
        for (task, since) in self.pipeline.review_budget(reached, &self.processes, bpf) {
            self.start_wait_if_asleep(task, since);
            self.pipeline.threads.of(task).timeline.forget_cpu_clock_if_away();
        }
    }

    /// If a window for launches is due to open or close, does so and returns the monotonic time.
    pub fn make_window_edge(&mut self) -> Option<(Edge, u64)> {
        let Pipeline { overhead, driver, sink, .. } = &mut self.pipeline;
        let (windows, probes) = overhead.windows.as_mut().zip(self.probes.as_mut())?;
        let now = self.clock.now();
        let edge = windows.take_due(now, driver.is_capturing())?;
        let is_safe = self.processes.allow_moving_probes();
        if edge == Edge::Close {
            return is_safe.then(|| (edge, probes.bpf.ignore_launches()));
        }
        let opened = match is_safe && probes.files.can_read_launches(&self.inspector.modules) {
            true => probes.bpf.probe_launches(),
            false => Err(anyhow!(NO_ANSWER)),
        };
        let time = opened.unwrap_or_else(|error| {
            windows.next_edge = now + SECOND;
            sink.note(format!("launches went unprobed for longer than planned: {error:#}"));
            None
        });
        Some((edge, time?))
    }
}
