//! GPU time by stack, from measured operations.
//!
//! An operation is reported only after its end, and CUPTI may hold it back until a buffer is full.
//! So time is attributed as late as memory allows, and for a short recording only at its end.
//!
//! Operations that overlap share their time equally, so a GPU is never over 100% busy. Idle time goes
//! to what the thread that launched the next operation was doing, or to the main thread while that is
//! an idle worker.

mod gpu;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use gpu::MeasuredGpu;

use super::{
    estimate::Gpu, gpu_time::Share, names::Names, period::Period, selection::SelectedKeys,
    series::Scope, thread_states::RecentThreadStates,
};
use crate::recording::{Checkpoint, Hole, Origin, Record, SECOND};

/// With more operations and states held, the older half of their time is attributed.
const MAX_HELD: usize = 200_000;
const MIN_DELAY: u64 = 5 * SECOND;
/// The estimate is shown instead if holes take up more than one part in this many,
const HOLES_TOLERATED: u64 = 4;
/// or if processes that were not measured keep the GPU busy for one part in this many.
const UNMEASURED_TOLERATED: u64 = 50;

#[derive(Default)]
pub struct MeasuredGpus {
    /// By [`Device::index`](crate::recording::Device::index).
    pub gpus: BTreeMap<u32, MeasuredGpu>,
    /// All idle. A GPU starts as a copy of this at its first operation.
    without_operations: MeasuredGpu,
    states: RecentThreadStates,
    holes: Vec<Hole>,
    /// Time up to here has been attributed. `None` for a recording that measures nothing.
    settled: Option<u64>,
}

impl MeasuredGpus {
    pub fn new(scope: Scope) -> Self {
        Self { without_operations: MeasuredGpu::new(scope), ..Self::default() }
    }

    pub fn add(&mut self, record: &Record, origin: Origin, names: &Names) {
        if let Record::Segment(segment) = record
            && segment.has_operations
        {
            self.settled.get_or_insert(segment.start);
        }
        let Some(settled) = self.settled else { return };
        match record {
            Record::Operation(operation) => {
                let gpu = self.gpus.entry(operation.what.device);
                gpu.or_insert_with(|| self.without_operations.clone()).add(operation, settled);
            }
            Record::Hole(hole) => {
                let past = period_of(hole, names).cut(settled).0;
                for index in self.gpus_of(hole.process, names) {
                    self.gpus.entry(index).and_modify(|gpu| gpu.mark_unmeasured(past));
                }
                self.holes.push(hole.clone());
            }
            Record::Sum(sum) if sum.site.activity.is_state() => self.states.add_sum(sum),
            Record::Wait(wait) => self.states.add_wait(wait),
            Record::Checkpoint(checkpoint) if self.held() > MAX_HELD => {
                let time = checkpoint.time;
                // A trace reports nothing late.
                let delay = if origin == Origin::Trace { 0 } else { MIN_DELAY };
                self.settle(settled.midpoint(time).min(time.saturating_sub(delay)), names);
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, last: &Checkpoint, names: &Names) {
        // What was running when the file was cut had not been reported yet.
        for gpu in self.gpus.values_mut().filter(|_| !last.is_last) {
            gpu.known_until = Some(gpu.latest_end);
        }
        self.settle(last.time, names);
        self.gpus.values_mut().for_each(MeasuredGpu::finish);
    }

    /// Returns whether it merged any stacks.
    pub fn prune(&mut self) -> bool {
        self.without_operations.prune();
        self.gpus.values_mut().fold(false, |has_merged, gpu| gpu.prune() | has_merged)
    }

    pub fn retain(&mut self, selected: &SelectedKeys) {
        self.gpus.values_mut().for_each(|gpu| gpu.retain(selected));
    }

    /// A GPU's measurements, if they are complete enough to replace its estimate.
    pub fn covering(&self, gpu: &Gpu) -> Option<&MeasuredGpu> {
        let is_complete = |measured: &&MeasuredGpu| {
            let holes = measured.gpu_time().time_of(|share| *share == Share::NotMeasured);
            let is_measured = |key: &u32| self.gpus.values().any(|any| any.processes.contains(key));
            let unmeasured = gpu.estimate.time_of(
                |share| matches!(share, Share::Job { process, .. } if !is_measured(process)),
            );
            let all = measured.gpu_time().total();
            holes <= all / HOLES_TOLERATED && unmeasured <= all / UNMEASURED_TOLERATED
        };
        self.gpus
            .get(&gpu.device.index)
            .filter(|measured| gpu.observed() == 0 || is_complete(measured))
    }

    /// Inside a container NVML may take the job for another process, so the GPU's load must also
    /// exceed the job's own.
    pub fn is_shared(&self, gpu: &Gpu) -> bool {
        let measured = self.gpus.get(&gpu.device.index);
        let own =
            measured.map_or(0, |measured| measured.gpu_time().time_of(|share| !share.is_idle()));
        gpu.busy_for_others().min(gpu.busy().saturating_sub(own)) > gpu.observed() / 20
    }

    fn held(&self) -> usize {
        self.states.len() + self.gpus.values().map(MeasuredGpu::pending).sum::<usize>()
    }

    /// The GPUs that a process may have used.
    fn gpus_of(&self, process: u32, names: &Names) -> Vec<u32> {
        let measured = self.gpus.iter().filter(|(_, gpu)| gpu.processes.contains(&process));
        let contexts = names.contexts_of(process);
        let held =
            contexts.filter_map(|context| names.device_of(process, (context.what.key, None)));
        let mut known = BTreeSet::from_iter(measured.map(|(&index, _)| index));
        if known.is_empty() {
            known.extend(held.map(|device| device.index));
        }
        self.gpus
            .keys()
            .copied()
            .filter(|index| known.is_empty() || known.contains(index))
            .collect()
    }

    fn settle(&mut self, end: u64, names: &Names) {
        let Some(start) = self.settled.filter(|&start| start < end) else { return };
        let mut holes = BTreeMap::<u32, Vec<Period>>::new();
        for hole in &self.holes {
            for index in self.gpus_of(hole.process, names) {
                holes.entry(index).or_default().push(period_of(hole, names));
            }
        }
        self.states.sort();
        let window = Period { start, end };
        for (index, gpu) in &mut self.gpus {
            gpu.settle(window, holes.remove(index).unwrap_or_default(), &self.states, names);
        }
        self.without_operations.settle(window, Vec::new(), &self.states, names);
        self.holes.retain(|hole| period_of(hole, names).end > end);
        self.states.forget_before(end);
        self.settled = Some(end);
    }
}

fn period_of(hole: &Hole, names: &Names) -> Period {
    let end = hole.end.or_else(|| names.processes.get(&hole.process)?.end);
    Period { start: hole.start, end: end.unwrap_or(u64::MAX) }
}
