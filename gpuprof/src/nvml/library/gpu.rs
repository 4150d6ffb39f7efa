//! What NVML tells of a whole GPU.

use std::ffi::c_char;

use bytemuck::Zeroable;
use libloading::Library;

use super::{
    abi::{self, Handle},
    filled, or_older,
};
use crate::{nvml::failure::Failure, recording::PowerLimit, text};

/// Far beyond any real card.
const MOST_MILLIWATTS: u32 = 10_000_000;
const MOST_MEGAHERTZ: u32 = 20_000;
const MOST_SLOTS: u32 = 64;

/// A card, or a MIG instance.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub(super) nvml: &'static Library,
    pub(super) card: Handle,
    /// That of the instance, or else `card` again.
    pub(super) handle: Handle,
    /// The part of the card that an instance is in, or why its counters are of no use.
    pub(super) gpu_instance: Option<Result<u32, Failure>>,
}

type Getter<T> = unsafe fn(&Library, Handle, *mut T) -> Result<(), Failure>;

impl Gpu {
    pub fn is_instance(self) -> bool {
        self.gpu_instance.is_some()
    }

    fn get<T: Zeroable>(self, getter: Getter<T>, handle: Handle) -> Result<T, Failure> {
        // SAFETY: the handle is NVML's, and such a function writes one value.
        filled(|value| unsafe { getter(self.nvml, handle, value) })
    }

    pub fn driver_version(self) -> Result<String, Failure> {
        // SAFETY: it stays within `room`.
        read_text(|text, room| unsafe { abi::nvmlSystemGetDriverVersion(self.nvml, text, room) })
    }

    pub fn name(self) -> Result<String, Failure> {
        // SAFETY: it stays within `room`.
        read_text(|text, room| unsafe {
            abi::nvmlDeviceGetName(self.nvml, self.handle, text, room)
        })
    }

    pub fn uuid(self) -> Result<String, Failure> {
        // SAFETY: it stays within `room`.
        read_text(|text, room| unsafe {
            abi::nvmlDeviceGetUUID(self.nvml, self.handle, text, room)
        })
    }

    pub fn pci_address(self) -> Result<String, Failure> {
        Ok(text::from_c_buffer(&self.get(abi::nvmlDeviceGetPciInfo_v3, self.card)?.address))
    }

    pub fn minor(self) -> Result<u32, Failure> {
        self.get(abi::nvmlDeviceGetMinorNumber, self.card)
    }

    pub fn compute_mode(self) -> Result<u32, Failure> {
        self.get(abi::nvmlDeviceGetComputeMode, self.card)
    }

    /// Its instances by slot, or `None` if MIG is off.
    pub fn instances(self) -> Result<Option<Vec<(u32, Self)>>, Failure> {
        let Self { nvml, card, .. } = self;
        // SAFETY: it writes two values.
        match filled(|mode| unsafe { abi::nvmlDeviceGetMigMode(nvml, card, mode, &mut 0) }) {
            Ok(abi::MIG_ON) => {}
            Err(failure) if !failure.is_final() => return Err(failure),
            _ => return Ok(None),
        }
        let mut found = Vec::new();
        for slot in 0..self.get(abi::nvmlDeviceGetMaxMigDeviceCount, card)?.min(MOST_SLOTS) {
            // SAFETY: it writes one value.
            match filled(|handle| unsafe {
                abi::nvmlDeviceGetMigDeviceHandleByIndex(nvml, card, slot, handle)
            }) {
                Ok(handle) => {
                    found.push((slot, handle, self.get(abi::nvmlDeviceGetGpuInstanceId, handle)))
                }
                // The slot is empty, or another container's.
                Err(Failure::Status(abi::NOT_FOUND | abi::NO_PERMISSION)) => {}
                Err(failure) => return Err(failure),
            }
        }
        let instance = |&(slot, handle, id): &(u32, Handle, Result<u32, Failure>)| {
            let is_shared = id.is_ok() && found.iter().filter(|other| other.2 == id).count() > 1;
            let shared = Failure::Platform("MIG counts it together with another compute instance");
            (
                slot,
                Self {
                    handle,
                    gpu_instance: Some(if is_shared { Err(shared) } else { id }),
                    ..self
                },
            )
        };
        Ok(Some(found.iter().map(instance).collect()))
    }

