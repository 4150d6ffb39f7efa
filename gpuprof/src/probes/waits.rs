//! When the time inside a driver call is a wait for the GPU. Recordings and traces share these rules.
//!
//! Synchronisations and plain copies to the host always wait. A call that only queues work may be
//! slow because the GPU holds it up, or because the host has work of its own, such as staging. It is
//! a wait, for its whole length, if it exceeds its limit and enough work may have been queued to
//! explain that. Time in ioctls, off the CPU or in our own probes does not count towards the limit.

use crate::recording::{Detail, Direction, HostMemory, MILLISECOND, SECOND};

/// With fewer operations queued, no launch blocks. In real traces they block from about 970.
pub const FULL_QUEUE: usize = 256;
/// Queueing takes 3 to 16 µs.
const QUEUEING_TIME: u64 = 50_000;
/// How long it may take to queue a graph of hundreds of nodes, or to free memory.
pub const SLOW_CALL_TIME: u64 = 2 * MILLISECOND;
/// Real traces show 4 to 10.
const STAGED_BYTES_PER_NANOSECOND: u64 = 3;

/// When the time inside a call counts as waiting for the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    Always,
    /// Only if it takes this many nanoseconds, far more than its own work needs.
    Beyond(u64),
    Never,
}

impl Waits {
    pub(super) const QUEUEING: Self = Self::Beyond(QUEUEING_TIME);
    pub(super) const SLOW: Self = Self::Beyond(SLOW_CALL_TIME);
    /// For a launch that can only be slow because it loads its kernel, which waits for queued work.
    pub const LOADING: Self = Self::Beyond(SECOND);

    /// For an upload whose bytes the driver first copies into a pinned buffer.
    pub(super) fn staging(bytes: u64) -> Self {
        Self::Beyond(QUEUEING_TIME + longest_copy_time(bytes))
    }

    /// Whether a call that has taken `time` is a wait.
    pub fn is_wait_after(self, time: u64) -> bool {
        match self {
            Self::Beyond(limit) => time > limit,
            _ => self == Self::Always,
        }
    }

    /// Raises the limit for a call whose own work may take `time`.
    pub fn allowing(self, time: u64) -> Self {
        match self {
            Self::Beyond(limit) => Self::Beyond(limit.max(time)),
            _ => self,
        }
    }
}

/// The most work that the GPU may have had queued as a call began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    Empty,
    /// Fewer than [`FULL_QUEUE`] operations.
    Short,
    /// Fewer than that, but one is a graph of unknown size.
    ShortWithGraph,
    /// A full queue, or one of unknown length.
    Long,
}

/// How long a copy can take if the GPU does not hold it up. A staged one is the slowest.
pub fn longest_copy_time(bytes: u64) -> u64 {
    bytes / STAGED_BYTES_PER_NANOSECOND
}

/// Whether the driver may have to pass the bytes through a pinned buffer of its own, on the CPU.
pub fn is_staged_upload(detail: &Detail) -> bool {
    detail.direction() == Direction::HostToDevice && detail.host() != HostMemory::Pinned
}
