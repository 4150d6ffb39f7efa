//! What each GPU is asked, and how often.

use std::time::{Duration, SystemTime};

use super::{
    failure::Failure,
    library::{Gpm, Gpu, Holder, abi},
    platform,
};
use crate::{
    clock::Clock,
    recording::{Device, DeviceReading, Metric, Role},
};

pub enum Answer {
    Opened(Gpu),
    /// By slot. `None` if MIG is off.
    Instances(Option<Vec<(u32, Gpu)>>),
    Fact(Box<dyn FnOnce(&mut Device) + Send>),
    Reading(Box<dyn FnOnce(&mut DeviceReading) + Send>),
    Activity {
        sm: f32,
        tensor: Result<f32, Failure>,
    },
    Holders(Role, Vec<Holder>),
    Shares(Vec<abi::Share>),
    /// GPM needs another sample.
    TooEarly,
}

/// How often a recording asks. A round is 100 ms.
#[derive(Clone, Copy, PartialEq)]
pub enum Rhythm {
    Once,
    /// At the start, at the end, and once in this many.
    Every(u32),
    /// Only once in this many: it is too slow to ask of all GPUs in one round.
    Rarely(u32),
    Never,
}

/// What a question keeps from one asking to the next.
pub struct Memo {
    gpm: Gpm,
    /// The time of the newest sample by process, in microseconds since the Unix epoch.
    last_share: u64,
}

impl Memo {
    /// Samples by process count from `look_back` nanoseconds before the clock's start.
    pub fn new(clock: Clock, look_back: u64) -> Self {
        Self { gpm: Gpm::default(), last_share: clock.unix_origin.saturating_sub(look_back) / 1000 }
    }
}

type Ask = fn(Gpu, &mut Memo) -> Result<Answer, Failure>;

/// The calls about processes hold the driver's global lock for milliseconds, which stalls the job.
pub const LISTING: Rhythm = Rhythm::Every(10);
const CLOCK_SLACK: Duration = Duration::from_secs(1);
const WHOLE_CARDS_ONLY: Failure = Failure::Platform("not offered for a MIG instance");

/// In the order of asking: what is said of a process depends on the driver, and on the lists.
pub const QUESTIONS: [(Metric, Rhythm, Ask); 21] = {
    use Rhythm::*;
    [
        (Metric::Mig, Once, |gpu, _| {
            Ok(Answer::Instances(if gpu.is_instance() { None } else { gpu.instances()? }))
        }),
        (Metric::Driver, Once, |gpu, _| fact(gpu.driver_version(), |to, it| to.driver = it)),
        (Metric::Name, Once, |gpu, _| fact(gpu.name(), |to, it| to.name = it)),
        (Metric::Uuid, Once, |gpu, _| fact(gpu.uuid(), |to, it| to.uuid = it)),
        (Metric::PciAddress, Once, |gpu, _| fact(gpu.pci_address(), |to, it| to.pci_address = it)),
        (Metric::Minor, Once, |gpu, _| fact(gpu.minor(), |to, it| to.minor = Some(it))),
        (Metric::ComputeMode, Once, |gpu, _| {
            fact(gpu.compute_mode(), |to, it| to.compute_mode = Some(it))
        }),
        (Metric::MemorySize, Once, |gpu, _| {
            fact(gpu.memory(), |to, it| to.memory_bytes = Some(it.1))
        }),
        (Metric::TopClock, Once, |gpu, _| {
            fact(gpu.top_megahertz(), |to, it| to.top_megahertz = Some(it))
        }),
        (Metric::PowerLimit, Once, |gpu, _| {
            fact(gpu.power_limit(), |device, limit| device.power_limit = Some(limit))
        }),
        (Metric::Load, Every(1), load),
        (Metric::MemoryUse, Every(1), |gpu, _| {
            reading(gpu.memory(), |to, it| to.used_bytes = Some(it.0))
        }),
        (Metric::Power, Every(1), |gpu, _| {
            reading(whole(gpu)?.milliwatts(), |to, it| to.milliwatts = Some(it))
        }),
        (Metric::Clock, Every(5), |gpu, _| {
            reading(gpu.megahertz(), |to, it| to.megahertz = Some(it))
        }),
        (Metric::Throttling, Every(5), |gpu, _| {
            reading(gpu.throttle_reasons(), |to, it| to.throttle_reasons = Some(it))
        }),
        (Metric::Activity, Every(5), activity),
        (Metric::MpsClients, Every(20), |gpu, _| holders(gpu, Role::MpsClient)),
        (Metric::Processes, LISTING, |gpu, _| holders(gpu, Role::Compute)),
        (Metric::GraphicsProcesses, Never, |gpu, _| holders(gpu, Role::Graphics)),
        (Metric::LoadByProcess, Every(5), shares),
        (Metric::Pcie, Rarely(20), pcie),
    ]
};

