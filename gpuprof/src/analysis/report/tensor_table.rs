//! The totals of PyTorch's allocator, for each process and GPU.

use crate::{analysis::Profile, recording::Process};

/// In bytes.
pub struct TensorRow {
    pub process: Process,
    /// CUDA's number for the GPU.
    pub ordinal: u32,
    pub peak_allocated: u64,
    pub peak_reserved: u64,
    /// These two are as of the last allocation or free.
    pub allocated: u64,
    pub reserved: u64,
    /// The part of the peak whose making was not seen.
    pub unattributed: u64,
}

pub fn rows(profile: &Profile) -> Vec<TensorRow> {
    let rows = profile.tensors.devices.iter().filter_map(|(&(process, ordinal), tensors)| {
        Some(TensorRow {
            process: profile.names.processes.get(&process)?.clone(),
            ordinal,
            peak_allocated: tensors.peak_allocated,
            peak_reserved: tensors.peak_reserved,
            allocated: tensors.last.allocated,
            reserved: tensors.last.reserved,
            unattributed: tensors.unattributed_at_peak(),
        })
    });
    rows.collect()
}
