//! What a profile's measured operations amount to, and whether they can stand for a GPU's time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    Gpu, Profile,
    measured::Lane,
    tally::Total,
    tower::{Share, Tower, Work},
};
use crate::recording::{Device, Frame, FrameKind};

/// The estimate is shown instead if holes take up more than one part in so many,
const HOLES_TOLERATED: u64 = 4;
/// or if processes that were not measured keep the GPU busy for that.
const OUTSIDERS_TOLERATED: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    Estimated,
    Measured,
    /// Measured, with each operation at its full length.
    Sums,
}

impl Profile {
    pub fn lane(&self, gpu: &Gpu) -> Option<&Lane> {
        self.meter.lanes.get(&gpu.device.index)
    }

    /// The best account of a GPU's time.
    pub fn tower<'a>(&'a self, gpu: &'a Gpu) -> (&'a Tower, Basis) {
        let is_whole = |lane: &&Lane| {
            let holes = lane.tower.time_of(|share| *share == Share::NotMeasured);
            let is_measured =
                |key: &u32| self.meter.lanes.values().any(|it| it.processes.contains(key));
            let by_outsiders = gpu.estimate.time_of(
                |share| matches!(share, Share::Job { process, .. } if !is_measured(process)),
            );
            let all = lane.tower.total();
            holes <= all / HOLES_TOLERATED && by_outsiders <= all / OUTSIDERS_TOLERATED
        };
        match self.lane(gpu).filter(|lane| gpu.observed() == 0 || is_whole(lane)) {
            Some(lane) => (&lane.tower, Basis::Measured),
            None => (&gpu.estimate, Basis::Estimated),
        }
    }

    /// Whether a measured GPU has also worked for processes outside the job, for more than a moment.
    /// Inside a container NVML may take the job for one, so its load must also exceed the job's.
    pub fn is_shared(&self, gpu: &Gpu) -> bool {
        let own = self.lane(gpu).map_or(0, |lane| lane.tower.time_of(|share| !share.is_idle()));
        gpu.busy_for_others().min(gpu.busy().saturating_sub(own)) > gpu.observed() / 20
    }

    /// Like operations, at their full lengths.
    pub fn operations(&self) -> impl Iterator<Item = (&Device, &Work, Total)> {
        let lanes = self.gpus().filter_map(|gpu| Some((&gpu.device, self.lane(gpu)?)));
        lanes.flat_map(|(device, lane)| {
            lane.sums.iter().map(move |(work, it)| (device, work, it.total))
        })
    }

    /// By their short names, longest first.
    pub fn kernel_times(&self) -> Vec<(&Frame, Total)> {
        let mut kernels = FxHashMap::<&str, (&Frame, Total)>::default();
        for (_, work, total) in self.operations() {
            if let Some(kernel) = work.site.stack.inner(FrameKind::Kernel) {
                kernels.entry(&kernel.name).or_insert((kernel, Total::default())).1.add(total);
            }
        }
        let mut kernels = Vec::from_iter(kernels.into_values());
        kernels.sort_by_key(|(kernel, total)| (Reverse(total.duration), &kernel.name));
        kernels
    }
}
