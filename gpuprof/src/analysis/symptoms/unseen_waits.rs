//! Waits for other ranks that were recorded without the native frames that show what they are.
//!
//! A recorder that falls behind loses those frames. Its ranks would then seem to work while the others
//! wait, and so to be late.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::recording::{Activity, FrameKind, Site, Stack};

const MOST_SITES: usize = 1 << 16;

#[derive(Default)]
pub struct UnseenWaits {
    /// The time in waits for other ranks, by Python stack and by the activity that was recorded.
    seen: FxHashMap<(Stack, Activity), u64>,
    without_frames: FxHashMap<Site, u64>,
}

impl UnseenWaits {
    /// `whole` is `site` as it was recorded, with its native frames.
    pub(in crate::analysis) fn add(&mut self, site: &Site, whole: &Site, time: u64) {
        if site.activity == Activity::WaitingForRanks {
            add_to(&mut self.seen, (site.stack.to_python_line().clone(), whole.activity), time);
        } else if whole.stack.split().is_some_and(|(leaf, _)| leaf.kind == FrameKind::NativeGap) {
            add_to(&mut self.without_frames, site.clone(), time);
        }
    }

    /// How much of the `time` at `site` is such a wait: all that has no native frames, if the same
    /// Python stack mostly waits for other ranks when it has them.
    pub fn time_at(&self, site: &Site, time: u64) -> u64 {
        let Some(&unclear) = self.without_frames.get(site) else { return 0 };
        let seen = self.seen.get(&(site.stack.to_python_line().clone(), site.activity));
        let is_wait = seen.is_some_and(|&seen| seen > time.saturating_sub(unclear));
        if is_wait { unclear.min(time) } else { 0 }
    }
}

fn add_to<Key: Hash + Eq>(times: &mut FxHashMap<Key, u64>, key: Key, time: u64) {
    if let Some(total) = times.get_mut(&key) {
        *total = total.saturating_add(time);
    } else if times.len() < MOST_SITES {
        times.insert(key, time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{analysis::true_activity, recording::Frame};

    const IN_DDP: &str = "c10d::Reducer::finalize_backward";

    /// How much is taken for a wait, of the 10 that `activity` spent at one line with no native frames.
    fn unseen(activity: Activity, with_frames: &[(Activity, &str, u64)]) -> u64 {
        let line = Stack::default().push(Frame::named(FrameKind::Python, "backward"));
        let shown = Site { stack: line.clone(), activity, thread: 1 };
        let native = |name: &str| Frame::native(Some(name.into()), None);
        let spent = with_frames.iter().map(|&(state, name, time)| (state, native(name), time));

        let mut waits = UnseenWaits::default();
        let mut total = 0;
        for (activity, leaf, time) in spent.chain([(activity, Frame::native_gap(), 10)]) {
            let whole = Site { stack: line.push(leaf), activity, thread: 1 };
            let site = Site { activity: true_activity(&whole), ..shown.clone() };
            waits.add(&site, &whole, time);
            total += if site == shown { time } else { 0 };
        }
        waits.time_at(&shown, total)
    }

    #[test]
    fn time_without_native_frames_goes_by_the_time_with_them() {
        let lock = Activity::WaitingForLock;
        assert_eq!(unseen(lock, &[(lock, IN_DDP, 5), (lock, "malloc", 1)]), 10);
        assert_eq!(unseen(lock, &[(lock, IN_DDP, 1), (lock, "malloc", 5)]), 0);
        assert_eq!(unseen(lock, &[]), 0);
    }

    #[test]
    fn work_is_not_taken_for_a_wait_in_which_the_thread_sleeps() {
        assert_eq!(unseen(Activity::Running, &[(Activity::WaitingForLock, IN_DDP, 500)]), 0);
    }
}
