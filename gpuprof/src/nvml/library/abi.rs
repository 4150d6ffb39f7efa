//! The part of NVML's interface that gpuprof uses. A test holds all of it against `nvml.h`.
//!
//! Every function here only reads: none sets a mode, touches accounting or starts CUDA.

use std::ffi::c_char;

use bytemuck::Zeroable;
use libloading::Library;

use crate::nvml::failure::Failure;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr, $in_c:literal;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$(($in_c, $name as u64)),*];
    };
}

macro_rules! structs {
    ($($name:ident = $in_c:literal { $($field:ident: $type:ty = $field_in_c:literal,)* })*) => {
        $(#[repr(C)]
        #[derive(Clone, Copy, Zeroable)]
        pub struct $name { $(pub $field: $type),* })*
        #[cfg(test)]
        pub(super) const STRUCTS: &[super::tests::Struct] = &[$(super::tests::Struct {
            name: stringify!($name),
            in_c: $in_c,
            size: size_of::<$name>(),
            fields: &[$(($field_in_c, std::mem::offset_of!($name, $field), size_of::<$type>())),*],
        }),*];
    };
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        $(#[expect(non_snake_case, reason = "it is NVML's name")]
        pub unsafe fn $name(nvml: &Library, $($argument: $type),*) -> Result<(), Failure> {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            // SAFETY: that is its type in `nvml.h`.
            let function = unsafe { nvml.get::<Function>(concat!(stringify!($name), "\0").as_bytes()) };
            // SAFETY: the caller answers for the arguments.
            match unsafe { function.map_err(|_| Failure::NoFunction)?($($argument),*) } {
                SUCCESS => Ok(()),
                status => Err(Failure::Status(status)),
            }
        })*
        #[cfg(test)]
        pub(super) const FUNCTIONS: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($type)),*])),*];
    };
}

/// A card or a MIG instance. NVML's pointers are opaque, and valid in every thread.
pub type Handle = usize;
pub type GpmSample = usize;

constants! {
    SUCCESS: u32 = 0, "NVML_SUCCESS";
    NOT_SUPPORTED: u32 = 3, "NVML_ERROR_NOT_SUPPORTED";
    NO_PERMISSION: u32 = 4, "NVML_ERROR_NO_PERMISSION";
    NOT_FOUND: u32 = 6, "NVML_ERROR_NOT_FOUND";
    INSUFFICIENT_SIZE: u32 = 7, "NVML_ERROR_INSUFFICIENT_SIZE";
    DRIVER_NOT_LOADED: u32 = 9, "NVML_ERROR_DRIVER_NOT_LOADED";
    FUNCTION_NOT_FOUND: u32 = 13, "NVML_ERROR_FUNCTION_NOT_FOUND";
    GPU_IS_LOST: u32 = 15, "NVML_ERROR_GPU_IS_LOST";
    RESET_REQUIRED: u32 = 16, "NVML_ERROR_RESET_REQUIRED";
    BLOCKED_BY_SYSTEM: u32 = 17, "NVML_ERROR_OPERATING_SYSTEM";
    VERSION_MISMATCH: u32 = 18, "NVML_ERROR_LIB_RM_VERSION_MISMATCH";
    UNKNOWN_STRUCT: u32 = 25, "NVML_ERROR_ARGUMENT_VERSION_MISMATCH";

    TEXT_BYTES: usize = 96, "NVML_DEVICE_UUID_V2_BUFFER_SIZE";
    NOT_AVAILABLE: u64 = u64::MAX, "(unsigned long long)NVML_VALUE_NOT_AVAILABLE";
    MEMORY_V2: u32 = size_of::<MemoryV2>() as u32 | 2 << 24, "nvmlMemory_v2";
    SHARES_V1: u32 = size_of::<SharesRequest>() as u32 | 1 << 24, "nvmlProcessesUtilizationInfo_v1";
    BLACKWELL: u32 = 10, "NVML_DEVICE_ARCH_BLACKWELL";
    MIG_ON: u32 = 1, "NVML_DEVICE_MIG_ENABLE";
    SM_CLOCK: u32 = 1, "NVML_CLOCK_SM";
    PCIE_OUT: u32 = 0, "NVML_PCIE_UTIL_TX_BYTES";
    PCIE_IN: u32 = 1, "NVML_PCIE_UTIL_RX_BYTES";

    GPM_SUPPORT_VERSION: u32 = 1, "NVML_GPM_SUPPORT_VERSION";
    GPM_REQUEST_VERSION: u32 = 1, "NVML_GPM_METRICS_GET_VERSION";
    GPM_LOAD: u32 = 1, "NVML_GPM_METRIC_GRAPHICS_UTIL";
    GPM_SM: u32 = 2, "NVML_GPM_METRIC_SM_UTIL";
    GPM_TENSOR: u32 = 5, "NVML_GPM_METRIC_ANY_TENSOR_UTIL";
}

