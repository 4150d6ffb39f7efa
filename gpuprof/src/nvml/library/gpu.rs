//! NVML's data about a whole GPU.

use nvml_wrapper::{
    Device,
    enum_wrappers::device::{Clock, PcieUtilCounter},
    error::NvmlError,
};
use nvml_wrapper_sys::bindings::{NVML_DEVICE_MIG_ENABLE, NvmlLib, nvmlMemory_t};

use super::raw::{self, check, handle, or_older, symbol};
use crate::{nvml::failure::Failure, recording::PowerLimit};

/// Far beyond any real card.
const MAX_MILLIWATTS: u32 = 10_000_000;
const MAX_MEGAHERTZ: u32 = 20_000;
const MAX_MIG_SLOTS: u32 = 64;

const SHARED_COUNTERS: Failure =
    Failure::Platform("MIG counts it together with another compute instance");

/// A card, or a MIG instance. Its devices are leaked, so that any thread can hold a copy.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub(super) card: &'static Device<'static>,
    /// The MIG instance, or else `card` again.
    pub(super) device: &'static Device<'static>,
    /// For a MIG instance: the GPU instance that it is in, or why its GPM counters are of no use.
    pub(super) gpu_instance: Option<Result<u32, Failure>>,
}

pub struct MemoryBytes {
    pub used: u64,
    pub total: u64,
}

/// In bytes a second.
pub struct PcieTraffic {
    pub to_gpu: u64,
    pub from_gpu: u64,
}

impl Gpu {
    pub(super) fn whole_card(card: Device<'static>) -> Self {
        let card = &*Box::leak(Box::new(card));
        Self { card, device: card, gpu_instance: None }
    }

    pub(super) fn bindings(self) -> &'static NvmlLib {
        self.card.nvml().lib()
    }

    pub fn is_mig_instance(self) -> bool {
        self.gpu_instance.is_some()
    }

    pub fn driver_version(self) -> Result<String, Failure> {
        Ok(self.card.nvml().sys_driver_version()?)
    }

    pub fn name(self) -> Result<String, Failure> {
        Ok(self.device.name()?)
    }

    pub fn uuid(self) -> Result<String, Failure> {
        Ok(self.device.uuid()?)
    }

    pub fn pci_address(self) -> Result<String, Failure> {
        Ok(self.card.pci_info()?.bus_id)
    }

    pub fn minor(self) -> Result<u32, Failure> {
        Ok(self.card.minor_number()?)
    }

    pub fn compute_mode(self) -> Result<u32, Failure> {
        // The wrapper reports a mode that it does not know as if it were an error code.
        raw::get(self.card, &self.bindings().nvmlDeviceGetComputeMode)
    }

    pub(super) fn architecture(self) -> Result<u32, Failure> {
        // The wrapper fails on an architecture that is newer than itself.
        raw::get(self.card, &self.bindings().nvmlDeviceGetArchitecture)
    }

    /// Its MIG instances by slot, or `None` if MIG is off.
    pub fn mig_instances(self) -> Result<Option<Vec<(u32, Self)>>, Failure> {
        match self.card.mig_mode().map_err(Failure::from) {
            Ok(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => {}
            Err(failure) if !failure.is_permanent() => return Err(failure),
            _ => return Ok(None),
        }
        let mut found = Vec::new();
        for slot in 0..self.card.mig_device_count()?.min(MAX_MIG_SLOTS) {
            let device = match self.card.mig_device_by_index(slot) {
                Ok(device) => &*Box::leak(Box::new(device)),
                // The slot is empty, or another container's.
                Err(NvmlError::NotFound | NvmlError::NoPermission) => continue,
                Err(error) => return Err(error.into()),
            };
            // The wrapper lacks this function.
            let id = raw::get(device, &self.bindings().nvmlDeviceGetGpuInstanceId);
            found.push((slot, device, id));
        }
        let instances = found.iter().map(|&(slot, device, id)| {
            let is_shared = id.is_ok() && found.iter().filter(|other| other.2 == id).count() > 1;
            let gpu_instance = Some(if is_shared { Err(SHARED_COUNTERS) } else { id });
            (slot, Self { card: self.card, device, gpu_instance })
        });
        Ok(Some(instances.collect()))
    }

    pub fn busy_percent(self) -> Result<u32, Failure> {
        at_most(100, self.card.utilization_rates()?.gpu)
    }

    pub fn memory(self) -> Result<MemoryBytes, Failure> {
        let newer = self.device.memory_info().map_err(Failure::from);
        let newer = newer.map(|info| MemoryBytes { used: info.used, total: info.total });
        let memory = or_older(newer, || self.memory_v1())?;
        let is_possible = memory.total > 0 && memory.used <= memory.total;
        if is_possible { Ok(memory) } else { Err(Failure::Impossible) }
    }

    /// The wrapper has only the `_v2` function, which old drivers lack.
    fn memory_v1(self) -> Result<MemoryBytes, Failure> {
        let get_memory = symbol(&self.bindings().nvmlDeviceGetMemoryInfo)?;
        let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
        // SAFETY: the handle is NVML's, and it writes one value.
        check(unsafe { get_memory(handle(self.device), &mut memory) })?;
        Ok(MemoryBytes { used: memory.used, total: memory.total })
    }

    pub fn milliwatts(self) -> Result<u32, Failure> {
        at_most(MAX_MILLIWATTS, self.card.power_usage()?)
    }

    pub fn power_limit(self) -> Result<PowerLimit, Failure> {
        let milliwatts = at_most(MAX_MILLIWATTS, self.card.enforced_power_limit()?)?;
        let default = at_most(MAX_MILLIWATTS, self.card.power_management_limit_default()?)?;
        Ok(PowerLimit { milliwatts, default_milliwatts: default })
    }

    pub fn megahertz(self) -> Result<u32, Failure> {
        at_most(MAX_MEGAHERTZ, self.card.clock_info(Clock::SM)?)
    }

    pub fn max_megahertz(self) -> Result<u32, Failure> {
        at_most(MAX_MEGAHERTZ, self.card.max_clock_info(Clock::SM)?)
    }

    pub fn throttle_reasons(self) -> Result<u64, Failure> {
        // The wrapper has only the deprecated function, and drops the bits of newer drivers.
        let bindings = self.bindings();
        or_older(raw::get(self.card, &bindings.nvmlDeviceGetCurrentClocksEventReasons), || {
            raw::get(self.card, &bindings.nvmlDeviceGetCurrentClocksThrottleReasons)
        })
    }

    /// NVML measures each direction for 20 ms.
    pub fn pcie_traffic(self) -> Result<PcieTraffic, Failure> {
        let bytes = |counter| self.card.pcie_throughput(counter).map(|kib| u64::from(kib) * 1024);
        Ok(PcieTraffic {
            to_gpu: bytes(PcieUtilCounter::Receive)?,
            from_gpu: bytes(PcieUtilCounter::Send)?,
        })
    }
}

fn at_most(limit: u32, value: u32) -> Result<u32, Failure> {
    if value <= limit { Ok(value) } else { Err(Failure::Impossible) }
}