/// The questions that must first have answered, failed or hung.
pub fn rests_on(metric: Metric, is_in_container: bool) -> &'static [Metric] {
    match metric {
        _ if !metric.is_by_process() => &[],
        // A card that is split has no processes of its own.
        _ if !is_in_container => &[Metric::Mig],
        Metric::LoadByProcess => &[Metric::Mig, Metric::Driver, Metric::Processes],
        _ => &[Metric::Mig, Metric::Driver],
    }
}

fn fact<T: Send + 'static>(
    value: Result<T, Failure>,
    put: fn(&mut Device, T),
) -> Result<Answer, Failure> {
    value.map(|value| Answer::Fact(Box::new(move |device| put(device, value))))
}

pub fn reading<T: Send + 'static>(
    value: Result<T, Failure>,
    put: fn(&mut DeviceReading, T),
) -> Result<Answer, Failure> {
    value.map(|value| Answer::Reading(Box::new(move |reading| put(reading, value))))
}

fn whole(gpu: Gpu) -> Result<Gpu, Failure> {
    if gpu.is_instance() { Err(WHOLE_CARDS_ONLY) } else { Ok(gpu) }
}

fn load(gpu: Gpu, memo: &mut Memo) -> Result<Answer, Failure> {
    let percent = match gpu.is_instance() {
        true => {
            let load = memo.gpm.percentages(gpu, [abi::GPM_LOAD])?.map(|[load]| load);
            load.transpose()?.map(|load| load.round() as u32)
        }
        false => Some(gpu.busy_percent()?),
    };
    percent.map_or(Ok(Answer::TooEarly), |percent| {
        reading(Ok(percent), |to, it| to.busy_percent = Some(it))
    })
}

fn activity(gpu: Gpu, memo: &mut Memo) -> Result<Answer, Failure> {
    let Some([sm, tensor]) = memo.gpm.percentages(gpu, [abi::GPM_SM, abi::GPM_TENSOR])? else {
        return Ok(Answer::TooEarly);
    };
    Ok(Answer::Activity { sm: sm?, tensor })
}

fn pcie(gpu: Gpu, _: &mut Memo) -> Result<Answer, Failure> {
    reading(whole(gpu)?.pcie_traffic(), |to, it| {
        (to.pcie_in, to.pcie_out) = (Some(it.0), Some(it.1))
    })
}

fn holders(gpu: Gpu, role: Role) -> Result<Answer, Failure> {
    platform::check_sees_processes()?;
    Ok(Answer::Holders(role, gpu.holders(role)?))
}

fn shares(gpu: Gpu, memo: &mut Memo) -> Result<Answer, Failure> {
    platform::check_sees_processes()?;
    let mut shares = whole(gpu)?.shares(memo.last_share)?;
    // Drivers repeat old samples, and one dated in the future would shut out all later ones.
    let newest =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + CLOCK_SLACK).as_micros() as u64;
    shares.retain(|share| (memo.last_share + 1..newest).contains(&share.unix_microseconds));
    shares.sort_by_key(|share| (share.unix_microseconds, share.pid));
    shares.dedup_by_key(|share| (share.unix_microseconds, share.pid));
    memo.last_share = shares.last().map_or(memo.last_share, |share| share.unix_microseconds);
    Ok(Answer::Shares(shares))
}
