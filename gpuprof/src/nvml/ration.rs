//! Caps the time spent in the calls that hold the driver's lock, however many GPUs there are.

use std::time::{Duration, Instant};

/// A call is paid off in this many times its length, so such calls take 5% of the time.
const REPAYMENT: u32 = 20;
/// Calls go on until this much is left to pay off.
const CREDIT: Duration = Duration::from_secs(1);
/// A longer call was waiting for the lock, not holding it.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

pub struct RateLimiter {
    paid_off_at: Instant,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { paid_off_at: Instant::now() }
    }

    pub fn spend(&mut self, length: Duration) {
        self.paid_off_at =
            self.paid_off_at.max(Instant::now()) + length.min(LONGEST_HOLD) * REPAYMENT;
    }

    pub fn is_spent(&self) -> bool {
        self.paid_off_at > Instant::now() + CREDIT
    }
}
