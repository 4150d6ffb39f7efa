//! GPUs, and what NVML could not tell of them. A tag here is part of the format.

use std::collections::BTreeMap;

use prost::Message;

use super::Metric;
use crate::text::short_list;

/// The meanings of [`Device::compute_mode`].
pub const COMPUTE_MODES: [&str; 4] =
    ["default", "exclusive thread", "prohibited", "exclusive process"];

/// A card, or a MIG instance of one. A text that is not known is empty.
#[derive(Clone, PartialEq, Message)]
pub struct Device {
    /// NVML's number for a card, which need not be CUDA's. For an instance it is only a key.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    /// Its model, such as `NVIDIA A100-SXM4-80GB`.
    #[prost(string, tag = "2")]
    pub name: String,
    /// As NVML writes it.
    #[prost(string, tag = "3")]
    pub uuid: String,
    /// The size of its memory.
    #[prost(uint64, optional, tag = "4")]
    pub memory_bytes: Option<u64>,
    /// The driver's version, such as `575.57.08`.
    #[prost(string, tag = "5")]
    pub driver: String,
    /// Such as `00000000:3B:00.0`. These sort in the order of the bus.
    #[prost(string, tag = "6")]
    pub pci_address: String,
    /// The N of its `/dev/nvidiaN`.
    #[prost(uint32, optional, tag = "7")]
    pub minor: Option<u32>,
    /// NVML's `nvmlComputeMode_t`.
    #[prost(uint32, optional, tag = "8")]
    pub compute_mode: Option<u32>,
    /// The highest clock of its SMs.
    #[prost(uint32, optional, tag = "9")]
    pub top_megahertz: Option<u32>,
    /// Whether MIG is on. Only its instances then have readings.
    #[prost(bool, tag = "10")]
    pub is_partitioned: bool,
    /// Set for a MIG instance.
    #[prost(message, optional, tag = "11")]
    pub instance: Option<Instance>,
    /// Whether clients of an MPS server have been seen on it.
    #[prost(bool, tag = "12")]
    pub serves_mps: bool,
    /// What NVML could not tell of it.
    #[prost(message, repeated, tag = "13")]
    pub gaps: Vec<Gap>,
    /// CUDA's number for a GPU that only CUPTI has reported. Its index is then only a key.
    #[prost(uint32, optional, tag = "14")]
    pub cuda_number: Option<u32>,
    /// As [`Process::host`](super::Process::host).
    #[prost(string, tag = "15")]
    pub host: String,
    /// Its power cap.
    #[prost(message, optional, tag = "16")]
    pub power_limit: Option<PowerLimit>,
}

/// A card's power cap as the recording began, and by default.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct PowerLimit {
    /// The limit that was in force.
    #[prost(uint32, tag = "1")]
    pub milliwatts: u32,
    /// The card's default limit.
    #[prost(uint32, tag = "2")]
    pub default_milliwatts: u32,
}

impl Device {
    /// Stands in for a name that NVML does not give.
    pub const UNNAMED: &str = "unnamed";

    /// NVML's number for the card that it is, or is a part of.
    pub fn card(&self) -> u32 {
        self.instance.as_ref().map_or(self.index, |instance| instance.card)
    }

    /// Its number as people should see it: `1`, or `1:0` for an instance, as `nvidia-smi -L` has them.
    pub fn number(&self) -> String {
        match &self.instance {
            Some(Instance { card, slot }) => format!("{card}:{slot}"),
            None => self.cuda_number.unwrap_or(self.index).to_string(),
        }
    }

    /// Why NVML does not give this metric for it, if it does not.
    pub fn gap(&self, metric: Metric) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.metric() == metric)
    }

    /// The reasons why NVML's lists may lack a process that uses CUDA on it.
    pub(crate) fn listing_gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(|gap| gap.metric().hides_processes())
    }

    /// Whether those lists may even lack one of the recorder's own PID namespace.
    pub(crate) fn may_hide_our_processes(&self) -> bool {
        self.listing_gaps().any(|gap| gap.metric() != Metric::Outsiders)
    }
}

/// Where a MIG instance is.
#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    /// A [`Device::index`].
    #[prost(uint32, tag = "1")]
    pub card: u32,
    /// Its number among that card's instances.
    #[prost(uint32, tag = "2")]
    pub slot: u32,
}

/// A value that NVML does not give for a GPU, and why.
#[derive(Clone, PartialEq, Message)]
pub struct Gap {
    /// The [`Metric`] that is missing.
    #[prost(enumeration = "Metric", tag = "1")]
    pub metric: i32,
    /// Why, in words.
    #[prost(string, tag = "2")]
    pub cause: String,
    /// Empty if nothing can be done, as when the card does not offer it.
    #[prost(string, tag = "3")]
    pub fix: String,
    /// Whether there are some readings of it all the same.
    #[prost(bool, tag = "4")]
    pub is_partial: bool,
}

impl Gap {
    /// One sentence for all gaps that have the same cause, and the first of those gaps.
    pub(crate) fn by_cause<'a>(
        gaps: impl IntoIterator<Item = &'a Self>,
    ) -> Vec<(String, &'a Self)> {
        let mut groups: Vec<(Vec<&str>, &Self)> = Vec::new();
        for gap in gaps {
            let is_like =
                |other: &Self| other.cause == gap.cause && other.is_partial == gap.is_partial;
            match groups.iter_mut().find(|(_, first)| is_like(first)) {
                Some((names, _)) => names.push(gap.metric().name()),
                None => groups.push((vec![gap.metric().name()], gap)),
            }
        }
        let sentence = |(names, first): (Vec<&str>, &'a Self)| {
            let names = match names.split_last() {
                Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
                _ => names.concat(),
            };
            let when = if first.is_partial { " at times" } else { "" };
            (format!("NVML gives no {names}{when} ({})", first.cause), first)
        };
        groups.into_iter().map(sentence).collect()
    }

    /// Those sentences, each with its fix.
    pub(crate) fn explain<'a>(gaps: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let with_fix = |(sentence, gap): (String, &Self)| match gap.fix.as_str() {
            "" => sentence,
            fix => format!("{sentence}; try: {fix}"),
        };
        Self::by_cause(gaps).into_iter().map(with_fix).collect()
    }

    /// The same for several GPUs, where those with equal gaps share a sentence. `wanted` gets a [`Device::index`].
    pub(crate) fn explain_by_gpu<'a>(
        devices: impl IntoIterator<Item = &'a Device>,
        mut wanted: impl FnMut(u32, &Self) -> bool,
    ) -> Vec<String> {
        let mut gpus = BTreeMap::<String, Vec<String>>::new();
        for device in devices {
            for text in Self::explain(device.gaps.iter().filter(|gap| wanted(device.index, gap))) {
                gpus.entry(text).or_default().push(device.number());
            }
        }
        gpus.iter().map(|(text, gpus)| format!("GPU {}: {text}", short_list(gpus))).collect()
    }
}
