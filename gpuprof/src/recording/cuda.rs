//! What is recorded of CUDA calls beyond their stacks. A tag here is part of the format.

use prost::{Enumeration, Message};

/// What the calls in one [`Sum`](super::Sum) have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Detail {
    /// The [`Context::key`] of the thread's current context, or zero if that is unknown.
    #[prost(uint32, tag = "1")]
    pub context: u32,
    /// A launch's grid, in blocks.
    #[prost(message, optional, tag = "2")]
    pub grid: Option<Dimensions>,
    /// A launch's block, in threads.
    #[prost(message, optional, tag = "3")]
    pub block: Option<Dimensions>,
    /// The size of each call. `None` if it has no size, or that could not be read.
    #[prost(uint64, optional, tag = "4")]
    pub bytes: Option<u64>,
    /// A copy's [`Direction`].
    #[prost(enumeration = "Direction", tag = "5")]
    pub direction: i32,
    /// A copy's [`HostMemory`].
    #[prost(enumeration = "HostMemory", tag = "6")]
    pub host: i32,
    /// A `CUresult`, or an ioctl's status or errno. Zero unless the call failed.
    #[prost(uint32, tag = "7")]
    pub status: u32,
    /// Tells a context's streams apart. Zero if the call has none, or that is unknown.
    #[prost(uint32, tag = "8")]
    pub stream: u32,
}

/// The size of a grid or a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Dimensions {
    /// The width.
    #[prost(uint32, tag = "1")]
    pub x: u32,
    /// The height.
    #[prost(uint32, tag = "2")]
    pub y: u32,
    /// The depth.
    #[prost(uint32, tag = "3")]
    pub z: u32,
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Direction {
    /// It is not known, or the call is not a copy.
    Unknown = 0,
    /// From the host to a GPU.
    HostToDevice = 1,
    /// From a GPU to the host.
    DeviceToHost = 2,
    /// Within a GPU, or between two.
    DeviceToDevice = 3,
    /// Within the host.
    HostToHost = 4,
}

/// The host's side of a copy. With two such sides, it is pinned only if both are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum HostMemory {
    /// It is not known, or the copy has no such side.
    Unknown = 0,
    /// Page-locked, so that the copy can be asynchronous.
    Pinned = 1,
    /// Ordinary memory, which the driver copies through a buffer of its own.
    Pageable = 2,
}

/// A CUDA context, or a failed attempt at one.
#[derive(Clone, PartialEq, Message)]
pub struct Context {
    /// Unique in the recording. Never zero.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// The UUID of its GPU, as NVML writes it. Empty if unknown.
    #[prost(string, tag = "3")]
    pub uuid: String,
    /// CUDA's number for that GPU, in this process.
    #[prost(uint32, optional, tag = "4")]
    pub ordinal: Option<u32>,
    /// When it was made, or first seen.
    #[prost(uint64, tag = "5")]
    pub start: u64,
    /// When it was destroyed.
    #[prost(uint64, optional, tag = "6")]
    pub end: Option<u64>,
    /// The `CUresult` of a failed attempt.
    #[prost(uint32, tag = "7")]
    pub status: u32,
}

/// How memory was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum MemoryKind {
    /// Ordinary device memory, from `cuMemAlloc`.
    Plain = 0,
    /// Device memory with padded rows.
    Pitched = 1,
    /// Moves between host and device as it is used.
    Managed = 2,
    /// From one of the driver's pools.
    Pooled = 3,
    /// Physical memory, to be mapped by the program.
    Virtual = 4,
    /// Host memory, locked for the GPU's use.
    Pinned = 5,
}

/// One allocation by the driver. A framework may serve many tensors from it.
#[derive(Clone, PartialEq, Message)]
pub struct Allocation {
    /// Unique in the recording.
    #[prost(uint64, tag = "1")]
    pub key: u64,
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// As [`Detail::context`].
    #[prost(uint32, tag = "3")]
    pub context: u32,
    /// CUDA's number for its GPU, where the call names one.
    #[prost(uint32, optional, tag = "4")]
    pub ordinal: Option<u32>,
    /// A [`MemoryKind`].
    #[prost(enumeration = "MemoryKind", tag = "5")]
    pub kind: i32,
    /// As asked for. The driver rounds up.
    #[prost(uint64, tag = "6")]
    pub bytes: u64,
    /// When it was made.
    #[prost(uint64, tag = "7")]
    pub time: u64,
}

/// Ends an [`Allocation`]. Those that a process still has when it ends get none.
#[derive(Clone, PartialEq, Message)]
pub struct Free {
    /// The [`Allocation::key`].
    #[prost(uint64, tag = "1")]
    pub key: u64,
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// When it was freed.
    #[prost(uint64, tag = "3")]
    pub time: u64,
}
