//! Guesses the stack of a call that no probe saw, from the samples of its thread.
//!
//! A stack changes many times between two samples, so only the outer frames on which both agree
//! are kept. A launch takes microseconds and a wait far longer, so both may well be of one line that
//! waits. They say more if they were taken among the launches.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::recent_calls::{RecentCalls, Sample};
use crate::{
    frameworks::{backward, library_path},
    recording::{Frame, FrameKind, MILLISECOND, Stack},
};

/// A thread that makes calls this near to a sample, on both sides, is busy launching.
const BURST: u64 = 2 * MILLISECOND;
const MOST_CALLS: usize = 1 << 16;
const MOST_THREADS: usize = 256;
/// A call's record comes after those of the calls that it makes, which are never more than this.
const DEEPEST: usize = 64;

struct CallTime {
    start: u64,
    end: u64,
    is_launch: bool,
}

/// When CUPTI has shown each thread calling, by its id for the thread, and in the order of the starts.
#[derive(Default)]
pub struct CallTimes(FxHashMap<u32, VecDeque<CallTime>>);

impl CallTimes {
    pub fn add(&mut self, thread: u32, start: u64, end: u64, is_launch: bool) {
        if self.0.len() >= MOST_THREADS && !self.0.contains_key(&thread) {
            return;
        }
        let calls = self.0.entry(thread).or_default();
        if calls.len() >= MOST_CALLS {
            calls.pop_front();
        }
        let later = calls.iter().rev().take(DEEPEST).take_while(|call| call.start > start).count();
        calls.insert(calls.len() - later, CallTime { start, end, is_launch });
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, calls| {
            while calls.pop_front_if(|call| call.end < time).is_some() {}
            !calls.is_empty()
        });
    }

    fn is_launching(&self, thread: u32, time: u64) -> bool {
        let Some(calls) = self.0.get(&thread) else { return false };
        let next = calls.partition_point(|call| call.start <= time);
        match (calls.get(next.wrapping_sub(1)), calls.get(next)) {
            (Some(before), _) if before.end >= time => before.is_launch,
            (Some(before), Some(after)) => {
                after.is_launch && time - before.end < BURST && after.start - time < BURST
            }
            _ => false,
        }
    }

    /// For a call from `start` to `end` of the thread that CUPTI calls `thread`.
    pub fn guess(&self, history: &RecentCalls, thread: u32, (start, end): (u64, u64)) -> Stack {
        let [before, after] = history.around(start);
        let is_informative =
            |sample: &Sample| !sample.is_asleep && self.is_launching(thread, sample.time);
        match (before, after) {
            (_, Some(inside)) if inside.time <= end => steady(&inside.stack).clone(),
            (Some(before), Some(after)) => in_common(
                [&before.stack, &after.stack],
                is_informative(&before) && is_informative(&after),
            ),
            (Some(only), None) | (None, Some(only)) => in_common([&only.stack; 2], false),
            (None, None) => Stack::default(),
        }
    }
}

/// Without the gap that stands for inner frames which were changing.
fn steady(stack: &Stack) -> &Stack {
    stack.split().filter(|(frame, _)| frame.kind == FrameKind::Gap).map_or(stack, |split| split.1)
}

/// The frames that both have, and a function that they are both in at different lines.
fn in_common(stacks: [&Stack; 2], are_informative: bool) -> Stack {
    let [mut first, second] = stacks.map(steady);
    if are_informative || first != second {
        return first.common_with(second);
    }
    // They show where it waits, and the launch was at another line of the user's.
    while let Some((frame, caller)) = first.split() {
        if library_path(&frame.file).is_none() {
            return caller.push(Frame { line: 0, ..frame.clone() });
        }
        first = caller;
    }
    Stack::default()
}

/// The stack of the one other thread that was in `backward()` at `time`.
pub fn backward_caller<'a>(
    others: impl Iterator<Item = &'a RecentCalls>,
    time: u64,
) -> Option<Stack> {
    let callers = others.filter(|history| history.horizon <= time).filter_map(|history| {
        let next = history.samples.partition_point(|sample| sample.time < time);
        let near = history.samples.range(next.saturating_sub(1)..).take(2);
        near.filter(|sample| sample.is_in_backward).map(|sample| steady(&sample.stack)).next()
    });
    backward::sole_caller(callers).map(|caller| caller.push(backward::link_frame()))
}
