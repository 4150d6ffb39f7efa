//! What is missing from a GPU's records, and why. A tag here is part of the format.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

use super::Device;
use crate::text::short_list;

#[derive(Clone, PartialEq, Message)]
pub struct Gap {
    #[prost(enumeration = "Metric", tag = "1")]
    pub metric: i32,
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
    pub fn by_cause<'a>(gaps: impl IntoIterator<Item = &'a Self>) -> Vec<(String, &'a Self)> {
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
    pub fn explain<'a>(gaps: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let with_fix = |(sentence, gap): (String, &Self)| match gap.fix.as_str() {
            "" => sentence,
            fix => format!("{sentence}; try: {fix}"),
        };
        Self::by_cause(gaps).into_iter().map(with_fix).collect()
    }

    /// The same for several GPUs, of which like ones share a sentence. `wanted` gets a [`Device::index`].
    pub fn explain_by_gpu<'a>(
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

/// Something that NVML is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum Metric {
    /// One that a later gpuprof added.
    Other = 0,
    Access = 1,
    Mig = 2,
    Driver = 3,
    Name = 4,
    Uuid = 5,
    PciAddress = 6,
    Minor = 7,
    ComputeMode = 8,
    MemorySize = 9,
    TopClock = 10,
    Load = 11,
    Processes = 12,
    MpsClients = 13,
    GraphicsProcesses = 14,
    /// Processes in other PID namespaces.
    Outsiders = 15,
    /// The PIDs of the listed processes, in the recorder's namespace.
    Pids = 16,
    LoadByProcess = 17,
    MemoryUse = 18,
    Power = 19,
    Clock = 20,
    Throttling = 21,
    Pcie = 22,
    Activity = 23,
    /// Where the SMs' activity is given without it.
    TensorActivity = 24,
    PowerLimit = 25,
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "value of a kind that a newer gpuprof can name",
            Self::Access => "access",
            Self::Mig => "MIG instances",
            Self::Driver => "driver version",
            Self::Name => "name",
            Self::Uuid => "UUID",
            Self::PciAddress => "PCI address",
            Self::Minor => "device file number",
            Self::ComputeMode => "compute mode",
            Self::MemorySize => "memory size",
            Self::TopClock => "top clock",
            Self::Load => "utilisation",
            Self::Processes => "list of processes",
            Self::MpsClients => "list of MPS clients",
            Self::GraphicsProcesses => "list of graphics processes",
            Self::Outsiders => "processes outside this container",
            Self::Pids => "usable PIDs",
            Self::LoadByProcess => "utilisation by process",
            Self::MemoryUse => "memory use",
            Self::Power => "power",
            Self::PowerLimit => "power limit",
            Self::Clock => "clock",
            Self::Throttling => "throttle reasons",
            Self::Pcie => "PCIe traffic",
            Self::Activity => "SM and tensor activity",
            Self::TensorActivity => "tensor activity",
        }
    }

    /// The calls for these hold the driver's lock for milliseconds.
    pub fn is_by_process(self) -> bool {
        matches!(
            self,
            Self::Processes | Self::MpsClients | Self::GraphicsProcesses | Self::LoadByProcess
        )
    }

    /// Whether a process can use CUDA on a GPU that lacks this, and be on none of its lists.
    pub fn hides_processes(self) -> bool {
        use Metric::*;
        matches!(self, Access | Mig | Processes | MpsClients | Outsiders | Pids)
    }

    /// Whether the job's use of a GPU can go unseen without it. Such a gap is a `Note` as well.
    pub fn is_essential(self) -> bool {
        matches!(self, Self::Access | Self::Load | Self::Processes | Self::Pids)
    }
}
