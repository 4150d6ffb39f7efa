//! The records of GPUs. Each is its own protobuf message, so a tag here is part of the format.

use prost::{Enumeration, Message};

use super::{Gap, Metric};

/// The meanings of [`Device::compute_mode`].
pub const COMPUTE_MODES: [&str; 4] =
    ["default", "exclusive thread", "prohibited", "exclusive process"];
/// The meanings of [`DeviceReading::throttle_reasons`], apart from having nothing to do.
pub const THROTTLE_REASONS: [(u64, &str); 8] = [
    (0x102, "a clock setting"),
    (0x4, "the power cap"),
    (0x8, "a hardware slowdown"),
    (0x10, "another GPU's clock"),
    (0x60, "heat"),
    (0x80, "the power supply"),
    (0x200, "the board's limit"),
    (0x400, "the reliability limit"),
];

/// A card, or a MIG instance of one. A text that is not known is empty.
#[derive(Clone, PartialEq, Message)]
pub struct Device {
    /// NVML's number for a card, which need not be CUDA's. For an instance it is only a key.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub uuid: String,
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
    #[prost(uint32, optional, tag = "9")]
    pub top_megahertz: Option<u32>,
    /// Whether MIG is on. Only its instances then have readings.
    #[prost(bool, tag = "10")]
    pub is_partitioned: bool,
    #[prost(message, optional, tag = "11")]
    pub instance: Option<Instance>,
    /// Whether clients of an MPS server have been seen on it.
    #[prost(bool, tag = "12")]
    pub serves_mps: bool,
    #[prost(message, repeated, tag = "13")]
    pub gaps: Vec<Gap>,
    /// What to call one that only CUPTI has told of, whose index is then only a key.
    #[prost(uint32, optional, tag = "14")]
    pub cuda_number: Option<u32>,
    /// As [`Process::host`](super::Process::host).
    #[prost(string, tag = "15")]
    pub host: String,
    #[prost(message, optional, tag = "16")]
    pub power_limit: Option<PowerLimit>,
}

/// The most that a card may draw: as the recording began, and as it was made.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct PowerLimit {
    #[prost(uint32, tag = "1")]
    pub milliwatts: u32,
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

    pub fn gap(&self, metric: Metric) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.metric() == metric)
    }

    /// Why its lists may lack a process that uses CUDA on it.
    pub fn listing_gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(|gap| gap.metric().hides_processes())
    }

    /// Whether they may even lack one of the recorder's own PID namespace.
    pub fn may_hide_our_processes(&self) -> bool {
        self.listing_gaps().any(|gap| gap.metric() != Metric::Outsiders)
    }
}

/// Where a MIG instance is.
#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    /// A [`Device::index`].
    #[prost(uint32, tag = "1")]
    pub card: u32,
    #[prost(uint32, tag = "2")]
    pub slot: u32,
}

/// What NVML said of a whole GPU. What it could not say, or was not asked this time, is `None`.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceReading {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// The share of NVML's last period in which any kernel ran.
    #[prost(uint32, optional, tag = "3")]
    pub busy_percent: Option<u32>,
    #[prost(uint64, optional, tag = "4")]
    pub used_bytes: Option<u64>,
    #[prost(uint32, optional, tag = "5")]
    pub milliwatts: Option<u32>,
    /// The clock of its SMs.
    #[prost(uint32, optional, tag = "6")]
    pub megahertz: Option<u32>,
    /// NVML's bits for what holds the clocks down.
    #[prost(uint64, optional, tag = "7")]
    pub throttle_reasons: Option<u64>,
    /// Bytes a second over PCIe towards the GPU, during 20 ms.
    #[prost(uint64, optional, tag = "8")]
    pub pcie_in: Option<u64>,
    #[prost(uint64, optional, tag = "9")]
    pub pcie_out: Option<u64>,
    /// The mean share of its SMs that had work, since the last reading with this field.
    #[prost(float, optional, tag = "10")]
    pub sm_percent: Option<f32>,
    /// The same for its tensor cores.
    #[prost(float, optional, tag = "11")]
    pub tensor_percent: Option<f32>,
}

/// What NVML said of one process on one GPU.
#[derive(Clone, PartialEq, Message)]
pub struct ProcessReading {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// In the recorder's PID namespace, or zero if that cannot be told. It need not belong to the job.
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// `None` in an entry from the list of processes that hold a context.
    #[prost(uint32, optional, tag = "4")]
    pub busy_percent: Option<u32>,
    #[prost(uint64, optional, tag = "5")]
    pub used_bytes: Option<u64>,
    /// What NVML gave, where `pid` is zero: a PID of the host, seen from inside a container.
    #[prost(uint32, tag = "6")]
    pub host_pid: u32,
    #[prost(enumeration = "Role", tag = "7")]
    pub role: i32,
    /// An MPS server's load. It is not in `busy_percent`, since the work is that of its clients.
    #[prost(uint32, optional, tag = "8")]
    pub clients_busy_percent: Option<u32>,
}

impl ProcessReading {
    /// Whether it says that the process holds a context, rather than how busy it was.
    pub fn is_listing(&self) -> bool {
        self.busy_percent.is_none() && self.clients_busy_percent.is_none()
    }

    /// The PID, if this lists a process that is known to run CUDA work of its own.
    pub fn cuda_user(&self) -> Option<u32> {
        let uses_cuda = matches!(self.role(), Role::Compute | Role::MpsClient);
        (uses_cuda && self.is_listing() && self.pid != 0).then_some(self.pid)
    }
}

/// How a process uses a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Role {
    Compute = 0,
    Graphics = 1,
    MpsClient = 2,
    MpsServer = 3,
}

/// What decides CUDA's numbers for the GPUs in one process.
#[derive(Clone, PartialEq, Message)]
pub struct Visibility {
    /// `CUDA_VISIBLE_DEVICES`.
    #[prost(string, optional, tag = "1")]
    pub visible_devices: Option<String>,
    /// `CUDA_DEVICE_ORDER`.
    #[prost(string, optional, tag = "2")]
    pub device_order: Option<String>,
    /// Whether those are only the values that it was started with, which it may have changed.
    #[prost(bool, tag = "3")]
    pub is_from_start: bool,
    #[prost(enumeration = "Reach", tag = "4")]
    pub reach: i32,
    /// With [`Reach::Listed`], each [`Device::minor`] that it has a device file for.
    #[prost(uint32, repeated, tag = "5")]
    pub minors: Vec<u32>,
}

impl Visibility {
    /// Its variables, in words.
    pub fn variables(&self) -> String {
        let list =
            self.visible_devices.as_ref().map_or(" is not set".into(), |list| format!("={list}"));
        let order = self.device_order.as_ref().map(|order| format!(", CUDA_DEVICE_ORDER={order}"));
        format!("CUDA_VISIBLE_DEVICES{list}{}", order.unwrap_or_default())
    }
}

/// Which cards a process may open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Reach {
    /// Its cgroup may hide some.
    Unknown = 0,
    /// Those that the recorder may.
    Same = 1,
    /// Those in its container's own `/dev`.
    Listed = 2,
}
