//! Whether the bytes in a GPU's tensors are rising, or steady.

use crate::recording::SECOND;

/// A smaller rise leaves memory steady.
const LEAST_RISE: u64 = 1 << 20;
const WINDOW: u64 = SECOND / 2;

#[derive(Clone, Copy)]
struct Window {
    start: u64,
    lowest: u64,
    highest: u64,
}

#[derive(Default)]
pub struct MemoryTrend {
    /// The most that was allocated, when that last rose notably.
    peak: u64,
    previous: Option<Window>,
    current: Option<Window>,
}

impl MemoryTrend {
    /// Takes the total after an event. A leak may rise for long below an earlier peak.
    pub fn rises(&mut self, time: u64, allocated: u64) -> bool {
        let mut has_risen = allocated > self.ceiling();
        if has_risen {
            self.peak = allocated;
        }
        if let Some(ended) = self.current.take_if(|window| time >= window.start + WINDOW) {
            has_risen |= self.previous.replace(ended).is_some_and(|before| {
                ended.lowest > before.lowest.saturating_add(LEAST_RISE)
                    && ended.highest > before.highest.saturating_add(LEAST_RISE)
            });
        }
        let new = Window { start: time, lowest: allocated, highest: allocated };
        let window = self.current.get_or_insert(new);
        window.lowest = window.lowest.min(allocated);
        window.highest = window.highest.max(allocated);
        has_risen
    }

    /// No more than this has been allocated.
    pub fn ceiling(&self) -> u64 {
        self.peak.saturating_add(LEAST_RISE)
    }

    /// The least that was allocated lately.
    pub fn floor(&self) -> u64 {
        self.previous.iter().chain(&self.current).map(|window| window.lowest).min().unwrap_or(0)
    }
}
