//! The memory that the library writes and the agent reads. What is written there outlives the job.

use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use crate::messages::Message;

/// 16 MiB, which is about 130,000 launches.
const WORDS: usize = 1 << 21;
/// The most bytes in one message.
pub const LONGEST: usize = 16 << 10;

/// The values of [`Ring::state`].
pub mod state {
    /// It is measuring. The state is zero until then.
    pub const MEASURING: u32 = 1;
    /// It never started, and a [`Failure`](crate::messages::Failure) says why.
    pub const FAILED: u32 = 2;
    /// The process has exited, and CUPTI was flushed first.
    pub const EXITED: u32 = 3;
    /// The agent asked it to stop.
    pub const STOPPED: u32 = 4;
    /// Another profiler has CUPTI.
    pub const TAKEN: u32 = 5;
    /// The agent's heartbeat stopped.
    pub const ABANDONED: u32 = 6;
    /// CUPTI asked for more buffers than there are, and is too old to be refused.
    pub const FULL: u32 = 7;
    /// The job has loaded another libcupti than the one in use.
    pub const DISPLACED: u32 = 8;
}

/// All zeros is an empty one.
#[repr(C)]
pub struct Ring {
    /// One of [`state`]. The library sets it after its last message.
    pub state: AtomicU32,
    /// The agent sets this to end the measuring.
    pub should_stop: AtomicU32,
    /// The agent keeps changing this.
    pub heartbeat: AtomicU64,
    /// When CUPTI was last found holding no records back.
    pub drained_at: AtomicU64,
    dropped: AtomicU64,
    /// The complement of the earliest time, so that zero stands for none.
    dropped_from: AtomicU64,
    dropped_until: AtomicU64,
    /// In words, since the start.
    written: AtomicU64,
    read: AtomicU64,
    words: [AtomicU64; WORDS],
    /// How many buffers CUPTI holds. Their records are lost if the process is killed.
    pub lent: AtomicU64,
}

impl Ring {
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize % WORDS]
    }

    /// Returns whether there was room. Only one thread may write at a time.
    pub fn write<M: Message>(&self, message: &M, text: &[u8]) -> bool {
        let text = text.get(..LONGEST - size_of::<M>()).unwrap_or(text);
        let length = size_of::<M>() + text.len();
        let mut position = self.written.load(Relaxed);
        let used = position.wrapping_sub(self.read.load(Acquire));
        if used >= (WORDS - length.div_ceil(8)) as u64 {
            return false;
        }
        let header = u64::from(M::KIND) | (length as u64) << 8;
        let chunks = message.bytes().chunks(8).chain(text.chunks(8));
        for word in [header].into_iter().chain(chunks.map(to_word)) {
            self.word(position).store(word, Relaxed);
            position = position.wrapping_add(1);
        }
        self.written.store(position, Release);
        true
    }

    /// Whether something other than [`Self::write`] has moved its ends. Only the reader may ask.
    pub fn is_overwritten(&self) -> bool {
        self.written.load(Acquire).wrapping_sub(self.read.load(Relaxed)) > WORDS as u64
    }

    /// Copies the next message out, and returns its kind and its bytes.
    pub fn read<'a>(&self, buffer: &'a mut [u8; LONGEST]) -> Option<(u8, &'a [u8])> {
        let mut position = self.read.load(Relaxed);
        if position == self.written.load(Acquire) || self.is_overwritten() {
            return None;
        }
        let header = self.word(position).load(Relaxed);
        let length = ((header >> 8) as usize).min(LONGEST);
        for chunk in buffer.as_chunks_mut().0.iter_mut().take(length.div_ceil(8)) {
            position = position.wrapping_add(1);
            *chunk = self.word(position).load(Relaxed).to_le_bytes();
        }
        self.read.store(position.wrapping_add(1), Release);
        Some((header as u8, buffer.get(..length)?))
    }

    /// Counts records of this period that will never be written.
    pub fn count_dropped(&self, count: u64, start: u64, end: u64) {
        self.dropped_from.fetch_max(!start, Relaxed);
        self.dropped_until.fetch_max(end, Relaxed);
        self.dropped.fetch_add(count, Release);
    }

    /// The count and the period of those since the last call, if there are any.
    pub fn take_dropped(&self) -> Option<(u64, u64, u64)> {
        let count = Some(self.dropped.swap(0, Acquire)).filter(|&count| count > 0)?;
        Some((count, !self.dropped_from.swap(0, Relaxed), self.dropped_until.load(Relaxed)))
    }
}

/// Up to eight bytes.
pub(crate) fn to_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&whole) => u64::from_le_bytes(whole),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::{boxed::Box, vec::Vec};

    use super::{LONGEST, Ring, WORDS};
    use crate::messages::{Message, Text};

    #[test]
    fn a_full_ring_refuses_and_loses_nothing_that_it_took() {
        // SAFETY: all zeros is an empty ring.
        let ring = unsafe { Box::<Ring>::new_zeroed().assume_init() };
        let text_of = |id: u64| Vec::from_iter((0..id * 37 % 3000).map(|at| (at + id) as u8));
        let mut written = 0;
        let mut read = 0;
        let mut buffer = [0; LONGEST];
        for _ in 0..3 {
            let mut bytes = 0;
            while ring.write(&Text { id: written }, &text_of(written)) {
                (written, bytes) = (written + 1, bytes + text_of(written).len());
            }
            assert!((WORDS * 7..WORDS * 8).contains(&bytes), "{bytes}");
            while let Some((kind, message)) = ring.read(&mut buffer) {
                let (Text { id }, text) = Text::parse(message).unwrap();
                assert_eq!((kind, id, text), (Text::KIND, read, &*text_of(read)));
                read += 1;
            }
            assert_eq!(read, written);
        }
    }
}
