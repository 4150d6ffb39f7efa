//! What is recorded of CUDA calls beyond their stacks. A tag here is part of the format.

use prost::{Enumeration, Message};

use super::Site;

/// What the calls in one [`Sum`](super::Sum) have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Detail {
    /// The [`Context::key`] of the thread's current context, or zero if that is unknown.
    #[prost(uint32, tag = "1")]
    pub context: u32,
    #[prost(message, optional, tag = "2")]
    pub grid: Option<Dimensions>,
    #[prost(message, optional, tag = "3")]
    pub block: Option<Dimensions>,
    /// Of each call. `None` if it has no size, or that could not be read.
    #[prost(uint64, optional, tag = "4")]
    pub bytes: Option<u64>,
    #[prost(enumeration = "Direction", tag = "5")]
    pub direction: i32,
    #[prost(enumeration = "HostMemory", tag = "6")]
    pub host: i32,
    /// A `CUresult`, or an ioctl's status or errno. Zero unless the call failed.
    #[prost(uint32, tag = "7")]
    pub status: u32,
    /// Tells a context's streams apart. Zero if the call has none, or that is unknown.
    #[prost(uint32, tag = "8")]
    pub stream: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Dimensions {
    #[prost(uint32, tag = "1")]
    pub x: u32,
    #[prost(uint32, tag = "2")]
    pub y: u32,
    #[prost(uint32, tag = "3")]
    pub z: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Direction {
    Unknown = 0,
    HostToDevice = 1,
    DeviceToHost = 2,
    DeviceToDevice = 3,
    HostToHost = 4,
}

/// The host's side of a copy. With two such sides, it is pinned only if both are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum HostMemory {
    /// Or there is no such side.
    Unknown = 0,
    Pinned = 1,
    Pageable = 2,
}

/// Something, and the call that made it.
#[derive(Clone, Debug, PartialEq)]
pub struct Made<T> {
    /// Its thread is zero if that call was not seen.
    pub site: Site,
    pub what: T,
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
    /// Its GPU's, written as NVML does. Empty if unknown.
    #[prost(string, tag = "3")]
    pub uuid: String,
    /// CUDA's number for that GPU, in this process.
    #[prost(uint32, optional, tag = "4")]
    pub ordinal: Option<u32>,
    /// When it was made, or first seen.
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(uint64, optional, tag = "6")]
    pub end: Option<u64>,
    /// The `CUresult` of a failed attempt.
    #[prost(uint32, tag = "7")]
    pub status: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum MemoryKind {
    Plain = 0,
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

#[derive(Clone, PartialEq, Message)]
pub struct Allocation {
    /// Unique in the recording.
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint32, tag = "2")]
    pub process: u32,
    /// As [`Detail::context`].
    #[prost(uint32, tag = "3")]
    pub context: u32,
    /// CUDA's number for its GPU, where the call names one.
    #[prost(uint32, optional, tag = "4")]
    pub ordinal: Option<u32>,
    #[prost(enumeration = "MemoryKind", tag = "5")]
    pub kind: i32,
    /// As asked for. The driver rounds up.
    #[prost(uint64, tag = "6")]
    pub bytes: u64,
    #[prost(uint64, tag = "7")]
    pub time: u64,
}

/// Ends an [`Allocation`]. Those that a process still has when it ends get none.
#[derive(Clone, PartialEq, Message)]
pub struct Free {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint32, tag = "2")]
    pub process: u32,
    #[prost(uint64, tag = "3")]
    pub time: u64,
}
