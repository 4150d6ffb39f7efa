//! What NVML said of GPUs, and of the processes on them. A tag here is part of the format.

use prost::{Enumeration, Message};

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

/// What NVML said of a whole GPU. What it could not say, or was not asked this time, is `None`.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceReading {
    /// When it was read.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// A [`Device::index`](super::Device::index).
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// The share of NVML's last period in which any kernel ran.
    #[prost(uint32, optional, tag = "3")]
    pub busy_percent: Option<u32>,
    /// The memory in use, by all processes.
    #[prost(uint64, optional, tag = "4")]
    pub used_bytes: Option<u64>,
    /// Its power draw.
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
    /// The same, away from the GPU.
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
    /// When it was read.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// A [`Device::index`](super::Device::index).
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// In the recorder's PID namespace, or zero if that cannot be told. It need not belong to the job.
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// `None` in an entry from the list of processes that hold a context.
    #[prost(uint32, optional, tag = "4")]
    pub busy_percent: Option<u32>,
    /// The memory that the process holds there.
    #[prost(uint64, optional, tag = "5")]
    pub used_bytes: Option<u64>,
    /// What NVML gave, where `pid` is zero: a PID of the host, seen from inside a container.
    #[prost(uint32, tag = "6")]
    pub host_pid: u32,
    /// A [`Role`].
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
    pub(crate) fn cuda_user(&self) -> Option<u32> {
        let uses_cuda = matches!(self.role(), Role::Compute | Role::MpsClient);
        (uses_cuda && self.is_listing() && self.pid != 0).then_some(self.pid)
    }
}

/// How a process uses a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Role {
    /// It has a CUDA context.
    Compute = 0,
    /// It renders.
    Graphics = 1,
    /// It runs CUDA work through an MPS server.
    MpsClient = 2,
    /// It runs the work of MPS clients.
    MpsServer = 3,
}
