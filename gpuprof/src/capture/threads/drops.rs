//! Finds where in each thread's timeline events were dropped.
//!
//! Every event carries its thread's count of drops, so the next one shows the gap. A thread whose last
//! events were dropped may send no more. For that the counts are also read from the kernel.

/// What is known of one thread's count of dropped events, which wraps.
#[derive(Default)]
pub struct Drops {
    /// The count that its timeline accounts for.
    placed: Option<u32>,
    /// A higher count that the kernel has, and when that was first read.
    unplaced: Option<(u32, u64)>,
}

impl Drops {
    /// With no count, the first that is seen is taken.
    pub fn starting_at(count: Option<u32>) -> Self {
        Self { placed: count, unplaced: None }
    }

    /// Whether a gap may have begun at its last event, so that only another may move its timeline on.
    pub fn has_unplaced(&self) -> bool {
        self.unplaced.is_some()
    }

    /// The kernel's count, if its timeline does not account for that yet.
    pub fn unplaced(&self) -> Option<u32> {
        self.unplaced.map(|(count, _)| count)
    }

    fn is_higher(&self, count: u32) -> bool {
        self.placed.is_some_and(|placed| count.wrapping_sub(placed) as i32 > 0)
    }

    /// Takes the count of an event. Returns whether a gap comes before that event.
    pub(super) fn place(&mut self, count: u32) -> bool {
        let has_gap = self.is_higher(count);
        // Events that were sent before a reading of the kernel's count carry an older one.
        if has_gap || self.placed.is_none() {
            self.placed = Some(count);
        }
        self.unplaced = self.unplaced.filter(|&(unplaced, _)| self.is_higher(unplaced));
        has_gap
    }

    /// Takes the kernel's count at `present`. Returns a time by which its unplaced drops had happened.
    pub(super) fn read(&mut self, count: u32, present: u64) -> Option<u64> {
        self.placed.get_or_insert(count);
        if self.is_higher(count) && self.unplaced.is_none_or(|(unplaced, _)| unplaced != count) {
            self.unplaced = Some((count, present));
        }
        self.unplaced.map(|(_, time)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::Drops;

    #[test]
    fn events_from_before_a_drop_leave_it_unplaced() {
        let mut drops = Drops::default();
        assert!(!drops.place(u32::MAX));
        assert_eq!(drops.read(2, 100), Some(100));
        assert!(!drops.place(u32::MAX) && drops.has_unplaced());
        assert!(drops.place(1) && drops.has_unplaced());
        assert_eq!(drops.read(2, 200), Some(100));
        assert_eq!(drops.read(3, 300), Some(300));
        assert!(drops.place(3) && !drops.has_unplaced());
        assert!(!drops.place(2));
        assert_eq!(drops.read(3, 400), None);
    }
}
