//! What to try, in the terms of the code that a finding is about.

use super::loaders::Workers;
use crate::{
    frameworks::{Loading, SyncSource, library_path},
    recording::Frame,
};

/// Workers that were started so many times are started for each epoch.
const EPOCHS: usize = 3;

/// For a line that makes the host wait for the GPU. `uploads` says that it copies to the GPU.
pub fn for_sync(source: SyncSource<'_>, uploads: bool) -> String {
    let advice = match source {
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
        SyncSource::Library(Frame { name, file, .. }) => {
            let file = library_path(file).unwrap_or(file);
            return format!(
                "{name}() in {file} waits for the GPU. Look for an option that makes it do so less \
                 often, such as an interval for logging or for checks of the loss."
            );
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
    };
    advice.into()
}

/// For a loop that waits for its data loader. A trace does not show the `workers`.
pub fn for_loader(loading: Loading, workers: Option<Workers>) -> String {
    const PERSIST: &str =
        "The DataLoader starts its workers anew for each epoch. Give it persistent_workers=True.";
    const CHEAPER: &str = "or make each item cheaper: decode ahead of time, or on the GPU.";
    match (loading, workers) {
        (Loading::Fetching, _) => format!(
            "The DataLoader has num_workers=0, so the loop makes each batch itself. Set \
             num_workers to 2 or more, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, Some(Workers { at_once, in_all }))
            if in_all >= EPOCHS * at_once =>
        {
            format!("{PERSIST} If the loop still waits, raise num_workers, {CHEAPER}")
        }
        (Loading::AwaitingWorkers, Some(Workers { at_once, .. })) => format!(
            "The DataLoader has too few workers to keep up: the job had {at_once}. Raise num_workers, {CHEAPER}"
        ),
        (Loading::AwaitingWorkers, None) => {
            format!(
                "The DataLoader's workers do not keep up. Raise num_workers, {CHEAPER} If it waits \
                 at the start of each epoch, give it persistent_workers=True."
            )
        }
        (Loading::RestartingWorkers, _) => PERSIST.into(),
        (Loading::Other, _) => {
            format!("Load in a DataLoader with more workers (num_workers), {CHEAPER}")
        }
    }
}

pub const FOR_A_LOADER_THAT_DOES_NOT_PIN: &str = "The DataLoader does not pin its batches. Give it \
    pin_memory=True, and copy with .to(device, non_blocking=True).";
pub const FOR_A_PAGEABLE_UPLOAD: &str = "Copy from pinned memory, which is faster and overlaps with \
    kernels: make the tensor with pin_memory=True, and copy with .to(device, non_blocking=True).";
pub const FOR_A_PAGEABLE_DOWNLOAD: &str = "Copy into pinned memory, which is faster and overlaps with \
    kernels: make a buffer once with pin_memory=True, and fill it with .copy_(tensor, non_blocking=True).";
