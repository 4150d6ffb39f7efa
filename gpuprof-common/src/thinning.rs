//! How the agent tells the eBPF program to send only some of a thread's events. Both map these.
//!
//! Like events are cut into blocks, and one at a random place in each block is sent. That one stands
//! for the rest, so counts stay exact and every total is unbiased.

use bytemuck::{Pod, Zeroable};

/// The size of the array of [`ThreadSampling`]s.
pub const METERS: u32 = 1 << 12;
/// How many kinds of one thread's events can be thinned.
pub const STRATA: usize = 8;
/// The stratum that is kept for context switches.
pub const SWITCHES: usize = 0;
/// An event that comes this many nanoseconds after the last like it is sent, outside any block. So
/// is a sleep that lasts this long.
pub const QUIET: u64 = 1_000_000;
/// So is a copy of this many bytes.
pub const LARGE_COPY: u64 = 64 << 10;

/// Where a thread's meter is. Of two threads that share a slot, only one can be thinned.
#[inline(always)]
pub const fn meter_slot(tid: u32) -> u32 {
    tid % METERS
}

/// The key of the stratum for one request on one file descriptor. No address is that high.
#[inline(always)]
pub const fn key_of_ioctl(descriptor: u32, request: u32) -> u64 {
    1 << 63 | (descriptor as u64) << 32 | request as u64
}

/// Like events of one thread. The agent writes the first four fields, and the program the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stratum {
    /// The address of a function's probe, or [`key_of_ioctl`]. Zero if unused.
    pub key: u64,
    /// The length of the next block. Under 2, all are sent.
    pub block: u32,
    /// The position of a copy's size among its arguments, plus one. Zero for none.
    pub size_argument: u16,
    /// Not zero for launches of kernels.
    pub is_launch: u16,
    /// How many events have been in blocks.
    pub members: u64,
    /// What `members` was as this block began.
    pub block_start: u64,
    /// What it will be at the event that is sent.
    pub chosen: u64,
    /// What it will be at the block's last event.
    pub block_end: u64,
    /// When the last event was.
    pub last: u64,
}

/// The values of [`ThreadSampling::near_call`].
pub mod near_call {
    /// A call that was sent has returned, and the thread has not left the CPU since.
    pub const AFTER: u32 = 1;
    /// It has not returned.
    pub const INSIDE: u32 = 2;
}

/// One thread's strata.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadSampling {
    /// The thread that it belongs to, or zero.
    pub tid: u32,
    /// One of [`near_call`], or zero. What a thread does in or between calls explains their time.
    pub near_call: u32,
    /// When it left the CPU, if that was not sent and it is not back.
    pub off_since: u64,
    /// The kernel's state for it then.
    pub off_state: u64,
    /// When a long sleep began and ended, which is to be sent as its system call returns.
    pub overslept: [u64; 2],
    /// Where the GIL's futexes start and end, or zeros. If set, no switch at another futex is skipped:
    /// that is where a thread hands work to another, whose stacks are then put under its own.
    pub gil: [u64; 2],
    /// What goes into the thread's points.
    pub skipped: Skipped,
    /// See [`SWITCHES`].
    pub strata: [Stratum; STRATA],
}

/// The calls of a thread that were not sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Skipped {
    /// When the last launch among them was made.
    pub last_launch: u64,
    /// When the last of them was made, or zero if a call has been sent since.
    pub time: u64,
    /// The low half of the stack pointer then.
    pub sp: u32,
    /// Its stratum.
    pub stratum: u32,
}

/// Where an event that was sent stands in its stratum. All zero if it is in no block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Pick {
    /// [`Stratum::members`], with this one.
    pub ordinal: u64,
    /// How many of its block came before it.
    pub earlier: u32,
    /// Its stratum.
    pub stratum: u32,
}

/// What holds for all threads. Times are monotonic.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Gates {
    /// When a stream capture last began. Calls are not thinned then, as those must not mix with real ones.
    pub capture_began: u64,
    /// The agent has seen the end of all captures that began up to this time.
    pub captures_ended: u64,
    /// Not zero between the windows in which launches are probed.
    pub ignores_launches: u64,
}

impl Stratum {
    /// Counts an event at `now`. Returns `None` if it is not to be sent.
    #[inline(always)]
    pub fn admit(&mut self, index: u32, now: u64, random: impl FnOnce() -> u32) -> Option<Pick> {
        let quiet = now.wrapping_sub(core::mem::replace(&mut self.last, now));
        let block = self.block;
        if quiet > QUIET || block < 2 && self.members >= self.block_end {
            return Some(Pick::default());
        }
        if self.members >= self.block_end {
            self.block_start = self.members;
            self.block_end = self.members + u64::from(block);
            self.chosen = self.members + 1 + u64::from(random().checked_rem(block).unwrap_or(0));
        }
        self.members += 1;
        let earlier = self.members.wrapping_sub(self.block_start + 1) as u32;
        (self.members == self.chosen).then_some(Pick {
            ordinal: self.members,
            earlier,
            stratum: index,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_sends_one_event_and_a_pause_sends_an_extra_one() {
        let mut stratum = Stratum { block: 4, ..Zeroable::zeroed() };
        let mut randoms = [6, 3].into_iter();
        let times = [1, 2, 2 * QUIET, 2 * QUIET + 1].into_iter().chain(2 * QUIET + 2..);
        let mut sent = times.map(|time| {
            stratum.admit(1, time, || randoms.next().unwrap()).map(|it| (it.ordinal, it.earlier))
        });
        let sent: [_; 9] = core::array::from_fn(|_| sent.next().unwrap());
        let extra = Some((0, 0));
        let first = Some((3, 2));
        let second = Some((8, 3));
        assert_eq!(sent, [None, None, extra, first, None, None, None, None, second]);
    }
}
