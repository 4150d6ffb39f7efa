use serde_json::{Value, json};

use super::listing::{Listing, role_name};
use crate::{
    analysis::{OccupiedGpu, Ordinal, Tenant},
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
    let processes = Vec::from_iter(tenants.iter().map(|tenant| process(listing, gpu, tenant)));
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

fn process(listing: &Listing<'_>, gpu: &OccupiedGpu, tenant: &Tenant) -> Value {
    let unknown = ProcessFacts::default();
    let facts = listing.facts_of(tenant).unwrap_or(&unknown);
    let cuda_index = match listing.ordinal(gpu, tenant) {
        Some(Ordinal::Is(number)) => Some(number),
        _ => None,
    };
    json!({
        "pid": tenant.pid,
        "host_pid": tenant.host_pid,
        "role": role_name(tenant.role),
        "user": facts.user,
        "command": facts.command,
        "age_seconds": facts.age_seconds,
        "folder": facts.folder,
        "container": facts.container,
        "notebook": facts.notebook,
        "used_bytes": tenant.bytes,
        "estimated_busy_percent": tenant.busy_percent,
        "cuda_index": cuda_index,
        "likely_stray": listing.occupancy.strayed_from(tenant).is_some(),
    })
}
