//! The processes on each GPU now, from one round of readings.

use std::collections::BTreeMap;

use super::{Ordinal, cuda_ordinals};
use crate::recording::{Device, DeviceReading, Metric, ProcessReading, Record, Role, Visibility};

/// A context with nothing in it takes some hundreds of MiB.
const BARE_CONTEXT_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct GpuOccupancy {
    /// Each card is followed by its MIG instances.
    pub gpus: Vec<OccupiedGpu>,
}

#[derive(Default)]
pub struct OccupiedGpu {
    pub device: Device,
    pub reading: DeviceReading,
    /// By PID.
    pub tenants: Vec<ProcessOnGpu>,
}

/// One process on one GPU. What NVML could not say is `None`.
pub struct ProcessOnGpu {
    pub pid: Option<u32>,
    /// What NVML gave, if `pid` is not known.
    pub host_pid: Option<u32>,
    pub role: Role,
    pub bytes: Option<u64>,
    pub busy_percent: Option<u32>,
}

impl GpuOccupancy {
    pub fn new(records: &[Record]) -> Self {
        let mut gpus = BTreeMap::<u32, (OccupiedGpu, Vec<&ProcessReading>)>::new();
        for record in records {
            match record {
                Record::Device(device) => {
                    gpus.entry(device.index).or_default().0.device = device.clone()
                }
                Record::DeviceReading(reading) => {
                    gpus.entry(reading.device).or_default().0.reading = reading.clone()
                }
                Record::ProcessReading(reading) => {
                    gpus.entry(reading.device).or_default().1.push(reading)
                }
                _ => {}
            }
        }
        let with_processes = |(gpu, readings): (OccupiedGpu, Vec<_>)| OccupiedGpu {
            tenants: list_processes(&gpu, &readings),
            ..gpu
        };
        let mut gpus = Vec::from_iter(gpus.into_values().map(with_processes));
        gpus.sort_by_key(OccupiedGpu::card);
        Self { gpus }
    }

    /// Where a process has a CUDA context.
    pub fn contexts_of(&self, pid: u32) -> impl Iterator<Item = (&OccupiedGpu, &ProcessOnGpu)> {
        let all =
            self.gpus.iter().flat_map(|gpu| gpu.tenants.iter().map(move |process| (gpu, process)));
        all.filter(move |(_, process)| process.pid == Some(pid) && process.role != Role::Graphics)
    }

    /// CUDA's numbers in a process, by [`Device::index`].
    pub fn ordinals(&self, pid: u32, visibility: &Visibility) -> BTreeMap<u32, Ordinal> {
        let devices = Vec::from_iter(self.gpus.iter().map(|gpu| gpu.device.clone()));
        cuda_ordinals(
            visibility,
            &devices,
            &Vec::from_iter(self.contexts_of(pid).map(|(gpu, _)| gpu.device.index)),
        )
    }

    /// The GPU that a process really works on, if this context of it looks like an accident: it
    /// is bare and known to be idle, while the other is busy or holds far more.
    pub fn strayed_from(&self, process: &ProcessOnGpu) -> Option<&Device> {
        let bytes = process.bytes.filter(|&bytes| bytes <= BARE_CONTEXT_BYTES)?;
        let is_busy =
            |process: &ProcessOnGpu| process.busy_percent.is_some_and(|percent| percent > 0);
        if process.busy_percent != Some(0) || process.role != Role::Compute {
            return None;
        }
        let is_main = |other: &ProcessOnGpu| {
            other.bytes.is_some_and(|there| there >= 2 * bytes || there >= bytes && is_busy(other))
        };
        let main_gpus = self.contexts_of(process.pid?).filter(|(_, other)| is_main(other));
        main_gpus.max_by_key(|(_, other)| other.bytes).map(|(gpu, _)| &gpu.device)
    }
}

impl OccupiedGpu {
    /// NVML's number for the card that it is, or is a part of.
    pub fn card(&self) -> u32 {
        self.device.card()
    }

    /// Whether NVML has said which processes use CUDA on it.
    pub fn is_listed(&self) -> bool {
        !self.device.is_partitioned
            && [Metric::Access, Metric::Processes]
                .iter()
                .all(|&metric| self.device.gap(metric).is_none())
    }
}

fn list_processes(gpu: &OccupiedGpu, readings: &[&ProcessReading]) -> Vec<ProcessOnGpu> {
    let (listings, shares): (Vec<&ProcessReading>, Vec<_>) =
        readings.iter().partition(|reading| reading.is_listing());
    // A process can be on several lists. The most specific role wins.
    let priority = |role| {
        [Role::Graphics, Role::Compute, Role::MpsServer, Role::MpsClient]
            .iter()
            .position(|&each| each == role)
    };
    let mut by_pid = BTreeMap::new();
    for listing in listings {
        let kept = by_pid.entry((listing.pid, listing.host_pid)).or_insert(listing);
        if priority(listing.role()) > priority(kept.role()) {
            *kept = listing;
        }
    }

    // NVML leaves out the processes that were idle, but can also name no process for a busy GPU.
    let is_accounted_for = gpu.device.gap(Metric::LoadByProcess).is_none()
        && (!shares.is_empty() || gpu.reading.busy_percent == Some(0));
    let process = |listing: &ProcessReading| {
        let own = shares
            .iter()
            .filter(|share| (share.pid, share.host_pid) == (listing.pid, listing.host_pid));
        let latest = own
            .max_by_key(|share| share.time)
            .and_then(|share| share.busy_percent.or(share.clients_busy_percent));
        let would_be_named = is_accounted_for && listing.role() != Role::MpsClient;
        ProcessOnGpu {
            pid: Some(listing.pid).filter(|&pid| pid != 0),
            host_pid: Some(listing.host_pid).filter(|&pid| pid != 0),
            role: listing.role(),
            bytes: listing.used_bytes,
            busy_percent: latest.or(would_be_named.then_some(0)),
        }
    };
    by_pid.into_values().map(process).collect()
}
