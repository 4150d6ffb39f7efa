//! What NVML tells of the processes on a GPU.

use std::mem::offset_of;

use bytemuck::Zeroable;
use libloading::Library;

use super::{
    Gpu,
    abi::{self, Handle, NewerShare, ProcessV1, ProcessV2, Share, SharesRequest},
    or_older,
};
use crate::{nvml::failure::Failure, recording::Role};

/// Drivers have written records of each of these sizes through a function of one name.
const RECORD_SIZES: [usize; 3] = [size_of::<ProcessV1>(), size_of::<ProcessV2>(), 32];
/// The room for each record, should they grow again.
const RECORD_ROOM: usize = 128;
/// No field that a driver has written holds this.
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
/// Asking for the count first would take the driver's lock twice.
const ROOMS: [u32; 2] = [256, 16_384];
const MOST_PID: u32 = 1 << 22;
const MOST_BYTES: u64 = 1 << 46;
const MOST_INSTANCE_ID: u32 = 255;

/// A process that has a context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder {
    pub pid: u32,
    pub bytes: Option<u64>,
}

type Lister = unsafe fn(&Library, Handle, *mut u32, *mut ProcessV2) -> Result<(), Failure>;

impl Gpu {
    pub fn holders(self, role: Role) -> Result<Vec<Holder>, Failure> {
        let [newer, older]: [Lister; 2] = match role {
            Role::Compute | Role::MpsServer => [
                abi::nvmlDeviceGetComputeRunningProcesses_v3,
                abi::nvmlDeviceGetComputeRunningProcesses_v2,
            ],
            Role::Graphics => [
                abi::nvmlDeviceGetGraphicsRunningProcesses_v3,
                abi::nvmlDeviceGetGraphicsRunningProcesses_v2,
            ],
            Role::MpsClient => [
                abi::nvmlDeviceGetMPSComputeRunningProcesses_v3,
                abi::nvmlDeviceGetMPSComputeRunningProcesses_v2,
            ],
        };
        or_older(self.list(newer), || self.list(older))
    }

    fn list(self, lister: Lister) -> Result<Vec<Holder>, Failure> {
        with_enough_room(|room| {
            let mut words = vec![UNWRITTEN; room as usize * RECORD_ROOM / 8];
            let mut count = room;
            // SAFETY: it writes at most `room` records, and they fit at four times their largest size.
            unsafe { lister(self.nvml, self.handle, &mut count, words.as_mut_ptr().cast()) }?;
            decode(&words, count.min(room) as usize).ok_or(Failure::Impossible)
        })
    }

    /// The samples that NVML says are newer than `since`, in microseconds since the Unix epoch.
    pub fn shares(self, since: u64) -> Result<Vec<Share>, Failure> {
        let older = || with_enough_room(|room| self.older_shares(since, room));
        // From Blackwell on, the older function can read zero for a busy process.
        let shares = match self.architecture() {
            Ok(abi::BLACKWELL..) => {
                or_older(with_enough_room(|room| self.newer_shares(since, room)), older)
            }
            _ => older(),
        };
        match shares {
            // Nothing has run.
            Err(Failure::Status(abi::NOT_FOUND)) => Ok(Vec::new()),
            shares => shares,
        }
    }

    fn older_shares(self, since: u64, room: u32) -> Result<Vec<Share>, Failure> {
        let mut shares = vec![Share::zeroed(); room as usize];
        let mut count = room;
        let buffer = shares.as_mut_ptr();
        // SAFETY: it writes at most `room` samples.
        unsafe {
            abi::nvmlDeviceGetProcessUtilization(self.nvml, self.card, buffer, &mut count, since)
        }?;
        shares.truncate(count as usize);
        Ok(shares)
    }

    fn newer_shares(self, since: u64, room: u32) -> Result<Vec<Share>, Failure> {
        let mut shares = vec![NewerShare::zeroed(); room as usize];
        let mut request = SharesRequest {
            version: abi::SHARES_V1,
            count: room,
            since,
            shares: shares.as_mut_ptr(),
        };
        // SAFETY: it writes at most `room` samples, of the version named.
        unsafe { abi::nvmlDeviceGetProcessesUtilizationInfo(self.nvml, self.card, &mut request) }?;
        let as_older = |NewerShare { pid, unix_microseconds, percent, .. }| Share {
            pid,
            unix_microseconds,
            percent,
            ..Share::zeroed()
        };
        Ok(shares.into_iter().take(request.count as usize).map(as_older).collect())
    }
}

fn with_enough_room<T>(call: impl Fn(u32) -> Result<T, Failure>) -> Result<T, Failure> {
    match call(ROOMS[0]) {
        Err(Failure::Status(abi::INSUFFICIENT_SIZE)) => call(ROOMS[1]),
        result => result,
    }
}

/// Finds the size of the records from what was written. `None` if that cannot be told.
fn decode(words: &[u64], count: usize) -> Option<Vec<Holder>> {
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

fn decode_record(words: &[u64]) -> Option<Holder> {
    let field = |offset: usize| words.get(offset / 8).copied();
    let pid = field(offset_of!(ProcessV2, pid))? as u32;
    let bytes =
        Some(field(offset_of!(ProcessV2, bytes))?).filter(|&bytes| bytes != abi::NOT_AVAILABLE);
    let instance = field(offset_of!(ProcessV2, gpu_instance)).map(|ids| ids as u32);
    let makes_sense = (1..=MOST_PID).contains(&pid)
        && bytes.is_none_or(|bytes| bytes <= MOST_BYTES)
        && instance.is_none_or(|id| id <= MOST_INSTANCE_ID || id == u32::MAX);
    // A context is never free. Some drivers say zero when asked from a container.
    makes_sense.then_some(Holder { pid, bytes: bytes.filter(|&bytes| bytes > 0) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn records_of_every_size_give_the_same_processes(
            processes in prop::collection::vec((1..=MOST_PID, prop_oneof![Just(None), (0..200_000u64).prop_map(Some)]), 0..6),
            size in prop::sample::select(&RECORD_SIZES[..]),
            ids in prop_oneof![Just(u64::MAX), 0..14u64],
            padding in prop_oneof![Just(0), Just(UNWRITTEN << 32)],
            tail in prop_oneof![Just(0), Just(UNWRITTEN)],
        ) {
            let mut words = vec![tail; 128];
            for (record, (pid, mebibytes)) in words.chunks_mut(size / 8).zip(&processes) {
                let bytes = mebibytes.map_or(abi::NOT_AVAILABLE, |size| size << 20);
                record.copy_from_slice(&[u64::from(*pid) | padding, bytes, ids, 0][..size / 8]);
            }
            let holder = |&(pid, size): &(u32, Option<u64>)| {
                Holder { pid, bytes: size.filter(|&size| size > 0).map(|size| size << 20) }
            };
            prop_assert_eq!(decode(&words, processes.len()), Some(processes.iter().map(holder).collect()));
        }
    }

    #[test]
    fn the_headers_size_wins_where_a_larger_one_fits_too() {
        // The low half of this size passes for a PID.
        let bytes = 4098 << 20;
        let words = [41, bytes, u64::MAX, 42, bytes, u64::MAX, 0, 0, 0, 0];
        let holders = [41, 42].map(|pid| Holder { pid, bytes: Some(bytes) });
        assert_eq!(decode(&words, 2), Some(holders.into()));
    }

    #[test]
    fn records_of_an_unknown_size_are_refused() {
        let record = |pid| [pid, 300 << 20, u64::MAX, 0, 7];
        assert_eq!(decode(&[&record(41)[..], &record(42), &[UNWRITTEN; 22]].concat(), 2), None);
    }
}
