//! Times and durations in records are nanoseconds, and times count from the start of the recording.

/// A millisecond, in nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// A second, in nanoseconds.
pub const SECOND: u64 = 1_000 * MILLISECOND;
/// Frequent events are summed over periods of this length.
pub const SUM_PERIOD: u64 = 100 * MILLISECOND;
/// Longer waits are timed events, and shorter ones are summed.
pub const LONG_WAIT: u64 = MILLISECOND;
/// A longer time between two launches of one thread is a [`Pause`](super::Pause).
pub const LONG_PAUSE: u64 = MILLISECOND;
