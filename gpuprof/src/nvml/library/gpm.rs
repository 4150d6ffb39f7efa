//! GPM: the counters of Hopper and later cards, which give means between two samples.
//!
//! This uses the raw bindings. The wrapper allocates and frees a sample for each reading, and its
//! request has no room for the longer array of metrics that newer drivers declare.

use std::{
    mem, ptr,
    time::{Duration, Instant},
};

pub use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper_sys::bindings::{
    NVML_GPM_METRICS_GET_VERSION, nvmlGpmMetric_t, nvmlGpmMetricsGet_t, nvmlGpmSample_t,
};

use super::{
    gpu::Gpu,
    raw::{check, handle, symbol},
};
use crate::nvml::failure::Failure;

/// The counters are refreshed no more often than this.
const MIN_INTERVAL: Duration = Duration::from_millis(101);
/// The array of metrics grows with each driver, under one version number. It had 477 in CUDA 13.5.
const SPARE_METRICS: usize = 2048;

/// Each metric can fail alone.
type Percentage = Result<f32, Failure>;

#[repr(C)]
pub(super) struct PaddedRequest {
    request: nvmlGpmMetricsGet_t,
    spare: [nvmlGpmMetric_t; SPARE_METRICS],
}

#[derive(Clone, Copy)]
struct SampleHandle(nvmlGpmSample_t);

// SAFETY: NVML's handles are valid in every thread.
unsafe impl Send for SampleHandle {}

/// Like NVML itself, its two samples last as long as the process.
#[derive(Default)]
pub struct Gpm {
    samples: Option<[SampleHandle; 2]>,
    /// When the first of them was filled.
    sampled_at: Option<Instant>,
}

impl Gpm {
    /// These metrics since the last call. `None` until there are two samples, far enough apart.
    pub fn percentages<const N: usize>(
        &mut self,
        gpu: Gpu,
        ids: [GpmMetricId; N],
    ) -> Result<Option<[Percentage; N]>, Failure> {
        if self.sampled_at.is_some_and(|time| time.elapsed() < MIN_INTERVAL) {
            return Ok(None);
        }
        let [earlier, later] = self.samples.map_or_else(|| allocate(gpu), Ok)?;
        self.samples = Some([later, earlier]);
        let has_earlier = self.sampled_at.take().is_some();
        fill(gpu, later)?;
        self.sampled_at = Some(Instant::now());
        has_earlier.then(|| compare(gpu, earlier, later, ids)).transpose()
    }
}

fn allocate(gpu: Gpu) -> Result<[SampleHandle; 2], Failure> {
    if !gpu.card.gpm_support()? {
        return Err(Failure::NOT_SUPPORTED);
    }
    let allocate_sample = symbol(&gpu.bindings().nvmlGpmSampleAlloc)?;
    let mut samples = [SampleHandle(ptr::null_mut()); 2];
    for sample in &mut samples {
        // SAFETY: it writes one value.
        check(unsafe { allocate_sample(&mut sample.0) })?;
    }
    Ok(samples)
}

fn fill(gpu: Gpu, sample: SampleHandle) -> Result<(), Failure> {
    let bindings = gpu.bindings();
    let card = handle(gpu.card);
    check(match gpu.gpu_instance.transpose()? {
        // SAFETY: the handle and the sample are NVML's.
        Some(id) => unsafe { symbol(&bindings.nvmlGpmMigSampleGet)?(card, id, sample.0) },
        // SAFETY: as above.
        None => unsafe { symbol(&bindings.nvmlGpmSampleGet)?(card, sample.0) },
    })
}

fn compare<const N: usize>(
    gpu: Gpu,
    earlier: SampleHandle,
    later: SampleHandle,
    ids: [GpmMetricId; N],
) -> Result<[Percentage; N], Failure> {
    let get_metrics = symbol(&gpu.bindings().nvmlGpmMetricsGet)?;
    // SAFETY: it holds only numbers and raw pointers.
    let mut padded: PaddedRequest = unsafe { mem::zeroed() };
    let request = &mut padded.request;
    request.version = NVML_GPM_METRICS_GET_VERSION;
    request.numMetrics = N as u32;
    request.sample1 = earlier.0;
    request.sample2 = later.0;
    for (metric, id) in request.metrics.iter_mut().zip(ids) {
        metric.metricId = id.as_c();
    }
    // SAFETY: it writes within the padded request, whose samples are NVML's.
    check(unsafe { get_metrics((&raw mut padded).cast()) })?;
    Ok(std::array::from_fn(|index| percentage(&padded.request.metrics[index])))
}

fn percentage(metric: &nvmlGpmMetric_t) -> Percentage {
    check(metric.nvmlReturn)?;
    // Rounding takes a full load a little over 100.
    let is_possible = (0.0..101.0).contains(&metric.value);
    if is_possible { Ok(metric.value.min(100.0) as f32) } else { Err(Failure::Impossible) }
}
