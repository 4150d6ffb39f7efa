//! The recording's one clock: nanoseconds since its start.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// Converts the kernel's and NVML's times to the recording's.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: u64,
    /// The start, in nanoseconds since the Unix epoch.
    pub unix_origin: u64,
}

impl Clock {
    pub fn starting_now() -> Self {
        Self { origin: monotonic(), unix_origin: unix() }
    }

    pub fn now(self) -> u64 {
        self.at_monotonic(monotonic())
    }

    pub fn at_monotonic(self, time: u64) -> u64 {
        time.saturating_sub(self.origin)
    }

    pub fn monotonic_at(self, time: u64) -> u64 {
        self.origin + time
    }

    /// Converts a recent wall-clock time. Using its age keeps this right after the clock is set.
    pub fn at_unix(self, time: u64) -> u64 {
        self.now().saturating_sub(unix().saturating_sub(time))
    }
}

/// The clock that eBPF programs read.
pub fn monotonic() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

fn unix() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
