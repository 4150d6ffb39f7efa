//! What a GPU was measured doing. A tag here is part of the format.

use prost::Message;

use super::Detail;

/// A kernel, a copy or a memset, as it ran on a GPU.
///
/// Its [`Site`](super::Site) is that of the call which queued it, and has the activity `Launch`,
/// `Copy` or `Set`. A kernel's stack ends in its name, even if a graph launch queued it.
#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    /// A [`Process::key`](super::Process::key), or zero if that is unknown.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// A [`Device::index`](super::Device::index).
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// The id of its stream.
    #[prost(uint32, tag = "3")]
    pub stream: u32,
    /// When it began on the GPU.
    #[prost(uint64, tag = "4")]
    pub start: u64,
    /// How long it ran.
    #[prost(uint64, tag = "5")]
    pub duration: u64,
    /// From the return of its call to its start. Zero if it started before that, or has no call.
    #[prost(uint64, tag = "6")]
    pub queued_for: u64,
    /// Without a context or a status.
    #[prost(message, required, tag = "7")]
    pub detail: Detail,
}

impl Operation {
    /// Names the gap that stands for the stack of one whose call is not known.
    pub const NO_LAUNCH: &str = "no launch seen";

    /// When it ended.
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// A time in which a measured process may have had operations that are not in the recording.
#[derive(Clone, PartialEq, Message)]
pub struct Hole {
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// When it began.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    /// `None` if measuring has stopped for good. It then ends with the process.
    #[prost(uint64, optional, tag = "3")]
    pub end: Option<u64>,
}
