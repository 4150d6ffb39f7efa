//! Lists the processes on a GPU.
//!
//! Drivers have changed the size of a process record without renaming the function. The wrapper
//! trusts the header's size, so this uses the raw bindings and infers the size from the output.

use std::mem::offset_of;

use nvml_wrapper_sys::bindings::{
    NVML_VALUE_NOT_AVAILABLE, nvmlDevice_t, nvmlProcessInfo_t, nvmlProcessInfo_v1_t, nvmlReturn_t,
};

use super::{
    gpu::Gpu,
    raw::{check, handle, or_older, symbol, with_enough_capacity},
};
use crate::{nvml::failure::Failure, recording::Role};

/// Every size that a driver has written.
const RECORD_SIZES: [usize; 3] =
    [size_of::<nvmlProcessInfo_v1_t>(), size_of::<nvmlProcessInfo_t>(), 32];
/// The bytes reserved for each record, in case they grow again.
const RECORD_CAPACITY: usize = 128;
/// The buffer is filled with this first. No field that a driver has written holds it.
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
pub(super) const NOT_AVAILABLE: u64 = NVML_VALUE_NOT_AVAILABLE as u64;
const MAX_PID: u32 = 1 << 22;
const MAX_BYTES: u64 = 1 << 46;
const MAX_INSTANCE_ID: u32 = 255;

/// A process that has a context on the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuProcess {
    pub pid: u32,
    pub bytes: Option<u64>,
}

type ListFunction =
    unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut nvmlProcessInfo_t) -> nvmlReturn_t;

pub fn list_processes(gpu: Gpu, role: Role) -> Result<Vec<GpuProcess>, Failure> {
    let bindings = gpu.bindings();
    let [newer, older] = match role {
        Role::Compute | Role::MpsServer => [
            &bindings.nvmlDeviceGetComputeRunningProcesses_v3,
            &bindings.nvmlDeviceGetComputeRunningProcesses_v2,
        ],
        Role::Graphics => [
            &bindings.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &bindings.nvmlDeviceGetGraphicsRunningProcesses_v2,
        ],
        Role::MpsClient => [
            &bindings.nvmlDeviceGetMPSComputeRunningProcesses_v3,
            &bindings.nvmlDeviceGetMPSComputeRunningProcesses_v2,
        ],
    };
    let newer = symbol(newer).and_then(|function| list_with(gpu, function));
    or_older(newer, || list_with(gpu, symbol(older)?))
}

fn list_with(gpu: Gpu, function: ListFunction) -> Result<Vec<GpuProcess>, Failure> {
    with_enough_capacity(|capacity| {
        let mut words = vec![UNWRITTEN; capacity as usize * RECORD_CAPACITY / 8];
        let mut count = capacity;
        // SAFETY: it writes at most `count` records, which fit at four times their largest size.
        check(unsafe { function(handle(gpu.device), &mut count, words.as_mut_ptr().cast()) })?;
        decode(&words, count.min(capacity) as usize).ok_or(Failure::Impossible)
    })
}

/// Infers the size of the records from what was written. `None` if no size fits, or several do.
fn decode(words: &[u64], count: usize) -> Option<Vec<GpuProcess>> {
    if count == 0 {
        return Some(Vec::new());
    }
    let [smaller, declared, larger] = RECORD_SIZES.map(|size| {
        let (records, rest) = words.split_at(count * size / 8);
        rest.iter().all(|&word| word == UNWRITTEN || word == 0).then_some(())?;
        records.chunks(size / 8).map(decode_record).collect::<Option<Vec<_>>>()
    });
    // In a cleared buffer a size that is too large can fit by chance, so the header's comes first.
    match (smaller, declared.or(larger)) {
        (Some(one), Some(other)) if one != other => None,
        (one, other) => one.or(other),
    }
}

fn decode_record(words: &[u64]) -> Option<GpuProcess> {
    let field = |offset: usize| words.get(offset / 8).copied();
    let pid = field(offset_of!(nvmlProcessInfo_t, pid))? as u32;
    let bytes = Some(field(offset_of!(nvmlProcessInfo_t, usedGpuMemory))?)
        .filter(|&bytes| bytes != NOT_AVAILABLE);
    let instance = field(offset_of!(nvmlProcessInfo_t, gpuInstanceId)).map(|ids| ids as u32);
    let is_plausible = (1..=MAX_PID).contains(&pid)
        && bytes.is_none_or(|bytes| bytes <= MAX_BYTES)
        && instance.is_none_or(|id| id <= MAX_INSTANCE_ID || id == u32::MAX);
    // A context always takes memory. Some drivers report zero inside a container.
    is_plausible.then_some(GpuProcess { pid, bytes: bytes.filter(|&bytes| bytes > 0) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn records_of_every_size_give_the_same_processes(
            processes in prop::collection::vec((1..=MAX_PID, prop_oneof![Just(None), (0..200_000u64).prop_map(Some)]), 0..6),
            size in prop::sample::select(&RECORD_SIZES[..]),
            ids in prop_oneof![Just(u64::MAX), 0..14u64],
            padding in prop_oneof![Just(0), Just(UNWRITTEN << 32)],
            tail in prop_oneof![Just(0), Just(UNWRITTEN)],
        ) {
            let mut words = vec![tail; 128];
            for (record, (pid, mebibytes)) in words.chunks_mut(size / 8).zip(&processes) {
                let bytes = mebibytes.map_or(NOT_AVAILABLE, |size| size << 20);
                record.copy_from_slice(&[u64::from(*pid) | padding, bytes, ids, 0][..size / 8]);
            }
            let process = |&(pid, size): &(u32, Option<u64>)| {
                GpuProcess { pid, bytes: size.filter(|&size| size > 0).map(|size| size << 20) }
            };
            prop_assert_eq!(decode(&words, processes.len()), Some(processes.iter().map(process).collect()));
        }
    }

    #[test]
    fn the_headers_size_wins_where_a_larger_one_fits_too() {
        // The low half of this size passes for a PID.
        let bytes = 4098 << 20;
        let words = [41, bytes, u64::MAX, 42, bytes, u64::MAX, 0, 0, 0, 0];
        let processes = [41, 42].map(|pid| GpuProcess { pid, bytes: Some(bytes) });
        assert_eq!(decode(&words, 2), Some(processes.into()));
    }

    #[test]
    fn records_of_an_unknown_size_are_refused() {
        let record = |pid| [pid, 300 << 20, u64::MAX, 0, 7];
        assert_eq!(decode(&[&record(41)[..], &record(42), &[UNWRITTEN; 22]].concat(), 2), None);
    }
}
