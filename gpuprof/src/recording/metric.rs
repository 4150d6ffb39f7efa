//! The values that NVML is asked for. A number here is part of the format.

use prost::Enumeration;

/// Something that NVML is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum Metric {
    /// One that a later gpuprof added.
    Other = 0,
    /// Any access to the GPU.
    Access = 1,
    /// Its MIG instances.
    Mig = 2,
    /// The driver's version.
    Driver = 3,
    /// Its model.
    Name = 4,
    /// Its UUID.
    Uuid = 5,
    /// Its PCI address.
    PciAddress = 6,
    /// The number of its device file.
    Minor = 7,
    /// Its compute mode.
    ComputeMode = 8,
    /// The size of its memory.
    MemorySize = 9,
    /// Its highest clock.
    TopClock = 10,
    /// Its utilisation.
    Load = 11,
    /// The list of its compute processes.
    Processes = 12,
    /// The list of its MPS clients.
    MpsClients = 13,
    /// The list of its graphics processes.
    GraphicsProcesses = 14,
    /// Processes in other PID namespaces.
    Outsiders = 15,
    /// The PIDs of the listed processes, in the recorder's namespace.
    Pids = 16,
    /// Its utilisation by process.
    LoadByProcess = 17,
    /// Its memory in use.
    MemoryUse = 18,
    /// Its power draw.
    Power = 19,
    /// Its current clock.
    Clock = 20,
    /// Its throttle reasons.
    Throttling = 21,
    /// Its PCIe traffic.
    Pcie = 22,
    /// The activity of its SMs and tensor cores.
    Activity = 23,
    /// Where the SMs' activity is given without it.
    TensorActivity = 24,
    /// Its power cap.
    PowerLimit = 25,
}

impl Metric {
    /// What messages call it.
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
    pub(crate) fn is_by_process(self) -> bool {
        matches!(
            self,
            Self::Processes | Self::MpsClients | Self::GraphicsProcesses | Self::LoadByProcess
        )
    }

    /// Whether a process can use CUDA on a GPU that lacks this, and be on none of its lists.
    pub(crate) fn hides_processes(self) -> bool {
        use Metric::*;
        matches!(self, Access | Mig | Processes | MpsClients | Outsiders | Pids)
    }

    /// Whether the job's use of a GPU can go unseen without it. Such a gap is a `Note` as well.
    pub(crate) fn is_essential(self) -> bool {
        matches!(self, Self::Access | Self::Load | Self::Processes | Self::Pids)
    }
}
