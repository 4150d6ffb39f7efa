//! The queries that are run on each GPU, and how often.
//!
//! Utilisation is the share of NVML's last period (1/6 s to 1 s) in which any kernel ran. Each
//! sample by process credits only one process. PCIe traffic is a spot check of 20 ms each way.

use std::time::{Duration, SystemTime};

use super::{
    failure::Failure,
    library::{self, Gpm, GpmMetricId, Gpu, GpuProcess, UtilizationSample},
    platform,
};
use crate::{
    clock::Clock,
    recording::{Device, DeviceReading, Metric, Role},
};

pub enum Response {
    Opened(Gpu),
    /// By slot. `None` if MIG is off.
    MigInstances(Option<Vec<(u32, Gpu)>>),
    Property(Box<dyn FnOnce(&mut Device) + Send>),
    Reading(Box<dyn FnOnce(&mut DeviceReading) + Send>),
    Activity {
        sm: f32,
        tensor: Result<f32, Failure>,
    },
    Processes(Role, Vec<GpuProcess>),
    Utilization(Vec<UtilizationSample>),
    /// GPM needs another sample.
    TooEarly,
}

/// How often a recording runs a query. A round is 100 ms.
#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    Once,
    /// At the start, at the end, and once in this many.
    Every(u32),
    /// Only once in this many: it is too slow to run on all GPUs in one round.
    Rarely(u32),
    Never,
}

/// What a query keeps from one run to the next.
pub struct QueryState {
    gpm: Gpm,
    /// The time of the newest sample by process, in microseconds since the Unix epoch.
    newest_sample: u64,
}

impl QueryState {
    /// Samples by process count from `look_back` nanoseconds before the clock's start.
    pub fn new(clock: Clock, look_back: u64) -> Self {
        Self {
            gpm: Gpm::default(),
            newest_sample: clock.unix_origin.saturating_sub(look_back) / 1000,
        }
    }
}

type Query = fn(Gpu, &mut QueryState) -> Result<Response, Failure>;

/// The calls about processes hold the driver's global lock for milliseconds, which stalls the job.
pub const PROCESS_LIST_SCHEDULE: Schedule = Schedule::Every(10);
const CLOCK_SLACK: Duration = Duration::from_secs(1);
const WHOLE_CARDS_ONLY: Failure = Failure::Platform("not offered for a MIG instance");

/// In running order: how a PID is interpreted depends on the driver and on the process lists.
pub const QUERIES: [(Metric, Schedule, Query); 21] = {
    use Schedule::*;
    [
        (Metric::Mig, Once, |gpu, _| {
            Ok(Response::MigInstances(if gpu.is_mig_instance() {
                None
            } else {
                gpu.mig_instances()?
            }))
        }),
        (Metric::Driver, Once, |gpu, _| {
            property(gpu.driver_version(), |device, version| device.driver = version)
        }),
        (Metric::Name, Once, |gpu, _| property(gpu.name(), |device, name| device.name = name)),
        (Metric::Uuid, Once, |gpu, _| property(gpu.uuid(), |device, uuid| device.uuid = uuid)),
        (Metric::PciAddress, Once, |gpu, _| {
            property(gpu.pci_address(), |device, address| device.pci_address = address)
        }),
        (Metric::Minor, Once, |gpu, _| {
            property(gpu.minor(), |device, minor| device.minor = Some(minor))
        }),
        (Metric::ComputeMode, Once, |gpu, _| {
            property(gpu.compute_mode(), |device, mode| device.compute_mode = Some(mode))
        }),
        (Metric::MemorySize, Once, |gpu, _| {
            property(gpu.memory(), |device, memory| device.memory_bytes = Some(memory.total))
        }),
        (Metric::TopClock, Once, |gpu, _| {
            property(gpu.max_megahertz(), |device, clock| device.top_megahertz = Some(clock))
        }),
        (Metric::PowerLimit, Once, |gpu, _| {
            property(gpu.power_limit(), |device, limit| device.power_limit = Some(limit))
        }),
        (Metric::Load, Every(1), load),
        (Metric::MemoryUse, Every(1), |gpu, _| {
            reading(gpu.memory(), |reading, memory| reading.used_bytes = Some(memory.used))
        }),
        (Metric::Power, Every(1), |gpu, _| {
            reading(whole_card(gpu)?.milliwatts(), |reading, power| {
                reading.milliwatts = Some(power)
            })
        }),
        (Metric::Clock, Every(5), |gpu, _| {
            reading(gpu.megahertz(), |reading, clock| reading.megahertz = Some(clock))
        }),
        (Metric::Throttling, Every(5), |gpu, _| {
            reading(gpu.throttle_reasons(), |reading, reasons| {
                reading.throttle_reasons = Some(reasons)
            })
        }),
        (Metric::Activity, Every(5), activity),
        (Metric::MpsClients, Every(20), |gpu, _| processes(gpu, Role::MpsClient)),
        (Metric::Processes, PROCESS_LIST_SCHEDULE, |gpu, _| processes(gpu, Role::Compute)),
        (Metric::GraphicsProcesses, Never, |gpu, _| processes(gpu, Role::Graphics)),
        (Metric::LoadByProcess, Every(5), process_utilization),
        (Metric::Pcie, Rarely(20), pcie),
    ]
};