structs! {
    Rates = "nvmlUtilization_t" {
        gpu: u32 = "gpu",
        memory: u32 = "memory",
    }
    MemoryV1 = "nvmlMemory_t" {
        total: u64 = "total",
        free: u64 = "free",
        used: u64 = "used",
    }
    MemoryV2 = "nvmlMemory_v2_t" {
        version: u32 = "version",
        total: u64 = "total",
        reserved: u64 = "reserved",
        free: u64 = "free",
        used: u64 = "used",
    }
    PciInfo = "nvmlPciInfo_t" {
        legacy_address: [u8; 16] = "busIdLegacy",
        domain: u32 = "domain",
        bus: u32 = "bus",
        device: u32 = "device",
        model: u32 = "pciDeviceId",
        subsystem: u32 = "pciSubSystemId",
        address: [u8; 32] = "busId",
    }
    ProcessV1 = "nvmlProcessInfo_v1_t" {
        pid: u32 = "pid",
        bytes: u64 = "usedGpuMemory",
    }
    ProcessV2 = "nvmlProcessInfo_v2_t" {
        pid: u32 = "pid",
        bytes: u64 = "usedGpuMemory",
        gpu_instance: u32 = "gpuInstanceId",
        compute_instance: u32 = "computeInstanceId",
    }
    Share = "nvmlProcessUtilizationSample_t" {
        pid: u32 = "pid",
        unix_microseconds: u64 = "timeStamp",
        percent: u32 = "smUtil",
        memory: u32 = "memUtil",
        encoder: u32 = "encUtil",
        decoder: u32 = "decUtil",
    }
    NewerShare = "nvmlProcessUtilizationInfo_v1_t" {
        unix_microseconds: u64 = "timeStamp",
        pid: u32 = "pid",
        percent: u32 = "smUtil",
        memory: u32 = "memUtil",
        encoder: u32 = "encUtil",
        decoder: u32 = "decUtil",
        jpeg: u32 = "jpgUtil",
        optical_flow: u32 = "ofaUtil",
    }
    SharesRequest = "nvmlProcessesUtilizationInfo_t" {
        version: u32 = "version",
        count: u32 = "processSamplesCount",
        since: u64 = "lastSeenTimeStamp",
        shares: *mut NewerShare = "procUtilArray",
    }
    GpmSupport = "nvmlGpmSupport_t" {
        version: u32 = "version",
        is_supported: u32 = "isSupportedDevice",
    }
    GpmMetric = "nvmlGpmMetric_t" {
        id: u32 = "metricId",
        status: u32 = "nvmlReturn",
        value: f64 = "value",
        names: [usize; 3] = "metricInfo",
    }
    GpmRequest = "nvmlGpmMetricsGet_t" {
        version: u32 = "version",
        count: u32 = "numMetrics",
        earlier: GpmSample = "sample1",
        later: GpmSample = "sample2",
        metrics: [GpmMetric; 477] = "metrics",
    }
}

functions! {
    nvmlInit_v2();
    nvmlSystemGetDriverVersion(text: *mut c_char, room: u32);
    nvmlDeviceGetCount_v2(count: *mut u32);
    nvmlDeviceGetHandleByIndex_v2(index: u32, card: *mut Handle);

    nvmlDeviceGetName(gpu: Handle, text: *mut c_char, room: u32);
    nvmlDeviceGetUUID(gpu: Handle, text: *mut c_char, room: u32);
    nvmlDeviceGetPciInfo_v3(card: Handle, info: *mut PciInfo);
    nvmlDeviceGetMinorNumber(card: Handle, minor: *mut u32);
    nvmlDeviceGetComputeMode(card: Handle, mode: *mut u32);
    nvmlDeviceGetMaxClockInfo(card: Handle, clock: u32, megahertz: *mut u32);
    nvmlDeviceGetArchitecture(card: Handle, architecture: *mut u32);
    nvmlDeviceGetEnforcedPowerLimit(card: Handle, milliwatts: *mut u32);
    nvmlDeviceGetPowerManagementDefaultLimit(card: Handle, milliwatts: *mut u32);

    nvmlDeviceGetMigMode(card: Handle, current: *mut u32, pending: *mut u32);
    nvmlDeviceGetMaxMigDeviceCount(card: Handle, count: *mut u32);
    nvmlDeviceGetMigDeviceHandleByIndex(card: Handle, slot: u32, instance: *mut Handle);
    nvmlDeviceGetGpuInstanceId(instance: Handle, id: *mut u32);

    nvmlDeviceGetUtilizationRates(card: Handle, rates: *mut Rates);
    nvmlDeviceGetMemoryInfo(gpu: Handle, memory: *mut MemoryV1);
    nvmlDeviceGetMemoryInfo_v2(gpu: Handle, memory: *mut MemoryV2);
    nvmlDeviceGetPowerUsage(card: Handle, milliwatts: *mut u32);
    nvmlDeviceGetClockInfo(card: Handle, clock: u32, megahertz: *mut u32);
    nvmlDeviceGetCurrentClocksEventReasons(card: Handle, reasons: *mut u64);
    nvmlDeviceGetCurrentClocksThrottleReasons(card: Handle, reasons: *mut u64);
    nvmlDeviceGetPcieThroughput(card: Handle, direction: u32, kilobytes: *mut u32);

    nvmlDeviceGetComputeRunningProcesses_v3(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetComputeRunningProcesses_v2(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetGraphicsRunningProcesses_v3(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetGraphicsRunningProcesses_v2(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetMPSComputeRunningProcesses_v3(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetMPSComputeRunningProcesses_v2(gpu: Handle, count: *mut u32, records: *mut ProcessV2);
    nvmlDeviceGetProcessUtilization(card: Handle, shares: *mut Share, count: *mut u32, since: u64);
    nvmlDeviceGetProcessesUtilizationInfo(card: Handle, request: *mut SharesRequest);

    nvmlGpmQueryDeviceSupport(card: Handle, support: *mut GpmSupport);
    nvmlGpmSampleAlloc(sample: *mut GpmSample);
    nvmlGpmSampleGet(card: Handle, sample: GpmSample);
    nvmlGpmMigSampleGet(card: Handle, instance: u32, sample: GpmSample);
    nvmlGpmMetricsGet(request: *mut GpmRequest);
}
