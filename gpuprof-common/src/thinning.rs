//! How the agent tells the eBPF program to send only some of a thread's events. Both map this memory.
//!
//! A thread's events are grouped by function or request. Each group is cut into blocks, and one event
//! at a random position in each block is sent. That one stands for the rest, so counts stay exact
//! and every total is unbiased.

use bytemuck::{Pod, Zeroable};

/// The size of the array of [`ThreadSampling`]s.
pub const SAMPLING_SLOTS: u32 = 1 << 12;
/// How many groups of one thread's events can be thinned.
pub const MAX_GROUPS: usize = 8;
/// The group that is reserved for context switches.
pub const SWITCH_GROUP: usize = 0;
/// An event is always sent, outside any block, if its group has had none for this many nanoseconds.
/// So is a sleep that lasts this long.
pub const QUIET_TIME: u64 = 1_000_000;
/// A copy of this many bytes is always sent.
pub const LARGE_COPY: u64 = 64 << 10;

/// The index of a thread's [`ThreadSampling`]. Of two threads that share a slot, only one can be thinned.
#[inline(always)]
pub const fn sampling_slot(tid: u32) -> u32 {
    tid % SAMPLING_SLOTS
}

/// The key of the group for one request on one file descriptor. No address is that high.
#[inline(always)]
pub const fn key_of_ioctl(descriptor: u32, request: u32) -> u64 {
    1 << 63 | (descriptor as u64) << 32 | request as u64
}

/// One thread's calls of one function, its ioctls of one request, or its context switches.
///
/// The agent writes the first four fields, and the program the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventGroup {
    /// The address of a function's probe, or [`key_of_ioctl`]. Zero if unused.
    pub key: u64,
    /// The length of the next block. If it is under 2, all events are sent.
    pub block: u32,
    /// The position of a copy's size among its arguments, plus one. Zero for none.
    pub size_argument: u16,
    /// Not zero for launches of kernels.
    pub is_launch: u16,
    /// How many events have been in blocks.
    pub event_count: u64,
    /// `event_count` as this block began.
    pub block_start: u64,
    /// `event_count` at the event that is to be sent.
    pub chosen: u64,
    /// `event_count` at the block's last event.
    pub block_end: u64,
    /// When the last event was.
    pub last: u64,
}

/// The values of [`ThreadSampling::call_phase`].
pub mod call_phase {
    /// A call that was sent has returned, and the thread has not left the CPU since.
    pub const AFTER: u32 = 1;
    /// A call that was sent has not returned yet.
    pub const INSIDE: u32 = 2;
}

/// How one thread's events are thinned.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadSampling {
    /// The thread that it belongs to, or zero.
    pub tid: u32,
    /// One of [`call_phase`], or zero. Events in and just after a sent call explain its time, so
    /// they are not thinned.
    pub call_phase: u32,
    /// When it left the CPU, if that was not sent and it is not back.
    pub off_since: u64,
    /// The kernel's state for it then.
    pub off_state: u64,
    /// When a long sleep began and ended, which is to be sent as its system call returns.
    pub long_sleep: [u64; 2],
    /// Where the GIL's futexes start and end, or zeros. If set, no switch at another futex is skipped:
    /// there a thread hands work to another, whose stacks are then put under its own.
    pub gil: [u64; 2],
    /// Copied into each of the thread's events.
    pub skipped: SkippedCalls,
    /// See [`SWITCH_GROUP`].
    pub groups: [EventGroup; MAX_GROUPS],
}

/// The calls of a thread that were not sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SkippedCalls {
    /// When the last launch among them was made.
    pub last_launch: u64,
    /// When the last of them was made, or zero if a call has been sent since.
    pub time: u64,
    /// The low half of the stack pointer then.
    pub sp: u32,
    /// Its group.
    pub group: u32,
}

/// Where an event that was sent stands in its group. All zero if it is in no block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BlockPosition {
    /// [`EventGroup::event_count`], with this one.
    pub ordinal: u64,
    /// How many of its block came before it.
    pub earlier: u32,
    /// Its group.
    pub group: u32,
}

/// The part of the thinning that all threads share. Times are monotonic.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct GlobalSampling {
    /// When a stream capture last began. Captured calls do not run, so none is thinned during one.
    pub capture_began: u64,
    /// The agent has seen the end of all captures that began up to this time.
    pub captures_ended: u64,
    /// Not zero between the windows in which launches are probed.
    pub ignores_launches: u64,
}

impl EventGroup {
    /// Counts an event at `now`. Returns `None` if it is not to be sent.
    #[inline(always)]
    pub fn count_event(
        &mut self,
        index: u32,
        now: u64,
        random: impl FnOnce() -> u32,
    ) -> Option<BlockPosition> {
        let gap = now.wrapping_sub(core::mem::replace(&mut self.last, now));
        let block = self.block;
        if gap > QUIET_TIME || block < 2 && self.event_count >= self.block_end {
            return Some(BlockPosition::default());
        }
        if self.event_count >= self.block_end {
            self.block_start = self.event_count;
            self.block_end = self.event_count + u64::from(block);
            self.chosen =
                self.event_count + 1 + u64::from(random().checked_rem(block).unwrap_or(0));
        }
        self.event_count += 1;
        let earlier = self.event_count.wrapping_sub(self.block_start + 1) as u32;
        (self.event_count == self.chosen).then_some(BlockPosition {
            ordinal: self.event_count,
            earlier,
            group: index,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_sends_one_event_and_a_pause_sends_an_extra_one() {
        let mut group = EventGroup { block: 4, ..Zeroable::zeroed() };
        let mut randoms = [6, 3].into_iter();
        let times =
            [1, 2, 2 * QUIET_TIME, 2 * QUIET_TIME + 1].into_iter().chain(2 * QUIET_TIME + 2..);
        let mut results = times.map(|time| {
            group
                .count_event(1, time, || randoms.next().unwrap())
                .map(|sent| (sent.ordinal, sent.earlier))
        });
        let sent: [_; 9] = core::array::from_fn(|_| results.next().unwrap());
        let extra = Some((0, 0));
        let first = Some((3, 2));
        let second = Some((8, 3));
        assert_eq!(sent, [None, None, extra, first, None, None, None, None, second]);
    }
}
