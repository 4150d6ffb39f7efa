//! Caps the time spent in the calls that hold the driver's lock, however many GPUs there are.

use std::time::{Duration, Instant};

/// Each call adds this many times its duration to the cooldown, so such calls take 5% of the time.
const COOLDOWN_FACTOR: u32 = 20;
/// Calls are allowed until this much cooldown has built up.
const BURST: Duration = Duration::from_secs(1);
/// A longer call was waiting for the lock, not holding it.
const MAX_LOCK_TIME: Duration = Duration::from_millis(100);

pub struct RateLimiter {
    cooldown_end: Instant,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { cooldown_end: Instant::now() }
    }

    pub fn charge(&mut self, duration: Duration) {
        self.cooldown_end =
            self.cooldown_end.max(Instant::now()) + duration.min(MAX_LOCK_TIME) * COOLDOWN_FACTOR;
    }

    pub fn is_exhausted(&self) -> bool {
        self.cooldown_end > Instant::now() + BURST
    }
}
