//! How busy the job's average GPU was, according to CUPTI or NVML.

use crate::{
    analysis::{Gpu, GpuTimeSource, Profile, Share, gpu_usage},
    frameworks::collective_kernels::is_collective,
    recording::FrameKind,
};

/// Times are nanoseconds.
pub struct GpuLoad {
    pub is_estimated: bool,
    /// With the job's work, or with work that may be the job's.
    pub busy: u64,
    /// The part of `busy` that is put down to a selected process.
    pub for_job: u64,
    /// With other processes' work.
    pub for_others: u64,
    /// The part of `busy` that was measured in collectives.
    pub collectives: u64,
    /// Idle with work queued.
    pub queued: u64,
    /// Idle with none.
    pub idle: u64,
}

impl GpuLoad {
    /// Each GPU's known time stands for the whole recording. `None` if nothing is known of any.
    pub fn average(profile: &Profile, gpus: &[&Gpu]) -> Option<Self> {
        let gpus = Vec::from_iter(gpus.iter().copied().filter(|gpu| known_time(profile, gpu) > 0));
        let mean = |is_wanted: &dyn Fn(&Share) -> bool| {
            let shares = gpus.iter().map(|gpu| {
                profile.gpu_time(gpu).0.time_of(is_wanted) as f64 / known_time(profile, gpu) as f64
            });
            (shares.sum::<f64>() / gpus.len() as f64 * profile.duration() as f64).round() as u64
        };
        (!gpus.is_empty()).then(|| Self {
            is_estimated: gpus
                .iter()
                .any(|gpu| profile.gpu_time(gpu).1 == GpuTimeSource::Estimated),
            busy: mean(&|share| share.is_busy() && *share != Share::Others),
            for_job: mean(&Share::is_jobs),
            for_others: mean(&|share| *share == Share::Others),
            collectives: mean(&is_in_collective),
            queued: mean(&|share| matches!(share, Share::Queued(_))),
            idle: mean(&|share| matches!(share, Share::Idle(_))),
        })
    }

    pub fn busy_for_anyone(&self) -> u64 {
        self.busy + self.for_others
    }
}

fn is_in_collective(share: &Share) -> bool {
    let Share::Work(work) = share else { return false };
    work.site.stack.inner(FrameKind::Kernel).is_some_and(is_collective)
}

/// The time for which it is known whether `gpu` was busy.
pub fn known_time(profile: &Profile, gpu: &Gpu) -> u64 {
    profile.gpu_time(gpu).0.time_of(|share| *share != Share::NotMeasured)
}

/// The share of that time in which it was, with anyone's work.
pub fn busy_share(profile: &Profile, gpu: &Gpu) -> Option<f64> {
    let known = known_time(profile, gpu);
    (known > 0).then(|| profile.gpu_time(gpu).0.time_of(Share::is_busy) as f64 / known as f64)
}

/// The GPUs on which the job has done more than hold a stray context, or else all that it uses.
pub fn working_gpus(profile: &Profile) -> Vec<&Gpu> {
    let usages = gpu_usage(profile);
    let is_stray = |gpu: &Gpu| {
        let mut here =
            usages.iter().filter(|usage| usage.device.index == gpu.device.index).peekable();
        here.peek().is_some() && here.all(|usage| usage.is_stray)
    };
    let has_worked =
        |gpu: &&Gpu| profile.gpu_time(gpu).0.time_of(Share::is_jobs) > 0 && !is_stray(gpu);
    let working = Vec::from_iter(profile.gpus().filter(has_worked));
    if working.is_empty() { profile.gpus().collect() } else { working }
}
