//! Guesses the stack of a call that no probe saw, from the samples of its thread.
//!
//! A stack changes many times between two samples, so only the outer frames on which both agree
//! are kept. A launch takes microseconds and a wait far longer, so both may well be of one line that
//! waits. They say more if they were taken among the launches.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::trail::{RecentCalls, Sample};
use crate::{
    frameworks::library_path,
    recording::{Frame, FrameKind, MILLISECOND, Stack},
};

/// A thread that makes calls this near to a sample, on both sides, is busy launching.
const BURST: u64 = 2 * MILLISECOND;
const MOST_CALLS: usize = 1 << 16;
const MOST_THREADS: usize = 256;
/// A call's record comes after those of the calls that it makes, which are never more than this.
const DEEPEST: usize = 64;

struct Beat {
    start: u64,
    end: u64,
    is_launch: bool,
}

/// When CUPTI has shown each thread calling, by its id for the thread, and in the order of the starts.
#[derive(Default)]
pub struct Rhythm(FxHashMap<u32, VecDeque<Beat>>);

impl Rhythm {
    pub fn add(&mut self, thread: u32, start: u64, end: u64, is_launch: bool) {
        if self.0.len() >= MOST_THREADS && !self.0.contains_key(&thread) {
            return;
        }
        let beats = self.0.entry(thread).or_default();
        if beats.len() >= MOST_CALLS {
            beats.pop_front();
        }
        let later = beats.iter().rev().take(DEEPEST).take_while(|beat| beat.start > start).count();
        beats.insert(beats.len() - later, Beat { start, end, is_launch });
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, beats| {
            while beats.pop_front_if(|beat| beat.end < time).is_some() {}
            !beats.is_empty()
        });
    }

    fn is_launching(&self, thread: u32, time: u64) -> bool {
        let Some(beats) = self.0.get(&thread) else { return false };
        let next = beats.partition_point(|beat| beat.start <= time);
        match (beats.get(next.wrapping_sub(1)), beats.get(next)) {
            (Some(before), _) if before.end >= time => before.is_launch,
            (Some(before), Some(after)) => {
                after.is_launch && time - before.end < BURST && after.start - time < BURST
            }
            _ => false,
        }
    }

    /// For a call from `start` to `end` of the thread that CUPTI calls `thread`.
    pub fn guess(&self, trail: &RecentCalls, thread: u32, (start, end): (u64, u64)) -> Stack {
        let [before, after] = trail.around(start);
        let is_telling = |it: &Sample| !it.is_asleep && self.is_launching(thread, it.time);
        match (before, after) {
            (_, Some(inside)) if inside.time <= end => steady(&inside.stack).clone(),
            (Some(before), Some(after)) => {
                in_common([&before.stack, &after.stack], is_telling(&before) && is_telling(&after))
            }
            (Some(only), None) | (None, Some(only)) => in_common([&only.stack; 2], false),
            (None, None) => Stack::default(),
        }
    }
}

/// Without the gap that stands for inner frames which were changing.
fn steady(stack: &Stack) -> &Stack {
    stack.split().filter(|(frame, _)| frame.kind == FrameKind::Gap).map_or(stack, |it| it.1)
}

/// The frames that both have, and a function that they are both in at different lines.
fn in_common(stacks: [&Stack; 2], are_telling: bool) -> Stack {
    let [mut first, second] = stacks.map(steady);
    if are_telling || first != second {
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
    let mut callers = others.filter(|trail| trail.horizon <= time).filter_map(|trail| {
        let next = trail.samples.partition_point(|sample| sample.time < time);
        let near = trail.samples.range(next.saturating_sub(1)..).take(2);
        near.filter(|sample| sample.is_in_backward).map(|sample| steady(&sample.stack)).next()
    });
    let first = callers.next()?;
    let mark = Frame::named(FrameKind::Inferred, "backward pass");
    callers.all(|other| other == first).then(|| first.push(mark))
}
