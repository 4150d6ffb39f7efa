//! Builds GPU towers from measured operations.
//!
//! An operation is reported only after its end, and CUPTI may hold it back until a buffer is full.
//! So time is shared out as late as memory allows, and for a short recording only at its end.

mod gpu;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use gpu::MeasuredGpu;

use super::{
    estimate::Gpu, gpu_time::Share, names::Names, period::Period, selection::Selected,
    series::Scope, thread_states::RecentThreadStates,
};
use crate::recording::{Checkpoint, Hole, Origin, Record, SECOND};

/// With more operations and states in hand, the older half of their time is shared out.
const MOST_HELD: usize = 200_000;
const SHORTEST_HOLD: u64 = 5 * SECOND;
/// The estimate is shown instead if holes take up more than one part in this many,
const HOLES_TOLERATED: u64 = 4;
/// or if processes that were not measured keep the GPU busy for one part in this many.
const UNMEASURED_TOLERATED: u64 = 50;

#[derive(Default)]
pub struct MeasuredGpus {
    /// By [`Device::index`](crate::recording::Device::index).
    pub gpus: BTreeMap<u32, MeasuredGpu>,
    /// What a GPU has been through by the time of its first operation.
    unused: MeasuredGpu,
    doings: RecentThreadStates,
    holes: Vec<Hole>,
    /// The towers are whole up to here. `None` for a recording that measures nothing.
    settled: Option<u64>,
}

impl MeasuredGpus {
    pub fn new(scope: Scope) -> Self {
        Self { unused: MeasuredGpu::new(scope), ..Self::default() }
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
                gpu.or_insert_with(|| self.unused.clone()).add(operation, settled);
            }
            Record::Hole(hole) => {
                let past = period_of(hole, names).cut(settled).0;
                for index in self.gpus_of(hole.process, names) {
                    self.gpus.entry(index).and_modify(|gpu| gpu.disown(past));
                }
                self.holes.push(hole.clone());
            }
            Record::Sum(sum) if sum.site.activity.is_state() => self.doings.add_sum(sum),
            Record::Wait(wait) => self.doings.add_wait(wait),
            Record::Checkpoint(checkpoint) if self.held() > MOST_HELD => {
                let time = checkpoint.time;
                // A trace reports nothing late.
                let hold = if origin == Origin::Trace { 0 } else { SHORTEST_HOLD };
                self.settle(settled.midpoint(time).min(time.saturating_sub(hold)), names);
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, last: &Checkpoint, names: &Names) {
        // The recorder had yet to hear of what was running when its file was cut.
        for gpu in self.gpus.values_mut().filter(|_| !last.is_last) {
            gpu.known_until = Some(gpu.latest_end);
        }
        self.settle(last.time, names);
        self.gpus.values_mut().for_each(MeasuredGpu::finish);
    }

    /// Returns whether it lumped any stacks together.
    pub fn prune(&mut self) -> bool {
        self.unused.prune();
        self.gpus.values_mut().fold(false, |has_lumped, gpu| gpu.prune() | has_lumped)
    }

    pub fn retain(&mut self, selected: &Selected) {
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
        self.doings.len() + self.gpus.values().map(MeasuredGpu::pending).sum::<usize>()
    }

    /// The GPUs that a process may have used.
    fn gpus_of(&self, process: u32, names: &Names) -> Vec<u32> {
        let measured = self.gpus.iter().filter(|(_, gpu)| gpu.processes.contains(&process));
        let contexts = names.contexts_of(process);
        let held = contexts.filter_map(|it| names.device_of(process, (it.what.key, None)));
        let mut known = BTreeSet::from_iter(measured.map(|(&index, _)| index));
        if known.is_empty() {
            known.extend(held.map(|device| device.index));
        }
        self.gpus.keys().copied().filter(|it| known.is_empty() || known.contains(it)).collect()
    }

    fn settle(&mut self, end: u64, names: &Names) {
        let Some(start) = self.settled.filter(|&start| start < end) else { return };
        let mut holes = BTreeMap::<u32, Vec<Period>>::new();
        for hole in &self.holes {
            for index in self.gpus_of(hole.process, names) {
                holes.entry(index).or_default().push(period_of(hole, names));
            }
        }
        self.doings.sort();
        let window = Period { start, end };
        for (index, gpu) in &mut self.gpus {
            gpu.settle(window, holes.remove(index).unwrap_or_default(), &self.doings, names);
        }
        self.unused.settle(window, Vec::new(), &self.doings, names);
        self.holes.retain(|hole| period_of(hole, names).end > end);
        self.doings.forget_before(end);
        self.settled = Some(end);
    }
}

fn period_of(hole: &Hole, names: &Names) -> Period {
    let end = hole.end.or_else(|| names.processes.get(&hole.process)?.end);
    Period { start: hole.start, end: end.unwrap_or(u64::MAX) }
}
