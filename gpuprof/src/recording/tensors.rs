//! What PyTorch's caching allocator holds. A tag here is part of the format.
//!
//! Tensors are too many to be written one by one. So time is cut into periods, and each gets the
//! [`TensorGroup`]s that have changed, followed by its [`TensorTotals`].

use prost::Message;

/// The live tensors that one stack has made on one GPU. It holds until one with its key replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct TensorGroup {
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// CUDA's number for the GPU.
    #[prost(uint32, tag = "2")]
    pub ordinal: u32,
    /// Unique for that process and GPU.
    #[prost(uint32, tag = "3")]
    pub key: u32,
    /// Its bytes at the moment in the period when the most were allocated in all.
    #[prost(uint64, tag = "4")]
    pub at_peak: u64,
    /// The fewest bytes that it had in the period.
    #[prost(uint64, tag = "5")]
    pub lowest: u64,
    /// Whether a backward pass has freed any of its tensors, as it does those that were saved for it.
    #[prost(bool, tag = "6")]
    pub is_freed_by_backward: bool,
}

/// The allocator's own figures for one GPU, over one period. They include the tensors that are in no
/// [`TensorGroup`], having been made before the attach, or before events were lost.
#[derive(Clone, PartialEq, Message)]
pub struct TensorTotals {
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// CUDA's number for the GPU.
    #[prost(uint32, tag = "2")]
    pub ordinal: u32,
    /// When the period began.
    #[prost(uint64, tag = "3")]
    pub start: u64,
    /// When it ended. Nothing changes from then to the next.
    #[prost(uint64, tag = "4")]
    pub end: u64,
    /// The most bytes in tensors, as `memory_allocated()` counts them.
    #[prost(uint64, tag = "5")]
    pub peak_allocated: u64,
    /// The fewest.
    #[prost(uint64, tag = "6")]
    pub lowest_allocated: u64,
    /// Those at its end.
    #[prost(uint64, tag = "7")]
    pub allocated: u64,
    /// The most bytes in the allocator's pool, as `memory_reserved()` counts them.
    #[prost(uint64, tag = "8")]
    pub peak_reserved: u64,
    /// Those at its end.
    #[prost(uint64, tag = "9")]
    pub reserved: u64,
    /// By how much the pool grew for tensors that its unused bytes would have held, in one piece.
    #[prost(uint64, tag = "10")]
    pub fragmented_growth: u64,
}

/// The allocator raised `OutOfMemoryError`. The period just before it has only that moment.
#[derive(Clone, PartialEq, Message)]
pub struct TensorFailure {
    /// A [`Process::key`](super::Process::key).
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// CUDA's number for the GPU.
    #[prost(uint32, tag = "2")]
    pub ordinal: u32,
    /// When the last of them was.
    #[prost(uint64, tag = "3")]
    pub time: u64,
    /// How many there were in a row, all alike.
    #[prost(uint64, tag = "4")]
    pub count: u64,
    /// The size that was wanted.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// The bytes in tensors.
    #[prost(uint64, tag = "6")]
    pub allocated: u64,
    /// The bytes in the allocator's pool.
    #[prost(uint64, tag = "7")]
    pub reserved: u64,
}