/// The queries that must first have succeeded, failed or hung.
pub fn dependencies(metric: Metric, is_in_container: bool) -> &'static [Metric] {
    match metric {
        _ if !metric.is_by_process() => &[],
        // A card that MIG has split has no processes of its own.
        _ if !is_in_container => &[Metric::Mig],
        Metric::LoadByProcess => &[Metric::Mig, Metric::Driver, Metric::Processes],
        _ => &[Metric::Mig, Metric::Driver],
    }
}

fn property<T: Send + 'static>(
    value: Result<T, Failure>,
    store: fn(&mut Device, T),
) -> Result<Response, Failure> {
    value.map(|value| Response::Property(Box::new(move |device| store(device, value))))
}

pub fn reading<T: Send + 'static>(
    value: Result<T, Failure>,
    store: fn(&mut DeviceReading, T),
) -> Result<Response, Failure> {
    value.map(|value| Response::Reading(Box::new(move |reading| store(reading, value))))
}

fn whole_card(gpu: Gpu) -> Result<Gpu, Failure> {
    if gpu.is_mig_instance() { Err(WHOLE_CARDS_ONLY) } else { Ok(gpu) }
}

fn load(gpu: Gpu, state: &mut QueryState) -> Result<Response, Failure> {
    let percent = match gpu.is_mig_instance() {
        true => {
            let load = state.gpm.percentages(gpu, [GpmMetricId::GraphicsUtil])?.map(|[load]| load);
            load.transpose()?.map(|load| load.round() as u32)
        }
        false => Some(gpu.busy_percent()?),
    };
    percent.map_or(Ok(Response::TooEarly), |percent| {
        reading(Ok(percent), |reading, percent| reading.busy_percent = Some(percent))
    })
}

fn activity(gpu: Gpu, state: &mut QueryState) -> Result<Response, Failure> {
    let Some([sm, tensor]) =
        state.gpm.percentages(gpu, [GpmMetricId::SmUtil, GpmMetricId::AnyTensorUtil])?
    else {
        return Ok(Response::TooEarly);
    };
    Ok(Response::Activity { sm: sm?, tensor })
}

fn pcie(gpu: Gpu, _: &mut QueryState) -> Result<Response, Failure> {
    reading(whole_card(gpu)?.pcie_traffic(), |reading, traffic| {
        reading.pcie_in = Some(traffic.to_gpu);
        reading.pcie_out = Some(traffic.from_gpu);
    })
}

fn processes(gpu: Gpu, role: Role) -> Result<Response, Failure> {
    platform::check_process_data_available()?;
    Ok(Response::Processes(role, library::list_processes(gpu, role)?))
}

fn process_utilization(gpu: Gpu, state: &mut QueryState) -> Result<Response, Failure> {
    platform::check_process_data_available()?;
    let mut samples = library::utilization_samples(whole_card(gpu)?, state.newest_sample)?;
    // Drivers repeat old samples, and one dated in the future would hide all later ones.
    let newest =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + CLOCK_SLACK).as_micros() as u64;
    samples.retain(|sample| (state.newest_sample + 1..newest).contains(&sample.unix_microseconds));
    samples.sort_by_key(|sample| (sample.unix_microseconds, sample.pid));
    samples.dedup_by_key(|sample| (sample.unix_microseconds, sample.pid));
    state.newest_sample =
        samples.last().map_or(state.newest_sample, |sample| sample.unix_microseconds);
    Ok(Response::Utilization(samples))
}
