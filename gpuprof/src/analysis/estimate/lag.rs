//! How far behind the GPU NVML's readings are.

use crate::{analysis::period::Period, recording::MILLISECOND};

/// A reading covers NVML's last whole period, most often 1/6 s, so it speaks of up to this long ago.
pub const LAG: u64 = 350 * MILLISECOND;

/// The time that the reading at the end of `interval` may speak of.
pub fn with_lag(interval: Period) -> Period {
    Period { start: interval.start.saturating_sub(LAG), ..interval }
}
