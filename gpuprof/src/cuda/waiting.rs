//! When the time inside a driver call is a wait for the GPU. Recordings and traces share these rules.

use super::Role;
use crate::recording::{Detail, Direction, HostMemory, MILLISECOND, SECOND};

/// With fewer operations queued, no launch blocks. In real traces they block from about 970.
pub const FULL_QUEUE: usize = 256;
/// Queueing takes 3 to 16 µs.
const QUEUEING_TIME: u64 = 50_000;
/// What a graph of hundreds of nodes may need to be queued, and a free to be done.
pub const SLOW_CALL_TIME: u64 = 2 * MILLISECOND;
/// Real traces show 4 to 10.
const STAGED_BYTES_A_NANOSECOND: u64 = 3;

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
    const SLOW: Self = Self::Beyond(SLOW_CALL_TIME);
    /// For a launch that can only be slow because it loads its kernel, which waits for queued work.
    pub const LOADING: Self = Self::Beyond(SECOND);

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
    /// As few, but one is a graph of unknown size.
    ShortWithGraph,
    /// Or unknown.
    Long,
}

impl Role {
    /// For a call of which nothing else is known.
    pub fn waits(self) -> Waits {
        self.waits_behind(Backlog::Long, &Detail::default())
    }

    pub fn waits_behind(self, backlog: Backlog, detail: &Detail) -> Waits {
        let for_room = match backlog {
            Backlog::Empty => Waits::Never,
            Backlog::Short => Waits::LOADING,
            Backlog::ShortWithGraph => Waits::SLOW,
            Backlog::Long => Waits::QUEUEING,
        };
        let for_work = |waits| if backlog == Backlog::Empty { Waits::Never } else { waits };
        match self {
            Self::Synchronize => Waits::Always,
            Self::LaunchKernel | Self::Set(_) => for_room,
            Self::LaunchGraph if backlog == Backlog::Long => for_room,
            Self::LaunchGraph | Self::Free => for_work(Waits::SLOW),
            Self::Copy(_) if detail.direction() == Direction::DeviceToDevice => for_room,
            Self::Copy(_) if is_staged_upload(detail) => {
                let staging = longest_copy_time(detail.bytes.unwrap_or(0));
                for_work(Waits::Beyond(QUEUEING_TIME + staging))
            }
            Self::Copy(Waits::Always) => Waits::Always,
            Self::Copy(_) if detail.host() == HostMemory::Pinned => for_room,
            Self::Copy(waits) if detail.direction() == Direction::DeviceToHost => waits,
            Self::Copy(waits) => for_work(waits),
            _ => Waits::Never,
        }
    }
}

/// For a copy that is not held up. Staging is the slowest way.
pub fn longest_copy_time(bytes: u64) -> u64 {
    bytes / STAGED_BYTES_A_NANOSECOND
}

/// Whether the driver may have to pass the bytes through a pinned buffer of its own, on the CPU.
pub fn is_staged_upload(detail: &Detail) -> bool {
    detail.direction() == Direction::HostToDevice && detail.host() != HostMemory::Pinned
}