    pub fn busy_percent(self) -> Result<u32, Failure> {
        at_most(100, self.get(abi::nvmlDeviceGetUtilizationRates, self.card)?.gpu)
    }

    /// The bytes in use, and all there are.
    pub fn memory(self) -> Result<(u64, u64), Failure> {
        let newer = filled(|memory: &mut abi::MemoryV2| {
            memory.version = abi::MEMORY_V2;
            // SAFETY: it writes one value, of the version named.
            unsafe { abi::nvmlDeviceGetMemoryInfo_v2(self.nvml, self.handle, memory) }
        });
        let (used, total) = or_older(newer.map(|memory| (memory.used, memory.total)), || {
            self.get(abi::nvmlDeviceGetMemoryInfo, self.handle)
                .map(|memory| (memory.used, memory.total))
        })?;
        if total == 0 || used > total { Err(Failure::Impossible) } else { Ok((used, total)) }
    }

    pub fn milliwatts(self) -> Result<u32, Failure> {
        at_most(MOST_MILLIWATTS, self.get(abi::nvmlDeviceGetPowerUsage, self.card)?)
    }

    pub fn power_limit(self) -> Result<PowerLimit, Failure> {
        let limit = |getter| at_most(MOST_MILLIWATTS, self.get(getter, self.card)?);
        Ok(PowerLimit {
            milliwatts: limit(abi::nvmlDeviceGetEnforcedPowerLimit)?,
            default_milliwatts: limit(abi::nvmlDeviceGetPowerManagementDefaultLimit)?,
        })
    }

    pub(super) fn architecture(self) -> Result<u32, Failure> {
        self.get(abi::nvmlDeviceGetArchitecture, self.card)
    }

    pub fn megahertz(self) -> Result<u32, Failure> {
        // SAFETY: it writes one value.
        let clock = filled(|clock| unsafe {
            abi::nvmlDeviceGetClockInfo(self.nvml, self.card, abi::SM_CLOCK, clock)
        });
        at_most(MOST_MEGAHERTZ, clock?)
    }

    pub fn top_megahertz(self) -> Result<u32, Failure> {
        // SAFETY: it writes one value.
        let clock = filled(|clock| unsafe {
            abi::nvmlDeviceGetMaxClockInfo(self.nvml, self.card, abi::SM_CLOCK, clock)
        });
        at_most(MOST_MEGAHERTZ, clock?)
    }

    pub fn throttle_reasons(self) -> Result<u64, Failure> {
        or_older(self.get(abi::nvmlDeviceGetCurrentClocksEventReasons, self.card), || {
            self.get(abi::nvmlDeviceGetCurrentClocksThrottleReasons, self.card)
        })
    }

    /// Bytes a second towards the GPU, and from it. NVML watches each direction for 20 ms.
    pub fn pcie_traffic(self) -> Result<(u64, u64), Failure> {
        let traffic = |direction| {
            // SAFETY: it writes one value.
            filled(|rate: &mut u32| unsafe {
                abi::nvmlDeviceGetPcieThroughput(self.nvml, self.card, direction, rate)
            })
            .map(|kilobytes| u64::from(kilobytes) * 1024)
        };
        Ok((traffic(abi::PCIE_IN)?, traffic(abi::PCIE_OUT)?))
    }
}

fn read_text(
    call: impl FnOnce(*mut c_char, u32) -> Result<(), Failure>,
) -> Result<String, Failure> {
    let mut buffer = [0u8; abi::TEXT_BYTES];
    call(buffer.as_mut_ptr().cast(), buffer.len() as u32).map(|()| text::from_c_buffer(&buffer))
}

fn at_most(limit: u32, value: u32) -> Result<u32, Failure> {
    if value <= limit { Ok(value) } else { Err(Failure::Impossible) }
}
