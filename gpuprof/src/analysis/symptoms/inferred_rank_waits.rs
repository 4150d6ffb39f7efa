//! Waits for other ranks that were recorded without the native frames that show what they are.
//!
//! A recorder that falls behind loses those frames. Its ranks would then seem to work while the others
//! wait, and so to be late.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{period::Period, tally::Total},
    recording::{Activity, FrameKind, Record, Site, Wait},
};

const MAX_SITES: usize = 1 << 16;

#[derive(Default)]
pub struct InferredRankWaits {
    /// Of the time with native frames, in the whole file: how much more was a wait for ranks than not.
    /// The sites have only their Python frames, and the activity that was recorded.
    balances: FxHashMap<Site, i128>,
    /// The time inside the window that has none.
    without_frames: FxHashMap<Site, i128>,
}

impl InferredRankWaits {
    /// `original` is `record` as it was recorded, with its native frames.
    pub(super) fn add(&mut self, record: &Record, original: &Record, window: Period) {
        let (site, original, time, inside) = match (record, original) {
            (Record::Sum(sum), Record::Sum(original)) if sum.site.activity.is_state() => {
                let total = Total::of(sum);
                let inside = total.within(window, Period::of_sum(sum).0).unwrap_or_default();
                (&sum.site, &original.site, total.duration, inside.duration)
            }
            (Record::Wait(Wait { site, start, end: Some(end) }), Record::Wait(original)) => {
                let period = Period { start: *start, end: *end };
                (site, &original.site, period.length(), period.clip(window).length())
            }
            _ => return,
        };
        if original.stack.split().is_some_and(|(leaf, _)| leaf.kind == FrameKind::NativeGap) {
            add_to(&mut self.without_frames, site.clone(), inside.into());
        } else {
            let sign = if site.activity == Activity::WaitingForRanks { 1 } else { -1 };
            add_to(
                &mut self.balances,
                python_site(site, original.activity),
                sign * i128::from(time),
            );
        }
    }

    /// How much of the `time` at `site` is such a wait: all that has no native frames, if its thread
    /// mostly waits for other ranks at that Python stack when it has them.
    pub fn time_at(&self, site: &Site, time: u64) -> u64 {
        let Some(&unclear) = self.without_frames.get(site) else { return 0 };
        let balance = self.balances.get(&python_site(site, site.activity));
        if balance.is_some_and(|&balance| balance > 0) {
            unclear.min(time.into()) as u64
        } else {
            0
        }
    }
}

fn python_site(site: &Site, activity: Activity) -> Site {
    let stack = site.stack.to_plain_line().clone();
    Site { thread: site.thread, stack, activity }
}

fn add_to(times: &mut FxHashMap<Site, i128>, site: Site, time: i128) {
    if let Some(total) = times.get_mut(&site) {
        *total += time;
    } else if times.len() < MAX_SITES {
        times.insert(site, time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::true_activity,
        recording::{Activity::WaitingForLock as Lock, Frame, Stack},
    };

    const IN_DDP: &str = "c10d::Reducer::finalize_backward";

    /// A thread, what it was recorded as doing, its native function, and for how long.
    type Seen = (u32, Activity, &'static str, u64);

    /// Thread 1 spends the first 10 ns on `activity` with no native frames, and `later` follows at the
    /// same line. Returns how much of the first 8 is taken for a wait.
    fn inferred(activity: Activity, later: &[Seen]) -> u64 {
        let native = |function: &str| Frame::native(Some(function.into()), None);
        let backward = Frame::named(FrameKind::Python, "backward");
        let line = Stack::default().push(backward.clone());
        let lost = Site { thread: 1, stack: line.push(Frame::native_gap()), activity };
        let later = later.iter().map(|&(thread, activity, function, time)| {
            let stack = Stack::default().push(native("main")).push(backward.clone());
            let stack = stack.push(native(function));
            (Site { thread, stack, activity }, 10, 10 + time)
        });
        let spent = Vec::from_iter([(lost.clone(), 0, 10)].into_iter().chain(later));

        let [hidden, shown] = [false, true].map(|shows_native| {
            let as_shown = |site: &Site| Site {
                thread: site.thread,
                stack: if shows_native { &site.stack } else { &line }.clone(),
                activity: true_activity(site),
            };
            let mut waits = InferredRankWaits::default();
            for (site, start, end) in spent.clone() {
                let wait = |site| Record::Wait(Wait { site, start, end: Some(end) });
                waits.add(&wait(as_shown(&site)), &wait(site), Period { start: 0, end: 8 });
            }
            waits.time_at(&as_shown(&lost), 100)
        });
        assert_eq!(hidden, shown);
        hidden
    }

    #[test]
    fn time_without_native_frames_goes_by_the_time_with_them() {
        assert_eq!(inferred(Lock, &[(1, Lock, "malloc", 1), (1, Lock, IN_DDP, 5)]), 8);
        assert_eq!(inferred(Lock, &[(1, Lock, "malloc", 5), (1, Lock, IN_DDP, 1)]), 0);
        assert_eq!(inferred(Lock, &[]), 0);
    }

    #[test]
    fn other_ranks_waits_are_no_evidence() {
        assert_eq!(inferred(Lock, &[(1, Lock, "malloc", 5), (2, Lock, IN_DDP, 500)]), 0);
    }

    #[test]
    fn work_is_not_taken_for_a_wait_in_which_the_thread_sleeps() {
        assert_eq!(inferred(Activity::Running, &[(1, Lock, IN_DDP, 500)]), 0);
    }
}
