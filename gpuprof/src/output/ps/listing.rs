//! The GPUs and processes to list, and why some of their details are unknown.

use std::collections::BTreeMap;

use crate::{
    analysis::{GpuOccupancy, OccupiedGpu, Ordinal, ProcessOnGpu},
    recording::{Gap, Metric, ProcessFacts, Role},
    text::short_list,
};

pub struct Listing<'a> {
    pub occupancy: &'a GpuOccupancy,
    /// The GPUs to show.
    pub gpus: Vec<&'a OccupiedGpu>,
    /// By PID.
    pub facts: BTreeMap<u32, ProcessFacts>,
    /// How the GPU was chosen, where that needs saying.
    pub choice: Option<String>,
}

impl Listing<'_> {
    pub(super) fn info_of(&self, process: &ProcessOnGpu) -> Option<&ProcessFacts> {
        self.facts.get(&process.pid?)
    }

    /// `None` if it does not use CUDA, or its variables cannot be read.
    pub(super) fn ordinal(&self, gpu: &OccupiedGpu, process: &ProcessOnGpu) -> Option<Ordinal> {
        let visibility = self
            .info_of(process)?
            .visibility
            .as_ref()
            .filter(|_| process.role != Role::Graphics)?;
        self.occupancy.ordinals(process.pid?, visibility).remove(&gpu.device.index)
    }

    /// Why each unknown is so. Those with one reason share a sentence.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut subjects = BTreeMap::<(&str, String), Vec<String>>::new();
        let mut note = |kind, subject: String, text: String| {
            let all = subjects.entry((kind, text)).or_default();
            all.extend((!all.contains(&subject)).then_some(subject));
        };
        for gpu in &self.gpus {
            for gap in Gap::explain(&gpu.device.gaps) {
                note("GPU", gpu.device.number(), gap);
            }
            if gpu.device.serves_mps {
                note(
                    "GPU",
                    gpu.device.number(),
                    "under MPS, the load of all clients shows as the server's".into(),
                );
            }
            let lacks_load = |process: &ProcessOnGpu| {
                process.busy_percent.is_none() && process.role != Role::MpsClient
            };
            if gpu.device.gap(Metric::LoadByProcess).is_none() && gpu.tenants.iter().any(lacks_load)
            {
                note("GPU", gpu.device.number(), "NVML credits its load to no process".into());
            }
            for (pid, process) in
                gpu.tenants.iter().filter_map(|process| Some((process.pid?, process)))
            {
                if let Some(why) = self.info_of(process).and_then(|facts| facts.shortfall.as_ref())
                {
                    note("pid", pid.to_string(), format!("not all of it can be read: {why}"));
                }
                if let Some(Ordinal::Unknown(why)) = self.ordinal(gpu, process) {
                    note("pid", pid.to_string(), format!("CUDA's number is unknown: {why}"));
                }
                if process.bytes.is_none() {
                    note("pid", pid.to_string(), "NVML does not give its memory".into());
                }
            }
        }
        let sentence = |((kind, text), all): ((&str, String), Vec<String>)| {
            format!("{kind} {}: {text}", short_list(all))
        };
        subjects.into_iter().map(sentence).collect()
    }
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Compute => "compute",
        Role::Graphics => "graphics",
        Role::MpsClient => "MPS client",
        Role::MpsServer => "MPS server",
    }
}
