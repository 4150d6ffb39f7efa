//! Walks a whole stack by remote reads.

use bytemuck::Zeroable;
use gpuprof_common::{
    events::{MAX_FRAMES, MAX_STEPS, stack_end},
    python::{Interpreter, Memory, RawFrame, Step, Walker},
};

use crate::native::PageCache;

/// With fewer walks, those of a stack that changes every microsecond agree too often by chance.
const AGREEING_WALKS: usize = 6;

/// A stack whose frames have no names yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawStack {
    /// Innermost first, with entry marks.
    pub frames: Vec<RawFrame>,
    /// One of [`stack_end`].
    pub end: u32,
    /// Whether inner frames were left out because they changed while being read.
    pub was_changing: bool,
}

impl RawStack {
    /// Walks the frames of a `PyThreadState`. The result is only reliable for a thread that is
    /// asleep.
    pub fn read(python: &Interpreter, state: u64, memory: &impl Memory) -> Self {
        let mut stack = Self { end: stack_end::UNREADABLE, ..Self::default() };
        let mut walker = Walker::zeroed();
        let mut real_frames = 0;
        if walker.start(python, state, memory).is_none() {
            return stack;
        }
        for _ in 0..MAX_STEPS {
            match walker.step(python, memory) {
                Step::Frame(_) if real_frames == MAX_FRAMES => break,
                Step::Frame(frame) => {
                    real_frames += 1;
                    stack.frames.push(frame);
                }
                Step::Entry(address) => stack.frames.push(RawFrame::entry_mark(address)),
                Step::End => return Self { end: stack_end::COMPLETE, ..stack },
                Step::Unreadable => return stack,
                Step::Looped => return Self { frames: Vec::new(), ..stack },
            }
        }
        Self { end: stack_end::TRUNCATED, ..stack }
    }

    /// Reads a thread that may be running. A walk of it can join frames that were never on the
    /// stack together, so only the outer frames on which several walks agree are kept.
    pub fn read_steady(python: &Interpreter, state: u64, memory: &impl Memory) -> Self {
        let walks = (0..4 * AGREEING_WALKS).map(|attempt| {
            Self::read(
                python,
                state,
                &PageCache::new(&SlowedMemory { memory, extra_reads: attempt % 3 }),
            )
        });
        let walks = walks.filter(|walk| walk.end != stack_end::UNREADABLE);
        let walks: Vec<_> = walks.take(AGREEING_WALKS).collect();
        if walks.len() < AGREEING_WALKS {
            return Self { was_changing: true, ..Self::default() };
        }
        walks.into_iter().reduce(Self::common_part).unwrap_or_default()
    }

    fn common_part(mut self, other: Self) -> Self {
        let pairs = || self.frames.iter().rev().zip(other.frames.iter().rev());
        let mut common = pairs().take_while(|(ours, theirs)| ours == theirs).count();
        // A function that has only moved on to another line was there all along.
        let same_code = |(ours, theirs): (&RawFrame, &RawFrame)| {
            (ours.code, ours.identity) == (theirs.code, theirs.identity)
        };
        common += usize::from(pairs().nth(common).is_some_and(same_code));
        self.was_changing |= common < self.frames.len();
        self.frames.drain(..self.frames.len() - common);
        self
    }

    pub fn runs_code(&self) -> bool {
        self.frames.iter().any(|frame| frame.entry_address().is_none())
    }
}

/// Slows a walk down. Walks of one speed can stay in phase with a loop, and all make the same
/// mistake.
struct SlowedMemory<'a, M> {
    memory: &'a M,
    extra_reads: usize,
}

impl<M: Memory> Memory for SlowedMemory<'_, M> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (0..=self.extra_reads).try_for_each(|_| self.memory.read(address, into))
    }
}
