//! What to try, in the terms of the code that a finding is about.

use crate::frameworks::{Loading, SyncSource};

/// For a line that makes the host wait for the GPU. `uploads` says that it copies to the GPU.
pub fn for_sync(source: SyncSource, uploads: bool) -> &'static str {
    match source {
        SyncSource::GradScaler => {
            "GradScaler.step reads back whether a gradient has overflowed. Give the optimizer \
             fused=True, so that it checks on the GPU, or use bfloat16, which needs no GradScaler."
        }
        SyncSource::Explicit => {
            "Remove this synchronize() from the loop. To time a step, record CUDA events and read \
             them later."
        }
        SyncSource::EmptyCache => "Remove empty_cache() from the loop.",
        SyncSource::Generate => {
            "generate() reads back after each token whether all sequences have ended. Generate for \
             more prompts at once, so that each stop covers more work."
        }
        SyncSource::Library => {
            "The library's function that this line calls waits for the GPU. Call it only every so \
             many steps, and keep results on the GPU until then."
        }
        SyncSource::Caller if uploads => {
            "A plain .to(device) or .cuda() waits until the GPU has caught up. Copy from pinned \
             memory (pin_memory=True in the DataLoader) with non_blocking=True, and make constant \
             tensors once, outside the loop."
        }
        SyncSource::Caller => {
            "Keep results on the GPU and read them back every so many steps: .item(), .cpu(), \
             .tolist(), print(tensor), `if tensor:` and tensor[mask] all wait."
        }
    }
}

/// For a loop that waits for its data loader, which has so many `workers`, if that is known.
pub fn for_loader(loading: Loading, workers: Option<usize>) -> String {
    const CHEAPER: &str = "or make each item cheaper: decode ahead of time, or on the GPU.";
    match (loading, workers) {
        (Loading::Fetching, _) => format!(
            "The DataLoader has num_workers=0, so the loop makes each batch itself. Set \
             num_workers to 2 or more, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, Some(workers)) => format!(
            "The DataLoader has too few workers to keep up. Raise num_workers above {workers}, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, None) => {
            format!("The DataLoader has too few workers to keep up. Raise num_workers, {CHEAPER}")
        }
        (Loading::RestartingWorkers, _) => {
            "The DataLoader starts its workers anew for each epoch. Give it persistent_workers=True."
                .into()
        }
        (Loading::Other, _) => format!("Load in a DataLoader with more workers (num_workers), {CHEAPER}"),
    }
}

pub const FOR_A_LOADER_THAT_DOES_NOT_PIN: &str = "The DataLoader does not pin its batches. Give it \
    pin_memory=True, and copy with .to(device, non_blocking=True).";
pub const FOR_A_PAGEABLE_UPLOAD: &str = "Copy from pinned memory, which is faster and overlaps with \
    kernels: make the tensor with pin_memory=True, and copy with .to(device, non_blocking=True).";
pub const FOR_A_PAGEABLE_DOWNLOAD: &str = "Copy into pinned memory, which is faster and overlaps with \
    kernels: make a buffer once with pin_memory=True, and fill it with .copy_(tensor, non_blocking=True).";
