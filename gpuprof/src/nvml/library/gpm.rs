//! GPM: the counters of Hopper and later cards, which give means between two samples.

use std::time::{Duration, Instant};

use super::{
    Gpu,
    abi::{self, GpmSample},
    filled,
};
use crate::nvml::failure::Failure;

/// The counters are refreshed no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(101);

/// Each metric can fail alone.
type Percentage = Result<f32, Failure>;

/// Like NVML itself, its two samples last as long as the process.
#[derive(Default)]
pub struct Gpm {
    samples: Option<[GpmSample; 2]>,
    /// When the first of them was filled.
    sampled_at: Option<Instant>,
}

impl Gpm {
    /// These metrics since the last call. `None` until there are two samples, far enough apart.
    pub fn percentages<const N: usize>(
        &mut self,
        gpu: Gpu,
        ids: [u32; N],
    ) -> Result<Option<[Percentage; N]>, Failure> {
        if self.sampled_at.is_some_and(|time| time.elapsed() < SHORTEST_INTERVAL) {
            return Ok(None);
        }
        let [earlier, later] = self.samples.map_or_else(|| allocate(gpu), Ok)?;
        self.samples = Some([later, earlier]);
        let has_earlier = self.sampled_at.take().is_some();
        match gpu.gpu_instance.transpose()? {
            // SAFETY: the handle and the sample are NVML's.
            Some(id) => unsafe { abi::nvmlGpmMigSampleGet(gpu.nvml, gpu.card, id, later) },
            // SAFETY: as above.
            None => unsafe { abi::nvmlGpmSampleGet(gpu.nvml, gpu.card, later) },
        }?;
        self.sampled_at = Some(Instant::now());
        has_earlier.then(|| compare(gpu, earlier, later, ids)).transpose()
    }
}

fn allocate(gpu: Gpu) -> Result<[GpmSample; 2], Failure> {
    let mut support = abi::GpmSupport { version: abi::GPM_SUPPORT_VERSION, is_supported: 0 };
    // SAFETY: it writes one value, of the version named.
    unsafe { abi::nvmlGpmQueryDeviceSupport(gpu.nvml, gpu.card, &mut support) }?;
    if support.is_supported == 0 {
        return Err(Failure::NOT_OFFERED);
    }
    // SAFETY: it writes one value.
    let sample = || filled(|sample| unsafe { abi::nvmlGpmSampleAlloc(gpu.nvml, sample) });
    Ok([sample()?, sample()?])
}

fn compare<const N: usize>(
    gpu: Gpu,
    earlier: GpmSample,
    later: GpmSample,
    ids: [u32; N],
) -> Result<[Percentage; N], Failure> {
    // The array of metrics grows with each driver, under one version number.
    let [request, _room_to_grow @ ..] = &mut filled(|requests: &mut [abi::GpmRequest; 4]| {
        let request = &mut requests[0];
        (request.version, request.count) = (abi::GPM_REQUEST_VERSION, N as u32);
        (request.earlier, request.later) = (earlier, later);
        request.metrics.iter_mut().zip(ids).for_each(|(metric, id)| metric.id = id);
        // SAFETY: it writes within the request, whose samples are NVML's.
        unsafe { abi::nvmlGpmMetricsGet(gpu.nvml, requests.as_mut_ptr()) }
    })?;
    Ok(std::array::from_fn(|index| {
        let metric = &request.metrics[index];
        match metric.status {
            // Rounding takes a full load a little over.
            abi::SUCCESS if (0.0..101.0).contains(&metric.value) => {
                Ok(metric.value.min(100.0) as f32)
            }
            abi::SUCCESS => Err(Failure::Impossible),
            status => Err(Failure::Status(status)),
        }
    }))
}
