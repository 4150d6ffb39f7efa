use serde_json::{Value, json};

use super::listing::{Listing, role_name};
use crate::{
    analysis::{OccupiedGpu, Ordinal, ProcessOnGpu},
    output::json::inert_json,
    recording::{Device, ProcessFacts},
};

pub fn json(listing: &Listing<'_>) -> String {
    inert_json(&json!({
        "gpus": Vec::from_iter(listing.gpus.iter().map(|each| gpu(listing, each))),
        "notes": Vec::from_iter(listing.choice.iter().cloned().chain(listing.notes())),
    }))
}

fn gpu(listing: &Listing<'_>, gpu: &OccupiedGpu) -> Value {
    let OccupiedGpu { device, reading, tenants } = gpu;
    let processes =
        Vec::from_iter(tenants.iter().map(|process| process_json(listing, gpu, process)));
    json!({
        "index": gpu.card(),
        "mig_slot": device.instance.as_ref().map(|instance| instance.slot),
        "name": Some(&device.name).filter(|name| *name != Device::UNNAMED),
        "uuid": Some(&device.uuid).filter(|uuid| !uuid.is_empty()),
        "busy_percent": reading.busy_percent,
        "used_bytes": reading.used_bytes,
        "total_bytes": device.memory_bytes,
        "processes": (gpu.is_listed() || !processes.is_empty()).then_some(processes),
    })
}

fn process_json(listing: &Listing<'_>, gpu: &OccupiedGpu, process: &ProcessOnGpu) -> Value {
    let unknown = ProcessFacts::default();
    let info = listing.info_of(process).unwrap_or(&unknown);
    let cuda_index = match listing.ordinal(gpu, process) {
        Some(Ordinal::Is(number)) => Some(number),
        _ => None,
    };
    json!({
        "pid": process.pid,
        "host_pid": process.host_pid,
        "role": role_name(process.role),
        "user": info.user,
        "command": info.command,
        "age_seconds": info.age_seconds,
        "folder": info.folder,
        "container": info.container,
        "notebook": info.notebook,
        "used_bytes": process.bytes,
        "estimated_busy_percent": process.busy_percent,
        "cuda_index": cuda_index,
        "likely_stray": listing.occupancy.strayed_from(process).is_some(),
    })
}
